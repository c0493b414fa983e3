"""Alerts through the real prober and executor, judged by what the receiver got."""

import asyncio
import base64
import ssl
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from standardwebhooks import Webhook

from agent_reach import ReachError
from agent_reach.connection import Connection
from agent_reach.v1.alert_pb2 import NotifyRequest, NotifyResponse
from agent_reach.v1.executor_pb2 import AppendEventsRequest, AppendEventsResponse
from prober_svc.alerts.service import AlertService
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from tests.support.cards import card, credential, schema
from tests.support.certificates import Authority
from tests.support.provider import drop, reply, stall
from tests.support.waiting import eventually

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture(autouse=True)
def quick(own_environment, monkeypatch):
    monkeypatch.setenv("REACH_PROBER_PING_INTERVAL", "0.1")
    monkeypatch.setenv("REACH_PROBER_RECHECK_INTERVAL", "0.02")
    monkeypatch.setenv("HOOK_SECRET", SECRET)


@pytest.fixture
def receiver(make_provider):
    return make_provider()


def prober():
    return Stack(StackSettings(services=("prober",), port=0, http_port=0))


def webhook(receiver, name="ops", **fields):
    place = {} if "url_from" in fields else {"url": f"{receiver.url}/hook"}
    return {"kind": "Webhook", "name": name, "secret": {"env": "HOOK_SECRET"}, **place, **fields}


def messages(receiver, type_="alerts"):
    verified = [Webhook(SECRET).verify(each.body, each.headers) for each in list(receiver.received)]
    return [each["data"] for each in verified if each["type"] == type_]


def told(receiver, **fields):
    alerts = [alert for each in messages(receiver) for alert in each["alerts"]]
    return [each for each in alerts if fields.items() <= each.items()]


async def test_a_dead_origin_is_a_few_messages_and_then_resolves(admin, provider, receiver):
    cards = [card(f"shop.item{n}", f"{provider.url}/{n}") for n in range(200)]
    await admin.apply([*cards, webhook(receiver)])
    provider.stop()
    async with prober():
        await eventually(lambda: len(told(receiver, status="firing", level="UNREACHABLE")) == 200)
        assert len(receiver.received) <= 6
        provider.start()
        await eventually(lambda: len(told(receiver, status="resolved")) == 200)
    assert len({each["key"] for each in told(receiver)}) == 200


async def test_a_message_is_retried_and_a_dead_webhook_delays_no_other(
    admin, provider, receiver, make_provider, command
):
    frozen, broken = make_provider(), make_provider()
    frozen.default, broken.default = stall, reply(500)
    receiver.script(reply(503), drop)
    provider.stop()
    hooks = [webhook(frozen, "frozen"), webhook(broken, "broken"), webhook(receiver)]
    await admin.apply([card("stock", provider.url), *hooks])
    async with prober():
        await eventually(lambda: told(receiver, key="webhook/-/broken"))
        assert len({(each.headers["webhook-id"], each.body) for each in receiver.received[:3]}) == 1
        assert len(frozen.received) == 1

        async def shown():
            return "Webhook broken is failing" in await command("alerts", as_json=False)

        await eventually(shown)


async def test_a_new_leader_neither_repeats_nor_forgets(admin, provider, receiver, command):
    provider.default = drop
    hook = webhook(receiver, kinds=["unresolved_write"], weekly_report={})
    await admin.apply([card("pay.send", provider.url, effect="write"), hook])
    first = await admin.call("pay.send", idempotency_key="1")

    async def recorded(call, section="firing"):
        return any(each["subject"] == call.call_id for each in (await command("alerts"))[section])

    async with prober():
        await eventually(lambda: told(receiver) and messages(receiver, "report.weekly"))
        await asyncio.sleep(0.1)  # for the answer to reach the prober
        receiver.stop()
        await command("resolve", first.call_id, "--applied")
        await eventually(lambda: recorded(first, "resolved"))
    receiver.start()
    async with prober():
        await eventually(lambda: told(receiver, status="resolved"))
        second = await admin.call("pay.send", idempotency_key="2")
        await eventually(lambda: recorded(second))
        await eventually(lambda: len(told(receiver)) >= 3)
    assert [(each["status"], each["key"].rpartition("/")[2]) for each in told(receiver)] == [
        ("firing", first.call_id),
        ("resolved", first.call_id),
        ("firing", second.call_id),
    ]
    assert len(messages(receiver, "report.weekly")) == 1


