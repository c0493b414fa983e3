"""Policies and approvals."""

import asyncio

import pytest

from agent_reach import ReachError
from tests.support.cards import card, principal, schema


def policy(name, *capabilities, **fields):
    return {"kind": "Policy", "name": name, "capabilities": list(capabilities), **fields}


@pytest.fixture
async def agent(client_for):
    return await client_for("agent", "*")


@pytest.fixture
async def boss(client_for):
    return await client_for("boss", roles=["approver"])


async def test_a_policy_applies_live_hides_nothing_and_refuses_on_error(admin, agent, provider):
    await admin.apply([card("export", provider.url, description="Export rows")])
    assert (await agent.call("export", {"rows": 5000})).ok
    rule = "args.rows > 1000 && caller.principal == 'agent' && now.getFullYear() > 2000"
    await admin.apply([policy("rows", "export", when=rule, then="deny", message="At most 1,000.")])

    too_many, unreadable = await agent.call("export", {"rows": 1001}), await agent.call("export")

    assert (too_many.error.reason, unreadable.error.reason) == ("POLICY_DENIED",) * 2
    assert "At most 1,000." in too_many.error.message
    assert (await agent.find("export rows")).candidates[0].usable
    assert len(provider.received) == 1
    assert (await agent.call("export", {"rows": 1000})).ok
    await admin.delete("rows", kind="Policy")
    assert (await agent.call("export", {"rows": 1001})).ok
    with pytest.raises(ReachError, match="needs `recent"):
        await admin.apply([policy("bad", "*", when="recent.count > 1", then="deny")])


@pytest.mark.parametrize("effect", ["write", "read"])
async def test_the_third_call_in_five_minutes_is_stopped_even_in_a_race(
    database, stack, admin, agent, provider, effect
):
    await admin.apply(
        [
            card("refund", provider.url, effect=effect),
            policy("two", "ref*", recent={"within": "5m"}, when="recent.count >= 2", then="deny"),
        ]
    )
    results = await asyncio.gather(
        *(agent.call("refund", {"n": n}, idempotency_key=str(n)) for n in range(10))
    )
    assert sum(each.ok for each in results) == len(provider.received) == 2
    assert (await admin.call("refund")).ok
    stack.executor.database.skew = 301
    assert (await agent.call("refund")).ok


async def test_a_destructive_call_runs_once_after_another_approves(
    database, admin, agent, boss, client_for, provider
):
    await admin.apply(
        [
            card(
                "wipe",
                provider.url,
                effect="destructive",
                input_schema=schema(id="integer", password="string"),
            )
        ]
    )
    arguments = {"id": 7, "password": "hunter22"}
    assert (await agent.preflight("wipe", arguments)).needs_approval
    parked = await agent.call("wipe", arguments)
    assert (parked.outcome, parked.waiting_for) == ("PENDING", "approval")
    assert (await agent.call("wipe", arguments)).call_id == parked.call_id
    assert (
        await agent.call("wipe", arguments, idempotency_key="k")
    ).error.reason == "POSSIBLE_DUPLICATE"
    [inbox] = await boss.calls(waiting_for="approval")
    assert (inbox.principal, inbox.arguments) == ("agent", arguments)
    for outsider in (
        agent,
        await client_for("peer", "*"),
        await client_for("ops", roles=["operator"]),
    ):
        with pytest.raises(ReachError):
            await outsider.approve(parked.call_id)
    assert provider.received == []

    following = asyncio.create_task(agent.wait(parked.call_id))
    decisions = await asyncio.gather(
        boss.approve(parked.call_id), admin.approve(parked.call_id), return_exceptions=True
    )

    [approved] = [each for each in decisions if not isinstance(each, ReachError)]
    assert (approved.state, (await following).data) == ("OK", {"ok": True})
    assert "hunter22" not in str(approved.arguments)
    assert [each.json for each in provider.received] == [arguments]


async def test_deny_beats_approve_which_beats_allow(admin, agent, provider):
    await admin.apply(
        [
            card("refund", provider.url, effect="destructive"),
            policy("usual", "refund", then="allow"),
            policy("big", "refund", when="args.amount > 500", then="approve", env="prod"),
            policy("huge", "refund", when="args.amount > 5000", then="deny"),
            policy("elsewhere", "*", then="deny", env="test"),
        ]
    )
    outcomes = [
        (await agent.call("refund", {"amount": n}, env="prod")).outcome for n in (5, 500.5, 5001)
    ]
    assert (outcomes, len(provider.received)) == (["OK", "PENDING", "FAILED"], 1)


async def test_a_parked_call_passes_admission_again_and_can_be_denied_or_expire(
    database, stack, admin, agent, boss, provider
):
    wipe = card("wipe", provider.url, effect="destructive")
    await admin.apply([wipe])
    changed, denied, revoked, forgotten = [
        (await agent.call("wipe", {"n": n})).call_id for n in range(4)
    ]

    assert (
        await boss.deny(denied, note="Not today.")
    ).result.error.message == "boss denied this call. Not today."
    await admin.apply([{**wipe, "description": "Wipes everything."}])
    again = await boss.approve(changed)
    assert (again.state, again.result.waiting_for) == ("WAITING", "approval")
    assert provider.received == []
    assert (await boss.approve(changed)).state == "OK"

    await admin.apply([principal("agent", "other")])
    assert (await boss.approve(revoked)).result.error.reason == "PERMISSION_DENIED"
    stack.executor.database.skew = 86401
    with pytest.raises(ReachError, match="expired"):
        await boss.approve(forgotten)
    assert (await agent.wait(forgotten)).error.reason == "EXPIRED"
    assert [each.json for each in provider.received] == [{"n": 0}]
