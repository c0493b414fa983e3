"""Workflows, judged by the provider's log."""

import asyncio
import re

import pytest
from aiohttp import web

from agent_reach import ReachError
from agent_reach.v1 import executor_pb2 as pb
from executor_svc.ledger import queries
from reach_cli.main import run
from tests.support.cards import card
from tests.support.provider import drop
from tests.support.waiting import eventually

STEPS = [
    {
        "id": "reserve",
        "call": "reserve",
        "args": "{sku: args.sku}",
        "compensate": {"call": "release", "args": "{id: steps.reserve.id}"},
    },
    {
        "id": "charge",
        "call": "charge",
        "args": "{for: steps.reserve.id}",
        "compensate": {"call": "refund"},
    },
    {"id": "ship", "call": "ship"},
]


def workflow(name="place", steps=STEPS, effect="write", **fields):
    return {
        "kind": "Workflow",
        "name": name,
        "env": "prod",
        "description": "Place an order.",
        "effect": effect,
        "steps": steps,
        **fields,
    }


@pytest.fixture
async def shop(admin, provider):
    """`faults` maps a capability to its next answers."""
    faults = {}

    def answer(request):
        if waiting := faults.get(request.path[1:]):
            fault = waiting.pop(0)
            return (
                web.json_response({"message": "No."}, status=fault)
                if isinstance(fault, int)
                else fault(request)
            )
        return {"id": f"{request.path[1:]}-1"}

    provider.default = answer
    provider.faults = faults
    provider.log = lambda: [each.target[1:].partition("?")[0] for each in provider.received]
    names = ["reserve", "release", "charge", "refund", "ship"]
    await admin.apply(
        [
            workflow(),
            card("look", provider.url + "/look"),
            *(card(n, f"{provider.url}/{n}", effect="write") for n in names),
        ]
    )
    return provider


async def steps_of(client, run_id):
    listed = await client.connection.call(pb.ListCallsRequest(parent=run_id), pb.ListCallsResponse)
    return {each.step: each for each in listed.calls}


async def test_a_run_passes_data_on_and_happens_once(database, admin, shop):
    assert (await admin.find("place an order")).match == "place"
    results = await asyncio.gather(
        *(admin.call("place", {"sku": "A"}, idempotency_key="k") for _ in range(3))
    )
    done = await admin.wait(results[0].call_id, 10)

    assert done.data == {name: {"id": f"{name}-1"} for name in ("reserve", "charge", "ship")}
    assert [each.json for each in shop.received] == [
        {"sku": "A"},
        {"for": "reserve-1"},
        {"sku": "A"},
    ]
    assert (await admin.call("place", {"sku": "A"})).error.reason == "POSSIBLE_DUPLICATE"
    assert {each.result.trace_id for each in (await steps_of(admin, done.call_id)).values()} == {
        done.trace_id
    }


async def test_a_failure_compensates_in_reverse_and_frees_the_key(admin, shop):
    shop.faults["ship"] = [422]
    failed = await admin.call("place", {"sku": "A"}, idempotency_key="k")
    assert (failed.outcome, failed.error.reason) == ("FAILED", "REJECTED")
    assert shop.log() == ["reserve", "charge", "ship", "refund", "release"]
    assert [each.json for each in shop.received[3:]] == [{"for": "reserve-1"}, {"id": "reserve-1"}]
    assert (await admin.call("place", {"sku": "A"}, idempotency_key="k")).ok


@pytest.mark.parametrize(
    ("applied", "outcome", "then"), [(True, "OK", "ship"), (False, "FAILED", "release")]
)
async def test_a_doubtful_step_pauses_the_run_for_as_long_as_it_takes(
    database, stack, admin, shop, applied, outcome, then
):
    shop.faults["charge"] = [drop]
    paused = await admin.call("place", {"sku": "A"})
    charge = (await steps_of(admin, paused.call_id))["charge"]
    assert (paused.outcome, paused.waiting_for, charge.call_id in paused.note) == (
        "PENDING",
        "operator",
        True,
    )
    with pytest.raises(ReachError, match="step"):
        await admin.resolve(paused.call_id, applied=False)
    store = stack.executor.database
    store.skew = 60 * 86400
    now = await store.now()
    await store.write(lambda connection: queries.forget_some(now, connection))

    await admin.resolve(charge.call_id, applied=applied)

    assert (await admin.wait(paused.call_id, 10)).outcome == outcome
    assert shop.log() == ["reserve", "charge", then]