async def test_calls_raise_alerts_that_quote_neither_side(admin, client_for, provider, receiver):
    provider.default = {"units": "provider-words"}
    inputs = schema(note="string")
    await admin.apply(
        [
            card("stock", provider.url, output_schema=schema(units="integer"), owner="depot"),
            card("order.add", provider.url, effect="write", input_schema=inputs),
            card("order.refund", provider.url, effect="write", input_schema=inputs),
            card("vault.open", provider.url),
            {"kind": "Policy", "name": "p", "capabilities": ["order.refund"], "then": "approve"},
            webhook(receiver),
        ]
    )
    agent = await client_for("clerk", "stock", "order.*")
    await agent.call("stock")
    await agent.call("order.add", {"note": "caller-words"})
    parked = await agent.call("order.refund", {"note": "caller-words"})
    for _ in range(10):
        await agent.call("vault.open")
    expected = {
        "drift/prod/stock",
        "first_write/prod/clerk/order",
        "denials/prod/clerk",
        f"approval/prod/{parked.call_id}",
    }
    async with prober():
        await eventually(lambda: len(told(receiver)) >= len(expected))
    assert {each["key"] for each in told(receiver)} == expected
    assert told(receiver, kind="drift")[0]["owners"] == ["depot"]
    assert not any(b"-words" in each.body for each in receiver.received)


