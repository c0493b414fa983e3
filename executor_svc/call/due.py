"""What is done with a row of the ledger when its time comes, or a person has resolved it."""

from contextlib import suppress
from time import time
from typing import Any

from agent_reach.errors import ReachError
from agent_reach.results import Result
from executor_svc.call.pipeline import Pipeline
from executor_svc.call.resuming import resumed_call
from executor_svc.call.verification import CONFIRMED, was_applied
from executor_svc.ledger import rules
from executor_svc.ledger.row import CAPACITY, OF_A_RUN, CallState, Row
from executor_svc.ledger.writer import Ledger
from reach_core.access.identity import caller_of
from reach_core.catalog.mirror import Mirror


class DueCalls:
    def __init__(self, mirror: Mirror, ledger: Ledger, pipeline: Pipeline) -> None:
        self._mirror = mirror
        self._ledger = ledger
        self._pipeline = pipeline

    async def handle_due(self, row: Row) -> bool | None:
        """Whether a waiting call got through. None if that says nothing about others like it."""
        if row.is_program:
            await self._pipeline.runner.drive_program(row.id, row.workspace, row.principal)
        elif row.waiting_for in OF_A_RUN:
            with suppress(ReachError):  # there is no room for its arguments, and it is still due
                large = await self._large_arguments(row)
                await self._pipeline.runner.drive(row.id, self._pipeline.resume, large)
        elif row.state == CallState.WAITING:
            return _got_through(await self._pipeline.run(resumed_call(row)))
        else:
            await self._verify(row)
        return None

    async def outdate_reads(self, row: Row) -> None:
        """A doubtful write may have landed after the reads that followed it were cached."""
        scope = self._mirror.catalog.scope(row.workspace, row.env)
        found = scope.find(row.read_request().name)
        if found and found.card and found.card.invalidates:
            with suppress(ReachError):
                await self._pipeline.cache.invalidate(scope, found.card.invalidates)

    async def _large_arguments(self, row: Row) -> dict[str, Any] | None:
        return await self._ledger.large_arguments.as_sent(row) if row.read_request().size else None

    async def _verify(self, row: Row) -> None:
        stored, catalog = row.read_request(), self._mirror.catalog
        found = catalog.scope(row.workspace, row.env).find(stored.name)
        if not (found and found.card and stored.origin and stored.arguments is not None):
            return
        with suppress(ReachError):  # its caller is gone, or a person was quicker
            caller, run = caller_of(catalog, stored.origin, time(), parked=True), self._pipeline.run
            arguments = await self._large_arguments(row) or stored.arguments
            if await was_applied(caller, found.card, arguments, stored.trace_id, run):
                await self._ledger.on(row.id, rules.resolve, "Reach", True, CONFIRMED, "")
                await self.outdate_reads(row)


def _got_through(result: Result) -> bool | None:
    if result.waiting_for == CAPACITY:
        return None if result.note == rules.WAITS_FOR_LOCK else False
    return not (result.error and result.error.retry_after)
