"""`find` and tool lists say what would stop a call now, and agree with the call."""

import aiohttp
import pytest

from agent_reach import AsyncClient
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from tests.support.cards import card
from tests.support.provider import reply
from tests.support.waiting import eventually

QUOTA = {"kind": "Quota", "name": "daily", "env": "prod", "per_day": 1}
INTENT = "redeem voucher"


async def best(client):
    return (await client.find(INTENT)).candidates[0]


async def mcp(stack, key, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"authorization": f"Bearer {key}", "accept": "application/json, text/event-stream"}
    async with aiohttp.request("POST", f"{stack.http}/mcp", json=body, headers=headers) as answer:
        return (await answer.json())["result"]


async def test_a_spent_quota_shows_on_every_door_and_only_to_its_owner(
    stack, admin, client_for, provider, command
):
    spent = card("voucher.redeem", provider.url, alternatives=["coupon.use"])
    quota = QUOTA | {"principals": ["*"], "capabilities": ["voucher.*"]}
    await admin.apply([spent, card("coupon.use", provider.url), quota])
    agent, other = await client_for("agent", "*"), await client_for("other", "*")
    for _ in range(3):  # asking draws nothing
        assert (await agent.find(INTENT)).match == "voucher.redeem"
    assert (await agent.call("voucher.redeem")).ok

    found = await agent.find(INTENT)
    first = found.candidates[0]
    assert (found.match, first.usable, first.blocked_by) == (None, False, "QUOTA_EXCEEDED")
    assert 86_000 < first.retry_after <= 86_400
    assert "quota 'daily'" in found.message
    assert "coupon.use does the same" in found.message
    assert (await agent.call("voucher.redeem")).error.reason == first.blocked_by
    assert (await other.find(INTENT)).match == "voucher.redeem"

    for_intent, whole = await agent.tools(INTENT), await agent.tools()
    assert (len(for_intent), len(whole)) == (1, 2)
    assert "room again in" in for_intent.message
    assert whole.message.startswith("voucher.redeem cannot be used now. All of quota")

    listed = (await mcp(stack, agent.key, "tools/list"))["tools"]
    notes = [each.get("_meta", {}).get("agent-reach/blocked") for each in listed]
    assert [note and note["reason"] for note in notes] == [None, "QUOTA_EXCEEDED", *[None] * 3]
    assert "blocked" not in str(await mcp(stack, other.key, "tools/list"))
    for tool, arguments in {
        "find_capability": {"intent": INTENT},
        "describe_capability": {"name": "voucher.redeem"},
    }.items():
        told = await mcp(stack, agent.key, "tools/call", name=tool, arguments=arguments)
        data = told["structuredContent"]["data"]
        about = data["candidates"][0] if "candidates" in data else data
        assert not about["usable"]
        assert about["retry_after"] > 86_000

    await admin.call("voucher.redeem")
    assert "RETRY IN" in await command("find", INTENT, as_json=False)


async def test_a_sessions_spent_budget_stops_only_that_session(admin, client_for, provider):
    await admin.apply([card("voucher.redeem", provider.url)])
    agent = await client_for("agent", "*")
    token = await admin.open_session("agent", budget=1)
    assert (await agent.call("voucher.redeem", session=token)).ok
    [first] = (await agent.find(INTENT, session=token)).candidates
    assert (first.blocked_by, first.retry_after) == ("BUDGET_SPENT", None)
    assert (await best(agent)).usable


async def test_an_open_breaker_stops_the_caller_that_opened_it(admin, client_for, provider):
    await admin.apply([card("voucher.redeem", provider.url)])
    agent, other = await client_for("agent", "*"), await client_for("other", "*")
    provider.default = reply(500)

    async def stopped():
        await agent.call("voucher.redeem")
        return (first := await best(agent)).blocked_by and first

    first = await eventually(stopped)
    assert (first.blocked_by, first.retry_after > 0) == ("CIRCUIT_OPEN", True)
    assert "Try again in" in first.blocked_because
    assert (await best(other)).usable
    provider.default = {}

    async def usable():
        return (await best(agent)).usable

    await eventually(usable)
    assert (await agent.call("voucher.redeem")).ok


async def test_a_pause_stops_a_card_only_on_all_its_routes_and_then_what_needs_it(
    admin, provider, replica
):
    flow = {"kind": "Workflow", "name": "gift.wrap", "env": "prod", "effect": "read"}
    flow |= {"description": "Wrap a gift.", "steps": [{"id": "one", "call": "voucher.redeem"}]}
    needing = card("parcel.track", replica.url, requires=[{"call": "voucher.redeem"}])
    await admin.apply([card("voucher.redeem", provider.url, replica.url), flow, needing])
    provider.default = reply(429, headers={"retry-after": "60"})
    assert (await admin.call("voucher.redeem")).ok
    assert (await best(admin)).usable

    replica.default = reply(429, headers={"retry-after": "30"})
    assert not (await admin.call("voucher.redeem")).ok
    first = await best(admin)
    assert "rate limit" in first.blocked_because
    assert 20 < first.retry_after <= 30
    for intent in ("wrap a gift", "track parcel"):
        found = await admin.find(intent)
        assert (found.match, "rate limit" in found.message) == (None, True)


class TestApart:
    @pytest.fixture
    async def stack(self, make_stack):
        return await make_stack("registry")

    async def test_the_router_asks_the_executor_and_does_without_it(
        self, stack, admin, provider, make_stack, monkeypatch
    ):
        router = await make_stack("router")
        write = card("gift.wrap", provider.url, effect="write")
        quota = QUOTA | {"capabilities": ["voucher.*"]}
        settings = StackSettings(services=("executor",), port=0, http_port=0)
        async with AsyncClient(router.grpc, stack.admin_key) as client:
            async with Stack(settings) as executor:
                await admin.apply([card("voucher.redeem", provider.url), write, quota])
                assert (await admin.call("voucher.redeem")).ok
                assert (await best(client)).blocked_by == "QUOTA_EXCEEDED"

                with monkeypatch.context() as patch:
                    patch.setattr(router.mirror, "silence", lambda: 301.0)
                    assert (await client.find("wrap gift")).candidates[0].usable
                with monkeypatch.context() as patch:
                    patch.setattr(executor.mirror, "silence", lambda: 301.0)
                    assert "registry has been out" in (await client.find("wrap gift")).message
            assert (await client.find(INTENT)).match == "voucher.redeem"
            monkeypatch.setattr(router.mirror, "silence", lambda: 301.0)
            assert "registry has been out" in (await client.find("wrap gift")).message