async def test_a_failed_compensation_waits_for_a_person_who_can_have_it_tried_again(admin, shop):
    shop.faults |= {"ship": [422], "refund": [422, 422]}
    paused = await admin.call("place", {"sku": "A"})
    assert (paused.waiting_for, shop.log()[-1]) == ("operator", "refund")

    await admin.resolve(
        (await steps_of(admin, paused.call_id))["charge:undo"].call_id, applied=False
    )

    async def failed_again():
        second = (await steps_of(admin, paused.call_id)).get("charge:undo:2")
        return second if second and second.state == "FAILED" else None

    await admin.resolve(
        (await eventually(failed_again)).call_id, applied=True, note="Refunded by hand."
    )
    assert (await admin.wait(paused.call_id, 10)).outcome == "FAILED"
    assert shop.log()[3:] == ["refund", "refund", "release"]


async def test_a_run_is_never_failed_while_a_write_stands_that_it_cannot_undo(admin, shop):
    await admin.apply(
        [workflow("rash", [{"id": "a", "call": "charge"}, {"id": "b", "call": "ship"}])]
    )
    shop.faults["ship"] = [422]
    paused = await admin.call("rash")
    assert (paused.waiting_for, "no compensation" in paused.note) == ("operator", True)
    assert (await admin.resolve(paused.call_id, applied=False)).state == "FAILED"


async def test_branches_conditions_optional_steps_and_nesting(admin, shop):
    async def once_both_are_here(_):
        await eventually(lambda: shop.log().count("look") == 2)
        return {"n": 1}

    shop.faults |= {"look": [once_both_are_here] * 2, "refund": [422]}
    steps = [
        {"id": "a", "call": "look"},
        {"id": "b", "call": "look", "parallel": True},
        {"id": "never", "call": "release", "when": "steps.a.n + steps.b.n > 2"},
        {"id": "inner", "call": "place"},
        {"id": "extra", "call": "refund", "optional": True},
    ]
    shape = {"select": "[steps.never, steps.inner.ship.id, sources.a.entrypoint]"}
    await admin.apply([workflow("outer", steps, result=shape)])
    result = await admin.call("outer", {"sku": "A"})
    assert (result.data, "extra failed" in result.warnings[-1]) == (
        [None, "ship-1", "primary"],
        True,
    )
    assert shop.log() == ["look", "look", "reserve", "charge", "ship", "refund"]


@pytest.mark.parametrize("approve", [True, False])
async def test_a_step_waits_for_approval_under_the_workflow_that_the_run_began_with(
    admin, client_for, shop, approve
):
    steps = [STEPS[0], {"id": "wipe", "call": "wipe"}]
    await admin.apply(
        [
            card("wipe", shop.url + "/wipe", effect="destructive"),
            workflow("risky", steps, "destructive"),
        ]
    )
    narrow, agent = (
        await client_for("narrow", "risky", "reserve", "wipe"),
        await client_for("agent", "*"),
    )
    assert (await narrow.call("risky")).error.reason == "PERMISSION_DENIED"
    parked = await agent.call("risky", {"sku": "A"})
    await admin.apply([workflow("risky", [*steps, STEPS[2]], "destructive")])
    [inbox] = await admin.calls(waiting_for="approval")
    assert (inbox.parent, inbox.step, shop.log()) == (parked.call_id, "wipe", ["reserve"])

    await (admin.approve if approve else admin.deny)(inbox.call_id)

    assert (await agent.wait(parked.call_id, 10)).ok is approve
    assert shop.log() == ["reserve", "wipe" if approve else "release"]


@pytest.mark.parametrize(
    ("steps", "effect", "message"),
    [
        ([{"id": "a", "call": "nothing"}], "write", "no capability 'nothing'"),
        ([{"id": "a", "call": "charge"}], "read", "effect must be"),
        ([{"id": "a", "call": "bad"}], "write", "call one another"),
        (
            [{"id": "a", "call": "look", "after": ["b"]}, {"id": "b", "call": "look"}],
            "read",
            "wait for one another",
        ),
        (
            [{"id": "a", "call": "look", "args": "steps.b"}, {"id": "b", "call": "look"}],
            "read",
            "ends before it",
        ),
    ],
)
async def test_a_workflow_is_checked_on_apply(admin, shop, steps, effect, message):
    with pytest.raises(ReachError, match=message):
        await admin.apply([workflow("bad", steps, effect)])


