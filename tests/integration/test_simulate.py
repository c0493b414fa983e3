"""`reach simulate` tells what a change would decide, and neither makes it nor sends anything."""

import json

import pytest

from agent_reach import ReachError
from agent_reach.v1.simulation_pb2 import SimulatedCase, SimulateRequest, SimulateResponse
from tests.support.cards import card, principal
from tests.support.waiting import eventually


def changes(report):
    return {(e["asked"], e["before"], e["after"]): e["count"] for e in report["differences"]}


async def test_recorded_calls_and_intents_are_decided_again(
    admin, client_for, provider, command, tmp_path
):
    rule = {"kind": "Policy", "capabilities": ["refund"]}
    await admin.apply(
        [
            card("refund", provider.url, effect="write", description="Refund an order."),
            card("stock", provider.url, description="Count the stock of a product."),
            rule | {"name": "huge", "when": "args.amount > 5000", "then": "deny"},
        ]
    )
    agent = await client_for("agent", "*")
    for amount in (10, 20, 30, 600, 600, 9000):
        await agent.call("refund", {"amount": amount})
    await agent.call("refund", {"amount": 700, "password": "secret"})
    await agent.call("stock", {})
    assert (await agent.find("weather forecast")).fit == "NOTHING"
    sent = len(provider.received)

    async def simulate(*documents, options=()):
        (tmp_path / "change.json").write_text(json.dumps(documents))
        return await command("simulate", tmp_path / "change.json", *options)

    report = await simulate(rule | {"name": "big", "when": "args.amount > 500", "then": "approve"})
    assert changes(report) == {("refund", "allowed", "approval"): 1}
    assert (report["calls"], report["without_arguments"]) == (7, 1)

    often = {"name": "often", "recent": {"within": "1h"}, "when": "recent.count >= 2"}
    report = await simulate(rule | often | {"then": "deny"})
    assert changes(report) == {("refund", "allowed", "POLICY_DENIED"): 2}

    report = await simulate(principal("agent", "refund"), options=["--without", "policy/huge"])
    assert changes(report) == {
        ("stock", "allowed", "PERMISSION_DENIED"): 1,
        ("refund", "POLICY_DENIED", "allowed"): 1,
    }

    async def is_recorded():
        return (await command("audit", "--kind", "missed"))["events"]

    await eventually(is_recorded)
    report = await simulate(card("weather", provider.url, description="The weather forecast."))
    assert changes(report) == {("weather forecast", "nothing", "weather"): 1}

    assert len(provider.received) == sent
    assert (await agent.call("weather")).error.reason == "NOT_FOUND"


async def test_an_operator_learns_nothing_of_another_environment(admin, client_for, provider):
    await admin.apply([card("look", provider.url), principal("agent", "*")])
    operator = await client_for("tester", roles=["operator"], envs=["test"])
    request = SimulateRequest(
        cases=[SimulatedCase(principal="agent", env=env, name="look") for env in ("prod", "")],
        deletions=[{"kind": "Principal", "name": "agent"}],
    )
    assert len((await admin.connection.call(request, SimulateResponse)).differences) == 2
    assert not (await operator.connection.call(request, SimulateResponse)).differences
    with pytest.raises(ReachError, match="no Capability 'look'"):
        await operator.connection.call(
            SimulateRequest(deletions=[{"name": "look"}]), SimulateResponse
        )
