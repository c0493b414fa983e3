"""A web shop's issue tracker on Gitea, filled alike on every run. The texts are model-written."""

from itertools import product
from random import Random
from typing import Any

import httpx

from benchmarks.rig import BenchmarkError

ISSUES = 200
OWNER, REPOSITORY = "ada", "shop"
COLLEAGUES = ("grace", "linus", "margaret")
# Gitea's largest, unless its operator raises it.
PAGE_SIZE = 50

_PATH = f"/repos/{OWNER}/{REPOSITORY}"
_MOST_PAGES = 20
_LABELS = {
    "bug": "Something is not working",
    "enhancement": "A new feature or an improvement",
    "urgent": "Customers are affected now",
    "frontend": "Pages, styles and scripts",
    "backend": "Services and the database",
    "checkout": "Between the cart and the receipt",
}
_PLACES = (
    *("checkout page", "product search", "shopping cart", "order history", "login form"),
    *("wish list", "stock report", "returns form", "address book", "review editor"),
    *("gift card page", "category menu"),
)
# A title, and the sentence with which the body begins.
_BUGS = (
    ("The {} times out under load", "At peak hours the {} takes 30 s and then answers 504."),
    ("Blank {} after going back", "Open the {}, follow any link and go back: nothing is drawn."),
    ("Accents are garbled in the {}", "A name such as Zoë is shown as ZoÃ« in the {}."),
    ("The {} overflows on phones", "Below 380 px the buttons of the {} are off the screen."),
    ("Wrong currency in the {}", "After a switch to EUR, the {} still shows dollars."),
    ("The {} logs people out", "Reloading the {} twice in a row ends the session."),
    ("Stale data in the {}", "Changes reach the {} only once the cache expires, an hour later."),
    ("Double click submits the {} twice", "The button of the {} stays enabled while it sends."),
    ("Error 500 from the {}", "The {} raises a KeyError for accounts that have no postcode."),
    ("Dates are a day off in the {}", "West of Greenwich, the {} shows the day before."),
    ("The {} traps keyboard focus", "Tab never leaves the first dialog of the {}."),
)
_WISHES = (
    ("Translate the {} into German", "A fifth of our visitors read German, but the {} does not."),
    ("Add a dark theme to the {}", "The {} is the last page that ignores the system's theme."),
    ("Measure drop-off in the {}", "We cannot tell at which step people leave the {}."),
    ("Cover the {} with browser tests", "Two recent releases broke the {} without a test failing."),
    ("Load the {} lazily", "The {} adds 240 kB to the first bundle, though few visits need it."),
    ("Explain errors in the {}", "The {} says only that something went wrong."),
)
_DETAILS = (
    "Support has had several tickets about this since Monday.",
    "It is the same on staging, in both Firefox and Safari.",
    "This came up in the last round of customer interviews.",
    "It may be related to the upgrade of the session library.",
    "We should settle this before the autumn sale.",
    "Guests are affected as well as customers who are signed in.",
    "I have a rough patch on a branch, but it has no tests yet.",
    "The mobile app uses the same endpoint, so check that too.",
    "Nothing about it shows on the dashboards.",
)
_ASIDE = "Some customers give up here and never reach checkout."


async def seed(http: httpx.AsyncClient) -> None:
    """The colleagues must have accounts already."""

    async def send(method: str, path: str, **body: Any) -> httpx.Response:
        return (await http.request(method, path, json=body)).raise_for_status()

    await send("POST", "/user/repos", name=REPOSITORY, description="The web shop")
    for name in COLLEAGUES:
        await send("PUT", f"{_PATH}/collaborators/{name}", permission="write")
    ids = {}
    for name, about in _LABELS.items():
        made = await send("POST", f"{_PATH}/labels", name=name, description=about, color="#1d76db")
        ids[name] = made.json()["id"]
    rng = Random(0)
    for place, texts in rng.sample([*product(_PLACES, _BUGS + _WISHES)], ISSUES):
        title, opening = (each.format(place) for each in texts)
        details = rng.sample(_DETAILS, rng.randint(1, 4)) + [_ASIDE] * (rng.random() < 0.05)
        labels = ["bug" if texts in _BUGS else "enhancement", rng.choice(["frontend", "backend"])]
        labels += ["urgent"] * (texts in _BUGS and rng.random() < 0.25)
        await send(
            "POST",
            f"{_PATH}/issues",
            title=title,
            body=f"{opening}\n\n{' '.join(details)}",
            labels=[ids[name] for name in labels],
            assignees=rng.sample([OWNER, *COLLEAGUES], rng.choice([0, 0, 1, 1, 1, 2])),
            closed=rng.random() < 0.35,
        )


async def read_state(http: httpx.AsyncClient) -> dict[int, dict[str, Any]]:
    """What the tasks can change, by issue number. Times are left out."""
    issues = {
        issue["number"]: {
            **{key: issue[key] for key in ("title", "body", "state")},
            "labels": sorted(each["name"] for each in issue["labels"]),
            "assignees": sorted(each["login"] for each in issue["assignees"] or ()),
            "comments": [],
        }
        for issue in await _every_page(http, f"{_PATH}/issues", state="all")
    }
    for comment in await _every_page(http, f"{_PATH}/issues/comments"):
        issues[int(comment["issue_url"].rpartition("/")[2])]["comments"].append(comment["body"])
    return issues


async def _every_page(http: httpx.AsyncClient, path: str, **query: str) -> list[Any]:
    found = []
    for page in range(1, _MOST_PAGES):
        response = await http.get(path, params={**query, "limit": PAGE_SIZE, "page": page})
        found += (listed := response.raise_for_status().json())
        if len(listed) < PAGE_SIZE:
            return found
    raise BenchmarkError(f"{path} has more than {_MOST_PAGES} pages.")
