import asyncio
import re
import time

import httpx
import pytest

from reach_edge.console.forms import arguments_of, fields_of
from reach_edge.console.logins import CODE, COOKIE
from tests.support.cards import card, schema
from tests.support.certificates import Authority, client_context
from tests.support.console import visitor as visitor
from tests.support.console import words
from tests.support.provider import reply
from tests.support.waiting import eventually

PAGES = ["/", "/catalogue", "/playground", "/calls", "/approvals", "/unresolved", "/quotas"]
PAGES += ["/connections", "/sources"]


async def test_every_page_needs_a_login_which_ends_with_its_key(admin, client_for, visitor):
    operator = await client_for("olga", roles=["operator"])
    stranger, web = await visitor(), await visitor(operator.key)
    for path in PAGES:
        sent = httpx.URL((await stranger.get(path)).headers["location"])
        assert (sent.path, sent.params.get("next", "/")) == ("/login", path)
        page = await web.get(path)
        assert page.status_code == 200, path
        assert "default-src 'none'" in page.headers["content-security-policy"]
    cookie = (await stranger.post("/login", data={"key": operator.key})).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert operator.key not in cookie
    await admin.delete("olga", kind="Principal")
    assert (await web.get("/")).status_code == 401


async def test_logging_out_voids_copies_of_the_cookie_at_every_executor(
    database, stack, make_stack, visitor
):
    second = await make_stack("executor")
    web, elsewhere = await visitor(stack.admin_key), await visitor(stack.admin_key)

    async def statuses(cookie):
        async with httpx.AsyncClient(trust_env=False, timeout=30) as copy:
            found = []
            for url in (stack.http, second.http):
                headers = {"cookie": f"reach_console_{httpx.URL(url).port}={cookie}"}
                found.append((await copy.get(f"{url}/catalogue", headers=headers)).status_code)
            return found

    [replaced] = web.cookies.values()
    await web.post("/login", data={"key": stack.admin_key})
    [copied] = web.cookies.values()
    assert await statuses(copied) == [200, 200]
    assert (await web.post("/logout")).status_code == 303
    for cookie in (copied, f"{copied}====", replaced):
        assert await statuses(cookie) == [401, 401]
    assert (await elsewhere.get("/catalogue")).status_code == 200


async def test_another_origin_or_host_is_refused(stack, admin, provider, visitor):
    await admin.apply([card("pay", provider.url, effect="write")])
    web = await visitor(stack.admin_key)
    assert (await web.get("/", headers={"host": "other.example"})).status_code == 403
    for origin in ("http://other.example", provider.url, "null", None):
        request = web.build_request("POST", "/playground/send", data={"name": "pay"})
        del request.headers["origin"]
        request.headers.update({"origin": origin} if origin else {})
        assert (await web.send(request)).status_code == 403
    assert not provider.received
    await web.post("/playground/send", data={"name": "pay"})
    assert len(provider.received) == 1


async def test_a_visitor_has_only_its_own_rights(admin, client_for, provider, visitor):
    erase = card("erase", provider.url, effect="destructive")
    await admin.apply([erase, card("payroll", provider.url, description="Salaries.")])
    agent = await client_for("agent", "erase")
    web = await visitor(agent.key)
    listing = words(await web.get("/catalogue"))
    assert "erase" in listing
    assert "payroll" not in listing
    for path in ("/capability?name=payroll", "/playground?name=payroll", "/quotas", "/calls"):
        assert (await web.get(path)).status_code == 403
    assert provider.url not in (await web.get("/capability?name=erase")).text
    parked = await agent.call("erase", {"who": "a\u202eb"})
    assert "a\\u202eb" in (await web.get("/approvals")).text
    refused = await web.post(f"/calls/{parked.call_id}", data={"decision": "approve"})
    assert refused.status_code == 403
    assert not provider.received


async def test_one_form_sends_the_same_write_once(stack, admin, provider, visitor):
    await admin.apply([card("pay", provider.url, effect="write")])
    web = await visitor(stack.admin_key)

    def send(form_id, amount):
        form = {"name": "pay", "form_id": form_id, "json:amount": amount}
        return web.post("/playground/send", data=form)

    await asyncio.gather(*(send("first", "1") for _ in range(4)))
    await send("first", "2")
    await send("second", "1")
    assert "/amount" in words(await send("second", "one"))
    assert [each.json["amount"] for each in provider.received] == [1, 2, 1]


async def test_pages_show_steps_attempts_quotas_and_searches(
    stack, admin, provider, replica, visitor
):
    provider.default = reply(503, {})
    run = {
        "kind": "Workflow",
        "name": "run",
        "env": "prod",
        "description": "Go.",
        "effect": "write",
    }
    await admin.apply(
        [
            card(
                "stock",
                provider.url,
                replica.url,
                description="查询库存",
                output_schema=schema("units"),
            ),
            card("stock", replica.url, env="dev"),
            card("pay", replica.url, effect="write"),
            run | {"steps": [{"id": "charge", "call": "pay"}]},
            {"kind": "Quota", "name": "daily", "capabilities": ["stock"], "per_day": 50},
        ]
    )
    web = await visitor(stack.admin_key)
    read, ran = await admin.call("stock", env="prod"), await admin.call("run", env="prod")
    waterfall = words(await web.get(f"/calls/{read.trace_id}"))
    assert re.search("primary 503 .* fallback-1 200", waterfall)
    assert "charge pay OK" in words(await web.get(f"/calls/{ran.call_id}"))
    assert "49 of 50" in words(await web.get("/quotas"))
    assert "1 capability " in words(await web.get("/catalogue?q=库存&page=99"))
    assert "charge pay" in words(await web.get("/capability?name=run&env=prod"))
    assert re.search("Finding .*units", words(await web.get("/capability?name=stock&env=prod")))
    assert "1 capability " in words(await web.get("/catalogue?env=dev"))
    assert (await web.get("/calls/nothing")).status_code == 404


