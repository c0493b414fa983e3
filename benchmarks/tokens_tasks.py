"""Five tasks, each as direct tool calls and as a program. Both are model-written.

Both use the same filters and page size, and neither makes a mistake.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.rig import BenchmarkError
from benchmarks.tokens_issues import ISSUES, OWNER, PAGE_SIZE, REPOSITORY

Call = Callable[[str, dict[str, Any]], Awaitable[Any]]

_REPO = {"owner": OWNER, "repo": REPOSITORY}
_LIST = "gitea.issue_list_issues"
_LABEL = "gitea.issue_add_label"
_EDIT = "gitea.issue_edit_issue"
_COMMENT = "gitea.issue_create_comment"
_CREATE = "gitea.issue_create_issue"


@dataclass(frozen=True)
class Task:
    name: str
    request: str
    directly: Callable[[Call], Awaitable[Any]]
    program: str
    # The capabilities that the program calls, each with the words in which a model would seek it.
    needs: dict[str, str]
    writes: bool = True


async def _open_issues(call: Call, **filters: str) -> list[Any]:
    issues = []
    for page in range(1, ISSUES // PAGE_SIZE + 2):
        query = {"state": "open", **filters, "limit": PAGE_SIZE, "page": page}
        issues += (listed := await call(_LIST, _REPO | query))
        if len(listed) < PAGE_SIZE:
            return issues
    raise BenchmarkError("Gitea lists more issues than it was given.")


def _listing(filters: str) -> str:
    """How a program begins that needs `issues`. It is counted in each of them."""
    return f"""\
repo = {{"owner": "{OWNER}", "repo": "{REPOSITORY}"}}
issues = []
for page in range(1, 100):
    query = {{"state": "open", {filters}, "limit": {PAGE_SIZE}, "page": page}}
    listed = await call("{_LIST}", {{**repo, **query}})
    issues += listed
    if len(listed) < {PAGE_SIZE}:
        break
"""


async def _label(call: Call) -> list[int]:
    numbers = sorted(each["number"] for each in await _open_issues(call, q="checkout"))
    for number in numbers:
        await call(_LABEL, _REPO | {"index": number, "labels": ["checkout"]})
    return numbers


_LABEL_PROGRAM = f"""\
import asyncio
{_listing('"q": "checkout"')}\
numbers = sorted([issue["number"] for issue in issues])
await asyncio.gather(*[
    call("{_LABEL}", {{**repo, "index": number, "labels": ["checkout"]}})
    for number in numbers
])
numbers
"""


async def _count(call: Call) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for issue in await _open_issues(call, labels="bug"):
        counts.update([each["login"] for each in issue["assignees"] or ()] or ["nobody"])
    return dict(counts)


_COUNT_PROGRAM = f"""\
{_listing('"labels": "bug"')}\
counts = {{}}
for issue in issues:
    for name in [user["login"] for user in issue["assignees"] or []] or ["nobody"]:
        counts[name] = counts.get(name, 0) + 1
counts
"""


async def _close(call: Call) -> Any:
    issue = _REPO | {"index": 42}
    await call(_COMMENT, issue | {"body": "Fixed in 2.4.1."})
    return (await call(_EDIT, issue | {"state": "closed"}))["state"]


_CLOSE_PROGRAM = f"""\
issue = {{"owner": "{OWNER}", "repo": "{REPOSITORY}", "index": 42}}
await call("{_COMMENT}", {{**issue, "body": "Fixed in 2.4.1."}})
closed = await call("{_EDIT}", {{**issue, "state": "closed"}})
closed["state"]
"""


async def _reassign(call: Call) -> list[int]:
    issues = await _open_issues(call, assigned_by="grace")
    for issue in issues:
        others = {each["login"] for each in issue["assignees"]} - {"grace", "linus"}
        await call(
            _EDIT, _REPO | {"index": issue["number"], "assignees": [*sorted(others), "linus"]}
        )
    return sorted(each["number"] for each in issues)


_REASSIGN_PROGRAM = f"""\
{_listing('"assigned_by": "grace"')}\
for issue in issues:
    names = [user["login"] for user in issue["assignees"]]
    assignees = [name for name in names if name not in ("grace", "linus")] + ["linus"]
    change = {{"index": issue["number"], "assignees": assignees}}
    await call("{_EDIT}", {{**repo, **change}})
sorted([issue["number"] for issue in issues])
"""


async def _summarise(call: Call) -> Any:
    issues = await _open_issues(call, labels="urgent")
    unowned = sorted((each["number"], each["title"]) for each in issues if not each["assignees"])
    body = "\n".join(f"- #{number} {title}" for number, title in unowned)
    return (await call(_CREATE, _REPO | {"title": "Urgent and unassigned", "body": body}))["number"]


_SUMMARISE_PROGRAM = f"""\
{_listing('"labels": "urgent"')}\
unowned = sorted([(issue["number"], issue["title"]) for issue in issues if not issue["assignees"]])
body = "\\n".join([f"- #{{number}} {{title}}" for number, title in unowned])
made = await call("{_CREATE}", {{**repo, "title": "Urgent and unassigned", "body": body}})
made["number"]
"""

TASKS = (
    Task(
        "label by keyword",
        "Label every open issue that mentions checkout.",
        _label,
        _LABEL_PROGRAM,
        {_LIST: "list a repository's open issues", _LABEL: "add a label to an issue"},
    ),
    Task(
        "count by assignee",
        "How many open bugs does each person have, and how many has nobody?",
        _count,
        _COUNT_PROGRAM,
        {_LIST: "list a repository's open issues with a label"},
        writes=False,
    ),
    Task(
        "close one issue",
        "Close issue 42, with a comment that it is fixed in 2.4.1.",
        _close,
        _CLOSE_PROGRAM,
        {_COMMENT: "comment on an issue and close it", _EDIT: "edit an issue's state"},
    ),
    Task(
        "reassign",
        "Grace is leaving. Give her open issues to Linus, and keep their other assignees.",
        _reassign,
        _REASSIGN_PROGRAM,
        {
            _LIST: "list a repository's issues assigned to a user",
            _EDIT: "edit an issue's assignees",
        },
    ),
    Task(
        "write a summary",
        "Open an issue that lists the urgent open issues which have no assignee.",
        _summarise,
        _SUMMARISE_PROGRAM,
        {_LIST: "list a repository's open issues with a label", _CREATE: "create an issue"},
    ),
)