async def test_a_card_that_requires_a_key_can_be_a_step(admin, shop):
    await admin.apply([card("charge", shop.url + "/charge", effect="write", require_key=True)])
    assert (await admin.call("place", {"sku": "A"})).ok
    assert shop.log() == ["reserve", "charge", "ship"]


async def test_a_failed_run_names_the_writes_that_it_keeps(admin, shop):
    steps = [{"id": "a", "call": "charge", "keep": True}, STEPS[0], STEPS[2]]
    await admin.apply([workflow("keeping", steps)])
    shop.faults["ship"] = [422]
    message = (await admin.call("keeping")).error.message
    assert message.endswith("Every earlier step is undone, except what is kept: a.")


async def test_a_person_is_told_of_every_write_that_is_theirs_to_undo(admin, shop):
    await admin.apply([workflow("rash", [STEPS[0], {"id": "b", "call": "charge"}, STEPS[2]])])
    shop.faults["ship"] = [422]
    assert "still stand: b, reserve." in (await admin.call("rash")).note


async def test_a_run_cannot_be_closed_over_a_failed_compensation(admin, shop):
    shop.faults |= {"ship": [422], "refund": [422]}
    paused = await admin.call("place", {"sku": "A"})
    undo = (await steps_of(admin, paused.call_id))["charge:undo"]
    with pytest.raises(ReachError, match=undo.call_id):
        await admin.resolve(paused.call_id, applied=False)


async def test_a_run_does_not_repeat_to_overseers_what_its_step_masks(admin, client_for, shop):
    guarded = {"effect": "write", "sensitive": ["phone"], "requires": [{"call": "look"}]}
    text = {"id": "text", "call": "text", "args": "{phone: steps.a.id}"}
    first = {"id": "a", "call": "reserve", "keep": True}
    await admin.apply(
        [
            card("text", shop.url + "/text", **guarded),
            workflow("must", [first, text]),
            workflow("may", [first, text | {"optional": True}]),
        ]
    )
    shop.faults["look"] = [lambda _: web.json_response({"message": "reserve-1?"}, status=422)] * 2
    failed, passed = await admin.call("must"), await admin.call("may")
    assert "reserve-1" in failed.error.message

    asked = pb.ListEventsRequest(filter={"id": failed.call_id, "outcome": "FAILED"})
    [event] = (await admin.connection.call(asked, pb.ListEventsResponse)).events
    assert "reserve-1" not in str(event)
    approver = await client_for("approver", roles=["approver"])
    [seen] = await approver.calls(capability="may")
    assert seen.result.warnings == passed.warnings
    assert "text failed" in passed.warnings[-1]
    assert "reserve-1" not in passed.warnings[-1]


async def test_the_trace_of_a_run_draws_its_steps(admin, shop, capsys):
    async def drawn(call_id):
        capsys.readouterr()
        assert await asyncio.to_thread(run, ["trace", call_id]) == 0
        return re.findall(r"^(\w+) 1\.0\.0 in prod", capsys.readouterr().out, re.MULTILINE)

    done = await admin.call("place", {"sku": "A"})
    await eventually(lambda: _has_events(admin, done.call_id, 2))
    assert await drawn(done.call_id) == ["place", "reserve", "charge", "ship"]
    assert await drawn((await steps_of(admin, done.call_id))["ship"].call_id) == ["ship"]


async def test_a_simulation_does_not_search_for_the_labels_of_steps(admin, shop, capsys):
    done = await admin.call("place", {"sku": "A"})
    await eventually(lambda: _has_events(admin, done.call_id, 2))
    await asyncio.to_thread(run, ["simulate", "--without", "look"])
    assert "Of 4 calls and 0 intents" in capsys.readouterr().out


async def _has_events(client, call_id, count):
    asked = pb.ListEventsRequest(filter={"id": call_id})
    return len((await client.connection.call(asked, pb.ListEventsResponse)).events) == count


async def test_what_is_sensitive_to_a_step_is_masked_in_its_run(admin, shop, command):
    steps = [{"id": "a", "call": "pay", "args": "{salary: args.amount, n: args.n}"}]
    await admin.apply(
        [card("pay", shop.url, effect="write", sensitive=["salary"]), workflow("payroll", steps)]
    )
    await admin.apply([workflow("outer", [{"id": "a", "call": "payroll"}])])
    run = await admin.call("outer", {"amount": "marker-1", "salary": "marker-2", "n": "plain"})

    assert shop.received[0].json == {"salary": "marker-1", "n": "plain"}
    shown = str([await command("calls"), await command("trace", run.call_id)])
    assert ("marker" in shown, "plain" in shown) == (False, True)


