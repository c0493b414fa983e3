"""`kill -9` at each boundary of a run, and inside each step, judged by the provider's log."""

import asyncio
import os
from itertools import count

import pytest
from aiohttp import web

from agent_reach import AsyncClient, ReachError
from tests.integration.test_workflows import workflow
from tests.support.cards import card
from tests.support.waiting import eventually

# Kills its executor just after the Nth transaction that a run commits to the ledger.
TRAP = """
import os, pathlib, signal
from executor_svc.ledger.writer import Ledger

fuse, run = pathlib.Path({fuse!r}), Ledger.run

def burn():
    left = int(fuse.read_text() or 0)
    if left > 0:  # else a late step of the last run could overwrite the test's next count
        fuse.write_text(str(left - 1))
    if left == 1:
        os.kill(os.getpid(), signal.SIGKILL)

async def trapped(self, *arguments):
    result = await run(self, *arguments)
    burn()
    return result

Ledger.run = trapped
"""
WHOLE = ["reserve", "charge", "ship", "refund", "release"]


@pytest.fixture
def fuse(tmp_path):
    (file := tmp_path / "fuse").write_text("0")
    return file


@pytest.fixture
def trapped(fuse, tmp_path):
    """The environment of an executor that has the trap."""
    (tmp_path / "sitecustomize.py").write_text(TRAP.format(fuse=str(fuse)))
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}


@pytest.mark.timeout(400)
async def test_a_run_ends_compensated_or_paused_wherever_it_is_killed(
    make_stack, processes, provider, fuse, trapped
):
    """`ship` refuses, so that the run passes through every step and every compensation."""
    strike_in = set()

    def answer(request):
        if request.path[1:] in strike_in:
            processes.running["executor"].kill()
        return web.json_response({"id": "x"}, status=422 if request.path == "/ship" else 200)

    async def killed_run(key):
        """Its result and what the provider got; None if it ended with the executor alive."""
        provider.received.clear()
        try:
            await admin.call("place", {"sku": key}, idempotency_key=key)
        except ReachError:
            strike_in.clear()
            processes.kill("executor")
            await processes.start("executor", env=trapped)
        else:
            return None

        async def at_rest():
            [run] = await admin.calls(capability="place", limit=1)
            ended = run.result.outcome != "PENDING" or run.result.waiting_for == "operator"
            return run if ended else None

        run = await eventually(at_rest)
        log = [each.target[1:] for each in provider.received]
        return run if run.arguments == {"sku": key} else None, log

    async def judge(run, log):
        assert log == WHOLE[: len(log)], "a step was repeated or left out"
        if run is None:  # it died before it had a record
            assert not log
            return None
        if run.result.outcome == "FAILED":
            assert log in ([], WHOLE)
        elif run.result.outcome == "PENDING":
            [doubtful] = await admin.calls(parent=run.call_id, state="UNKNOWN")
            assert doubtful.call_id in run.result.note
        else:
            assert (run.result.outcome, log) == ("UNKNOWN", [])
        return run.result.outcome

    provider.default = answer
    stack = await make_stack("registry")
    await processes.start("executor", env=trapped)
    async with AsyncClient(stack.grpc, stack.admin_key) as admin:
        cards = [card(name, f"{provider.url}/{name}", effect="write") for name in WHOLE]
        await admin.apply([workflow(), *cards])
        for step in WHOLE:
            strike_in.add(step)
            run, log = await killed_run(f"inside-{step}")
            assert (await judge(run, log), log[-1]) == ("PENDING", step)
        outcomes = []
        for transactions in range(1, 60):
            await asyncio.to_thread(fuse.write_text, str(transactions))
            if (ended := await killed_run(f"after-{transactions}")) is None:
                break
            outcomes.append(await judge(*ended))
    assert len(outcomes) >= 2 * len(WHOLE)
    assert {"FAILED", "PENDING"} <= set(outcomes)


PROGRAM = """
ticket = await call("ticket")
await call("pay", {"n": 1, "ticket": ticket})
later = await call("ticket")
await asyncio.gather(*[call("pay", {"n": n, "ticket": ticket, "later": later}) for n in (2, 3)])
ticket
"""


@pytest.mark.timeout(400)
async def test_a_program_makes_each_write_once_wherever_it_is_killed(
    make_stack, processes, provider, fuse, trapped
):
    """Every read has a new answer, so a write that rested on a forgotten one would show."""
    tickets, strike_at, paused = count(), [0], []

    def answer(request):
        if len(provider.received) == strike_at[0]:
            processes.running["executor"].kill()
        return next(tickets)

    def paid():
        return [each.json for each in provider.received if each.method == "POST"]

    async def has_ended(key):
        """Resolves a doubtful step as an operator would, by asking the provider."""
        result = await admin.run(PROGRAM, idempotency_key=key, timeout=0.5)
        doubtful = await admin.calls(parent=result.call_id, state="UNKNOWN")
        for step in doubtful if result.waiting_for == "operator" else ():
            paused.append(key)
            await admin.resolve(step.call_id, applied=step.arguments in paid())
        return result if result.outcome != "PENDING" else None

    async def survives(key):
        """False if it ended with the executor alive."""
        provider.received.clear()
        try:
            result, was_killed = await admin.run(PROGRAM, idempotency_key=key), False
        except ReachError:
            strike_at[0] = 0
            processes.kill("executor")
            await processes.start("executor", env=trapped)
            result, was_killed = await eventually(lambda: has_ended(key)), True
        assert result.ok, (key, result)
        assert sorted(each["n"] for each in paid()) == [1, 2, 3], key
        assert {each["ticket"] for each in paid()} == {result.data}, key
        assert paid()[1]["later"] == paid()[2]["later"], key
        return was_killed

    provider.default = answer
    stack = await make_stack("registry")
    await processes.start("executor", env=trapped)
    async with AsyncClient(stack.grpc, stack.admin_key) as admin:
        await admin.apply([card("ticket", provider.url), card("pay", provider.url, effect="write")])
        for strike_at[0] in range(1, 6):
            assert await survives(f"inside-{strike_at[0]}")
        assert set(paused) == {"inside-2", "inside-4", "inside-5"}
        for transactions in range(1, 60):
            await asyncio.to_thread(fuse.write_text, str(transactions))
            if not await survives(f"after-{transactions}"):
                break
    assert transactions > 10