async def test_what_expires_within_thirty_days_is_told(
    admin, make_provider, receiver, tmp_path, command
):
    soon = datetime.now(UTC) + timedelta(days=20)
    authority = Authority(tmp_path / "tls")
    served, own = (authority.issue(name, not_after=soon) for name in ("server", "client"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(served.cert, served.key)
    provider = make_provider(tls=context)
    tls = {"ca": str(own.ca), "certificate": str(own.cert), "key": str(own.key)}
    await admin.apply(
        [
            credential("near", provider.url, tls=tls, expires=soon.date().isoformat()),
            credential("far", provider.url, bearer={"env": "HOOK_SECRET"}, expires="2999-01-01"),
            card("stock", provider.url, entrypoint={"credential": "near"}),
            {"kind": "Principal", "name": "clerk"},
            webhook(receiver, kinds=["expiry"]),
        ]
    )
    await command("api-key", "create", "clerk", "--ttl", "3d")
    async with prober():
        alerts = await eventually(lambda: told(receiver))
    assert {each["key"] for each in alerts if not each["principal"]} == {
        f"expiry/prod/certificate/{provider.url}",
        "expiry/prod/client_certificate/near",
        "expiry/prod/credential/near",
    }
    assert [each["level"] for each in told(receiver, principal="clerk")] == ["7d"]


async def test_a_secret_url_is_used_and_never_shown(admin, receiver, monkeypatch, command):
    await admin.apply([webhook(receiver, url_from={"env": "HOOK_URL"})])
    monkeypatch.setenv("HOOK_URL", f"{receiver.url}/t0ken")
    assert (await command("alerts", "--test", "ops"))["delivered"]
    assert (receiver.received[0].target, len(messages(receiver, "test"))) == ("/t0ken", 1)
    receiver.script(reply(307, "t0ken", headers={"location": f"{receiver.url}/elsewhere"}))
    for url in (f"{receiver.url}/t0ken", "t0ken"):
        monkeypatch.setenv("HOOK_URL", url)
        answer = await command("alerts", "--test", "ops")
        assert not answer["delivered"]
        assert "t0ken" not in answer["fault"]
    assert len(receiver.received) == 2


async def test_a_webhook_is_held_to_its_workspace(
    admin, client_for, receiver, command, tmp_path, monkeypatch
):
    async def fault(**fields):
        await admin.apply([{"kind": "Workspace", "name": "team", **fields}])
        return (await command("--workspace", "team", "alerts", "--test", "ops"))["fault"]

    await admin.apply([{"kind": "Workspace", "name": "team"}, webhook(receiver)])
    (tmp_path / "hook.yaml").write_text(str(webhook(receiver)))
    await command("--workspace", "team", "apply", tmp_path / "hook.yaml")
    assert "may not read" in await fault()
    assert "may not connect" in await fault(secrets={"env": ["HOOK_*"]}, egress=["public"])
    monkeypatch.delenv("REACH_WORKSPACE")  # left by `--workspace`
    operator = await client_for("operator", roles=["operator"])
    for client, request in [(operator, {"test": True}), (admin, {"id": "a", "body": "{}"})]:
        with pytest.raises(ReachError, match="needs the role"):
            await client.connection.call(NotifyRequest(webhook="ops", **request), NotifyResponse)
    assert not receiver.received


async def test_slow_real_calls_raise_a_latency_alert(admin, provider, receiver, monkeypatch):
    now = time.time()
    monkeypatch.setattr("prober_svc.service.AlertService", partial(AlertService, clock=lambda: now))
    await admin.apply([card("stock", provider.url), webhook(receiver, kinds=["latency"])])

    async def minute(calls, delay):
        nonlocal now
        provider.default = reply(data={}, delay=delay)
        await asyncio.gather(*(admin.call("stock") for _ in range(calls)))
        now += 60
        return told(receiver)

    async with prober():
        for _ in range(150):
            await minute(2, 0.01)
        [alert] = await eventually(lambda: minute(10, 0.4))
        await admin.delete("stock")
        for _ in range(3):  # far fewer than the idle minutes that would end it too
            await minute(0, 0)
            await asyncio.sleep(0.3)
        await eventually(lambda: told(receiver, status="resolved"))
    assert (alert["kind"], alert["capabilities"]) == ("latency", ["stock"])


async def test_callers_are_compared_with_their_rolled_up_past(stack, admin, provider, receiver):
    await admin.apply([card("order.add", provider.url, effect="write"), webhook(receiver)])
    now, request = int(time.time()), AppendEventsRequest()
    past = [now - day * 86400 - 6 * 3600 for day in range(8)] * 15
    for at in [*past, *[now] * 101]:
        event = {"kind": "call", "env": "prod", "principal": "clerk", "capability": "order.add"}
        event |= {"time": {"seconds": at}, "outcome": "OK", "detail": "{}"}
        request.items.add(workspace="default", event=event)
    async with Connection(stack.grpc, stack.home.read("service.key")) as service:
        await service.call(request, AppendEventsResponse)
    async with prober():
        alerts = await eventually(lambda: told(receiver))
    assert {each["key"] for each in alerts} == {"burst/prod/clerk", "unusual_hour/prod/clerk"}


async def test_a_policy_alerts_on_its_first_refusal(stack, admin, client_for, provider, receiver):
    deny = {"kind": "Policy", "then": "deny"}
    await admin.apply(
        [
            card("vault", provider.url),
            card("stock", provider.url),
            deny | {"name": "loud", "capabilities": ["vault"], "alert": True},
            deny | {"name": "quiet", "capabilities": ["stock"]},
            webhook(receiver, kinds=["policy"]),
        ]
    )
    agent = await client_for("clerk", "*")
    await agent.call("stock")
    refused = await agent.call("vault")
    async with prober():
        [alert] = await eventually(lambda: told(receiver))
    assert alert["key"] == "policy/prod/loud/clerk"
    assert alert["url"] == f"{stack.http}/calls/{refused.call_id}"


async def test_a_report_counts_fallbacks_retries_and_hours(
    admin, client_for, provider, make_provider, command
):
    dead = make_provider()
    dead.stop()
    await admin.apply(
        [
            {"kind": "Workspace", "name": "default", "cost_unit": "USD"},
            card("stock", dead.url, provider.url),
            card("price", provider.url, retry={"backoff": "1ms"}),
            card("order.add", provider.url, effect="write"),
        ]
    )
    agent = await client_for("clerk", "*")
    provider.script(reply(503))
    for name in ("price", "stock", "order.add", "order.add"):
        assert (await agent.call(name, idempotency_key=name)).ok
    async with prober():
        report = await command("report", "--agent", "clerk")
        shown = await command("report", "--agent", "clerk", as_json=False)
    assert [report["totals"][each] for each in ("fallbacks", "retries", "repeats")] == [1, 1, 1]
    assert [each["name"] for each in report["fallbacks"]] == ["stock"]
    assert (len(report["hours"]), sum(report["hours"])) == (24, 4)
    assert "COST (USD)" in shown