@pytest.mark.parametrize("at_once", [True, False])
async def test_a_run_waits_for_a_lost_answer_that_it_needs(admin, shop, command, at_once):
    shop.faults["reserve"] = [drop]
    pending = await admin.call("place", {"sku": "A"})
    (step,) = await admin.calls(parent=pending.call_id)
    if not at_once:
        await admin.resolve(step.call_id, applied=True)

        async def asks_for_it():
            return "--data" in (await admin.wait(pending.call_id, 0)).note

        await eventually(asks_for_it)
        assert shop.log() == ["reserve"]
    await command("resolve", step.call_id, "--applied", "--data", '{"id": "found"}')
    assert (await admin.wait(pending.call_id, 20)).ok
    assert shop.received[1].json == {"for": "found"}


async def test_a_compensation_waits_for_an_answer_that_could_not_be_read(admin, shop):
    await admin.apply([workflow(steps=[STEPS[0], STEPS[2]])])
    broken = web.Response(body=b'{"id": ', content_type="application/json")
    shop.faults |= {"reserve": [lambda request: broken], "ship": [400]}
    pending = await admin.call("place", {"sku": "A"})
    assert (pending.waiting_for, shop.log()) == ("operator", ["reserve", "ship"])
    steps = {each.step: each.call_id for each in await admin.calls(parent=pending.call_id)}
    await admin.resolve(steps["reserve"], applied=True, data={"id": "found"})
    assert (await admin.wait(pending.call_id, 20)).outcome == "FAILED"
    assert shop.received[2].json == {"id": "found"}


async def test_a_step_masks_what_is_sensitive_to_its_run(admin, shop, command):
    steps = [{"id": "only", "call": "ship", "args": "{label: args.address}"}]
    await admin.apply([workflow(steps=steps, sensitive=["address"])])
    assert (await admin.call("place", {"address": "12 Secret Lane"})).ok
    logged = await command("audit", as_json=True)
    assert "label" in str(logged)
    assert "Secret Lane" not in str(logged)


async def test_a_run_that_is_called_off_is_compensated(admin, client_for, shop):
    ask = {"kind": "Policy", "name": "ask", "capabilities": ["ship"], "then": "approve"}
    outer = [{"id": "first", "call": "pack", "compensate": {"call": "release"}}]
    outer.append({"id": "inner", "call": "place"})
    pack = card("pack", f"{shop.url}/pack", effect="write")
    await admin.apply([ask, pack, workflow("outer", outer)])
    agent = await client_for("bot", "*")
    run = await agent.call("outer", {"sku": "A"}, idempotency_key="k")
    assert (run.outcome, shop.log()) == ("PENDING", ["pack", "reserve", "charge"])

    operator = await client_for("operator", roles=["operator"])
    await operator.deny(run.call_id, note="Wrong customer.")
    result = await agent.wait(run.call_id, 20)
    assert (result.outcome, result.error.reason) == ("FAILED", "CANCELLED")
    assert result.error.message == (
        "operator called it off. Wrong customer. Every earlier step is undone."
    )
    assert shop.log()[3:] == ["refund", "release", "release"]
    assert not await admin.calls(state="WAITING")
    with pytest.raises(ReachError, match="it was called off"):
        await agent.deny(run.call_id)


async def test_a_step_that_is_under_way_when_its_run_is_called_off_is_undone_too(admin, shop):
    may_answer = []

    async def slow(request):
        await eventually(lambda: may_answer)
        return {"id": "late"}

    shop.faults["reserve"] = [slow]
    running = asyncio.create_task(admin.call("place", {"sku": "A"}))
    await eventually(shop.log)
    [run] = await admin.calls(capability="place")
    calling_off = asyncio.create_task(admin.deny(run.call_id))

    async def is_told():
        return "called it off" in (await admin.wait(run.call_id, 0)).note

    await eventually(is_told)
    may_answer.append(True)
    assert (await calling_off).result.error.reason == (await running).error.reason == "CANCELLED"
    assert (shop.log(), shop.received[1].json) == (["reserve", "release"], {"id": "late"})