@pytest.mark.parametrize("executors", [1, 2])
async def test_the_quotas_page_shows_what_is_left_and_draws_nothing(
    stack, make_stack, admin, client_for, provider, visitor, executors
):
    for _ in range(executors - 1):
        await make_stack("executor")
    # Too slow to refill by a hundredth while the test runs.
    quota = {"kind": "Quota", "name": "each", "principals": ["*"], "per_minute": 0.001, "burst": 9}
    await admin.apply([card("stock", provider.url, cost=2), quota])
    ann, bob = await client_for("ann", "stock"), await client_for("bob", "stock")
    web = await visitor(stack.admin_key)
    assert "9 of 9" in words(await web.get("/quotas"))
    assert all([(await each.call("stock")).ok for each in (ann, ann, ann, bob)])

    async def shown():
        page = words(await web.get("/quotas"))
        return "ann * 3 of 9 no limit 6 " in page and "bob * 7 of 9 no limit 2 " in page

    await eventually(shown)
    await admin.apply([quota | {"burst": 5}])
    assert "bob * 5 of 5 " in words(await web.get("/quotas"))
    assert [(await ann.call("stock")).ok for _ in range(2)] == [True, False]


async def test_the_link_works_under_tls_and_its_cookie_is_secure(make_stack, command, tmp_path):
    files = Authority(tmp_path / "tls").issue("server")
    await make_stack("registry", "executor", tls_cert=files.cert, tls_key=files.key)
    address, _, code = (await command("console"))["url"].partition("/login#code=")
    async with httpx.AsyncClient(verify=client_context(files), trust_env=False) as web:
        answer = await web.post(
            f"{address}/login", data={"code": code}, headers={"origin": address}
        )
    assert "; Secure" in answer.headers["set-cookie"]


async def test_a_code_works_once_at_any_executor_and_codes_and_cookies_expire(
    stack, make_stack, visitor, monkeypatch
):
    second, web = await make_stack("executor"), await visitor()
    login = {"authorization": f"Bearer {stack.admin_key}"}
    first, late = [(await web.post("/login/code", headers=login)).json()["code"] for _ in "12"]
    elsewhere = {"url": f"{second.http}/login", "headers": {"origin": second.http}}
    assert (await web.post(**elsewhere, data={"code": first})).status_code == 204
    assert "was used" in words(await web.post("/login", data={"code": first}))

    web, now = await visitor(stack.admin_key), time.time()
    [(name, cookie)] = web.cookies.items()
    for wrong in (late, "x"):
        assert (await web.get("/", headers={"cookie": f"{name}={wrong}"})).status_code == 401
    assert "was used" in words(await web.post("/login", data={"code": cookie}))
    monkeypatch.setattr(stack.authenticator, "clock", lambda: now + CODE.seconds + 1)
    assert "has expired" in words(await web.post("/login", data={"code": late}))
    assert (await web.get("/")).status_code == 200
    monkeypatch.setattr(stack.authenticator, "clock", lambda: now + COOKIE.seconds + 1)
    assert "Log in again" in words(await web.get("/"))


def test_a_form_keeps_each_argument_s_type():
    inputs = fields_of(schema(code="string", size={"enum": ["1", 2]}, rush="boolean", n="number"))
    typed = ["007", inputs[1].choices[0][0], inputs[2].choices[1][0], ""]
    form = {each.key: text for each, text in zip(inputs, typed, strict=True)}
    assert arguments_of(form | {"more": '{"a": [1]}'}) == {
        "code": "007",
        "size": "1",
        "rush": False,
        "a": [1],
    }


async def test_a_late_click_is_refused_with_what_became_of_the_call(
    admin, client_for, provider, visitor
):
    refund = card("refund", provider.url, effect="destructive")
    await admin.apply([refund])
    agent, bob = await client_for("agent", "refund"), await client_for("bob", roles=["approver"])
    web = await visitor((await client_for("ann", roles=["approver"])).key)
    calls = [(await agent.call("refund", {"amount": each})).call_id for each in (1, 2, 3)]
    shown = re.findall(r'name="row" value="(.*?)"', (await web.get("/approvals")).text)
    await bob.deny(calls[0])
    await bob.approve(calls[1])
    await admin.apply([refund | {"description": "Refund twice as much."}])
    assert (await bob.approve(calls[2])).result.waiting_for == "approval"

    verdicts = ("Denied by bob.", "Approved by bob.", "It has changed")
    for call_id, row, verdict in zip(calls, shown, verdicts, strict=True):
        refused = await web.post(f"/calls/{call_id}", data={"row": row, "decision": "approve"})
        assert refused.status_code == 409
        assert verdict in words(refused)
    assert [each.json for each in provider.received] == [{"amount": 2}]
    assert "no longer kept" in (await web.get("/verdicts?rows=nonsense")).text
