"""Driving a run: advance it, send the steps that it starts, and advance it again."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Protocol

from agent_reach.results import Outcome, Result
from executor_svc.context import Call
from executor_svc.db.database import StoreUnavailable
from executor_svc.db.tables import calls
from executor_svc.ledger import queries, rules
from executor_svc.ledger.row import CHILDREN, Row
from executor_svc.ledger.transaction import Needs
from executor_svc.ledger.writer import Ledger
from executor_svc.runs.advance import advance, conclude
from executor_svc.runs.programs.driver import Programs
from executor_svc.runs.programs.records import Turn
from executor_svc.runs.steps import start
from executor_svc.tasks import OwnedTasks
from reach_core.catalog.card import Card

Send = Callable[[Row], Coroutine[Any, Any, None]]


class ResultGuard(Protocol):
    """What a workflow's result must pass before it is recorded."""

    def applies_to(self, run: Row, card: Card) -> bool: ...

    async def check(self, run: Row, result: Result) -> Result: ...


class Runner:
    """`send` takes a step through the pipeline."""

    def __init__(
        self, ledger: Ledger, tasks: OwnedTasks, programs: Programs, guard: ResultGuard
    ) -> None:
        self._guard = guard
        self._programs = programs
        self.driving: set[str] = set()
        self._ledger = ledger
        self._tasks = tasks

    async def begin(self, call: Call, owner: str, send: Send) -> Result:
        """The result once the run ends or must wait; PENDING if its caller cannot wait so long."""
        result = await self._start(call, owner, send)
        if result.outcome is Outcome.PENDING and not call.depth:
            try:
                await self._ledger.on(call.id, rules.mark_parked)
            except StoreUnavailable:
                self._ledger.queue_retry(call.id, rules.mark_parked)
        return result

    async def _start(self, call: Call, owner: str, send: Send) -> Result:
        pending = call.result(Outcome.PENDING)
        pending.waiting_for = CHILDREN
        try:
            await self._ledger.on(call.id, start, owner)
        except StoreUnavailable:
            self._ledger.queue_retry(call.id, start, owner)
            return pending
        if call.invocation.program:
            return await self._follow_program(call) or pending
        driving = self._tasks.start(
            self.drive(call.id, send, call.arguments if call.large else None)
        )
        done, _ = await asyncio.wait([driving], timeout=max(call.deadline - monotonic(), 0))
        return (driving.result() if done else None) or pending

    async def _follow_program(self, call: Call) -> Result | None:
        caller = call.caller
        driving = self._tasks.start(
            self.drive_program(call.id, caller.workspace, caller.principal, caller.subject_token)
        )
        done, _ = await asyncio.wait([driving], timeout=max(call.deadline - monotonic(), 0))
        if not (done and (run := driving.result().run)):
            return None
        # A direct call would wait for a lock too, and another executor may have taken over.
        with suppress(StoreUnavailable):
            while driving.result().goes_on_by_itself and run.waiting_for == CHILDREN:
                if (left := call.deadline - monotonic()) <= 0 or self._programs.is_stopping:
                    break
                await self._ledger.watches.changed(run, left)
                query = partial(queries.find, [calls.c.id == call.id], 1)
                run = (await self._ledger.database.read(query))[0]
        return run.read_result()

    async def drive_program(
        self, run_id: str, workspace: str, principal: str, subject_token: str = ""
    ) -> Turn:
        self.driving.add(run_id)
        try:
            return await self._programs.drive(run_id, workspace, principal, subject_token)
        except StoreUnavailable:
            return Turn(None)
        finally:
            self.driving.discard(run_id)

    async def drive(self, run_id: str, send: Send, large: dict[str, Any] | None) -> Result | None:
        """None if the database is down; a resumer then goes on. See `advance` for `large`."""
        self.driving.add(run_id)
        sending: set[asyncio.Future[None]] = set()
        try:
            with suppress(StoreUnavailable):
                while True:
                    needs = Needs.of_run(run_id)
                    result, steps, unchecked = await self._ledger.run(
                        needs, partial(advance, run_id, large, self._guard.applies_to)
                    )
                    if unchecked and result:
                        result = await self._guard.check(unchecked, result)
                        ending = partial(conclude, unchecked, result)
                        if not await self._ledger.run(Needs.of_id(run_id), ending):
                            continue
                    sending |= {self._tasks.start(send(step)) for step in steps}
                    if not sending:
                        return result
                    done, sending = await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED)
                    for step in done:
                        step.result()
            return None
        finally:
            self.driving.discard(run_id)
