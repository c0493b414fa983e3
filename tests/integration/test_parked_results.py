"""A card's `defer`, and the ends of parked calls, judged by what provider and webhook got."""

import base64

import pytest
from standardwebhooks import Webhook

from agent_reach import ReachError
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from tests.support.cards import card, schema
from tests.support.provider import drop, reply
from tests.support.waiting import eventually

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture(autouse=True)
def quick(own_environment, monkeypatch):
    monkeypatch.setenv("REACH_PROBER_PING_INTERVAL", "0.1")
    monkeypatch.setenv("REACH_PROBER_RECHECK_INTERVAL", "0.02")
    monkeypatch.setenv("HOOK_SECRET", SECRET)


def prober():
    return Stack(StackSettings(services=("prober",), port=0, http_port=0))


def webhook(receiver, name="ops", **fields):
    place = {"url": receiver.url, "secret": {"env": "HOOK_SECRET"}}
    return {"kind": "Webhook", "name": name, **place, **fields}


def results(receiver):
    bodies = [Webhook(SECRET).verify(each.body, each.headers) for each in list(receiver.received)]
    return [each["data"]["result"] for each in bodies if each["type"] == "result"]


def workflow(name, step):
    fields = {"description": "A workflow.", "effect": "write", "steps": [{"id": "a", "call": step}]}
    return {"kind": "Workflow", "name": name, "env": "prod", **fields}


async def test_a_card_defers_for_callers_who_do_not_say(admin, provider, command):
    provider.default = reply(503)
    await admin.apply([card("stock", provider.url, defer="1h", retry={"retries": 0})])
    assert (await admin.call("stock", defer=0)).outcome == "FAILED"
    assert (await command("call", "stock", "--defer", "0"))["outcome"] == "FAILED"
    parked = await admin.call("stock")
    assert (parked.outcome, parked.waiting_for) == ("PENDING", "capacity")
    await admin.apply([workflow("check", "stock")])
    assert (await admin.call("check")).outcome == "FAILED"
    with pytest.raises(ReachError, match="never cached"):
        await admin.apply([card("stock", provider.url, defer="1h", cache={"ttl": "1m"})])


async def test_every_end_of_a_parked_call_is_told_once_across_restarts(
    database, stack, admin, client_for, provider, make_provider, command
):
    receiver, others, lossy = make_provider(), make_provider(), make_provider()
    provider.default, lossy.default = {"note": "provider-words"}, drop
    write = {"effect": "write", "input_schema": schema(note="string"), "repeats": "allow"}
    await admin.apply(
        [
            card("order.refund", provider.url, **write),
            card("order.add", provider.url, **write),
            card("order.lost", lossy.url, effect="destructive"),
            card("stock", provider.url, defer="1h", retry={"retries": 0}),
            workflow("slow", "order.refund"),
            workflow("quick", "order.add"),
            {"kind": "Policy", "name": "p", "capabilities": ["order.refund"], "then": "approve"}
            | {"expires": "1h"},
            webhook(receiver, kinds=["result"]),
            webhook(others, "unasked"),
            webhook(others, "filtered", kinds=["result"], envs=["test"]),
        ]
    )
    agent = await client_for("clerk", "*")
    assert (await agent.call("order.add")).ok
    assert (await agent.call("quick")).ok
    approved, denied, expired = [
        await agent.call("order.refund", {"note": f"{n}-words"}) for n in range(3)
    ]
    lost, run = await agent.call("order.lost"), await agent.call("slow")
    provider.script(reply(503))
    deferred = await agent.call("stock")
    await command("approve", approved.call_id)
    await command("deny", denied.call_id, "--note", "approver-words")
    await command("approve", lost.call_id)
    await command("deny", run.call_id)
    receiver.script(reply(503))
    async with prober():
        await eventually(lambda: len(results(receiver)) == 6)
        assert len({each.headers["webhook-id"] for each in receiver.received[:2]}) == 1
        await eventually(lambda: _is_stored(stack))
    await command("resolve", lost.call_id, "--applied")
    stack.executor.database.skew = 3601
    async with prober():
        await eventually(lambda: len(results(receiver)) >= 8)
    told = results(receiver)[1:]
    assert sorted((each["call_id"], each["outcome"], each["reason"] != "") for each in told) == [
        (approved.call_id, "OK", False),
        (denied.call_id, "FAILED", True),
        (expired.call_id, "FAILED", True),
        (lost.call_id, "OK", False),
        (lost.call_id, "UNKNOWN", True),
        (run.call_id, "FAILED", True),
        (deferred.call_id, "OK", False),
    ]
    assert all(each["url"] == f"{stack.http}/calls/{each['call_id']}" for each in told)
    assert not any(b"-words" in each.body for each in receiver.received)
    assert not results(others)


async def _is_stored(stack):
    behind = "SELECT count(*) FROM calls, result_cursors WHERE parked_end > position"
    return not await stack.executor.database.read(lambda c: c.exec_driver_sql(behind).scalar())
