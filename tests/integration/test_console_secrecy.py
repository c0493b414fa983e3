"""What the console keeps from its visitors: sensitive values, and names that they may not see."""

import pytest

from tests.support.cards import card, schema
from tests.support.console import visitor as visitor
from tests.support.console import words, workflow
from tests.support.provider import reply

NUMBER, WORD = "4111111111111111", "open-sesame"
SECRETS = {"card_number": NUMBER, "word": WORD}
INPUTS = schema(card_number="string", word={"type": "string", "format": "password"})
ECHO = {"said": f"no card 4111 1111 1111 1111 or {NUMBER} with {WORD}", "api_key": "k-of-theirs"}


def assert_masked(page):
    assert page.status_code == 200
    assert [each for each in (NUMBER, "4111 1111", WORD, "k-of-theirs") if each in page.text] == []


@pytest.mark.parametrize("status", [200, 402, 500])
async def test_an_echoed_secret_is_on_no_page(stack, admin, client_for, provider, visitor, status):
    provider.default = reply(status, ECHO)
    await admin.apply([card("pay", provider.url, effect="write", input_schema=INPUTS)])
    agent, operator = await client_for("agent", "pay"), await client_for("olga", roles=["operator"])
    result = await agent.call("pay", SECRETS)
    assert WORD in repr(result)

    for key in (agent.key, operator.key, stack.admin_key):
        web = await visitor(key)
        assert_masked(await web.get("/unresolved"))
        assert_masked(page := await web.get(f"/calls/{result.call_id}"))
    assert "no card *** or *** with ***" in words(page).partition("Waterfall")[0]
    assert_masked(await web.get("/calls"))
    assert_masked(await web.get("/capability?name=pay"))

    form = {"name": "pay", "form_id": "1"} | {f"text:{k}": v for k, v in SECRETS.items()}
    for _ in ("sent", "replayed"):
        assert_masked(page := await web.post("/playground/send", data=form))
    assert "no card *** or *** with ***" in words(page)


@pytest.mark.parametrize("status", [200, 402, 500])
async def test_a_secret_that_one_step_hands_another_is_on_no_page(
    stack, admin, client_for, provider, replica, visitor, status
):
    replica.default, provider.default = reply(data=SECRETS), reply(status, ECHO)
    steps = [{"id": "look", "call": "vault"}, {"id": "charge", "call": "pay", "args": "steps.look"}]
    pay = card("pay", provider.url, effect="write", input_schema=INPUTS)
    await admin.apply([card("vault", replica.url, sensitive=["word"]), pay, workflow(*steps)])
    agent = await client_for("agent", "*")
    run = await agent.call("run")
    assert [each.json for each in provider.received] == [SECRETS]

    for key in (agent.key, stack.admin_key):
        web = await visitor(key)
        assert_masked(await web.get("/unresolved"))
        assert_masked(page := await web.get(f"/calls/{run.call_id}"))
        assert "charge pay" in words(page)
        assert_masked(await web.post("/playground/send", data={"name": "run", "form_id": "1"}))


async def test_an_answer_to_a_call_without_secrets_is_whole_but_for_its_sensitive_fields(
    admin, client_for, provider, visitor
):
    rows = [f"row-{number}" for number in range(200)]
    provider.script(
        reply(data={"rows": rows, "phone": NUMBER}), reply(422, {"why": "closed", "phone": NUMBER})
    )
    await admin.apply([card("open", provider.url, effect="write", sensitive=["phone"])])
    agent = await client_for("agent", "open")
    web = await visitor(agent.key)
    for expected in ("row-199", "closed"):
        result = await agent.call("open", idempotency_key=expected)
        assert_masked(page := await web.get(f"/calls/{result.call_id}"))
        assert expected in page.text


async def test_a_sensitive_field_that_select_renames_stays_masked(stack, admin, provider, visitor):
    provider.default = reply(data={"password": WORD})
    await admin.apply(
        [card("make", provider.url, effect="write", result={"select": "{a: password}"})]
    )
    result = await admin.call("make")
    assert result.data == {"a": WORD}
    assert_masked(await (await visitor(stack.admin_key)).get(f"/calls/{result.call_id}"))


async def test_no_page_names_a_capability_that_its_visitor_may_not_see(
    admin, client_for, provider, visitor
):
    provider.default = reply(503, {})
    hidden = [card(f"covert.{name}", provider.url, effect="write") for name in ("pay", "undo")]
    staged = card("covert.staged", provider.url, visible_to=["somebody"])
    links = {
        "requires": [{"call": "covert.read"}],
        "verify": {"call": "covert.read", "applied": "true"},
        "alternatives": ["covert.pay"],
    }
    steps = [
        {"id": "first", "call": "book", "compensate": {"call": "covert.undo"}},
        {"id": "covert_pay", "call": "covert.pay@1", "compensate": {"call": "book"}},
        {"id": "third", "call": "covert.staged"},
    ]
    await admin.apply(
        [
            *hidden,
            staged,
            card("covert.read", provider.url),
            card("book", provider.url, effect="write", **links),
            card("old", provider.url, enabled=False, successor="covert.read"),
            workflow(*steps),
        ]
    )
    names = ("run", "book", "old")
    agent = await client_for("agent", *names, "covert.staged")
    web = await visitor(agent.key)
    pages = [
        await web.get(path)
        for path in ("/connections", "/catalogue", "/playground?intent=capability")
    ]
    for name in names:
        pages += [await web.get(f"/{path}?name={name}") for path in ("capability", "playground")]
        pages.append(await web.post("/playground/send", data={"name": name}))
        pages.append(await web.get(f"/playground?intent=The capability {name}. Go."))
    assert {page.status_code for page in pages} == {200}
    assert [page.url for page in pages if "covert" in page.text] == []
    assert "first book A capability that you" in words(await web.get("/capability?name=run"))

    web = await visitor((await client_for("olga", roles=["operator"])).key)
    assert "first book covert.undo" in words(await web.get("/capability?name=run"))


@pytest.mark.parametrize("end", ["row", "print(row)\noops", f"row[{WORD!r}]"])
async def test_what_a_program_had_in_hand_is_on_no_page(
    stack, admin, client_for, provider, visitor, end
):
    provider.default = reply(data=SECRETS)
    await admin.apply([card("vault", provider.url, sensitive=["word"])])
    agent = await client_for("agent", "*")
    run = await agent.run(f'row = await call("vault")\n{end}')
    for key in (agent.key, stack.admin_key):
        web = await visitor(key)
        assert_masked(await web.get(f"/calls/{run.call_id}"))
    assert_masked(page := await web.get("/calls"))
    assert "(program)" in words(page)
    assert "name=%28program%29" not in page.text  # it has no page
