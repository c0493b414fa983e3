"""One term as the leading prober: follow the catalog, run the checks, report the verdicts."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from random import Random

from agent_reach.connection import Connection
from agent_reach.durations import roughly
from agent_reach.errors import ReachError, shorten
from agent_reach.v1.executor_pb2 import ProbeRequest, ProbeResponse
from prober_svc.changes import changes
from prober_svc.health.track import Finding, Outcome
from prober_svc.probing.reporter import Reporter
from prober_svc.probing.roster import Roster
from prober_svc.probing.schedule import Attempt, Schedule
from prober_svc.settings import ProberSettings
from reach_core.catalog.health import Verdict
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Catalog, Target

SLOW = "SLOW"
_PING_TIMEOUT = 1.0
# The executor's own timeout must come first, or a frozen provider would pass for a lost executor.
_MARGIN = 3.0


def leader(catalog: Catalog) -> str | None:
    return next((member.id for member in catalog.running("prober")), None)


class Term:
    def __init__(
        self,
        settings: ProberSettings,
        mirror: Mirror,
        connection: Connection,
        member_id: str,
        inherited: Mapping[str, Verdict],
    ) -> None:
        self._mirror = mirror
        self._connection = connection
        self._member_id = member_id
        self._schedule = Schedule(settings.recheck_interval, time.monotonic, Random())
        self._roster = Roster(settings, self._schedule, time.time, inherited)
        self._reporter = Reporter(mirror, connection, member_id, self._roster.verdicts)
        self._replanned = asyncio.Event()

    async def run(self) -> Mapping[str, Verdict]:
        """Work until this prober no longer leads, and return its last verdicts."""
        async with asyncio.TaskGroup() as tasks:
            workers = [tasks.create_task(self._probe()), tasks.create_task(self._reporter.run())]
            await self._follow()
            for worker in workers:
                worker.cancel()
        return self._roster.verdicts

    async def _follow(self) -> None:
        seen, catalog = Catalog(), self._mirror.catalog
        while leader(catalog) == self._member_id:
            changed = changes(seen, catalog)
            if changed.listings:
                self._reporter.note(self._roster.update(catalog, changed.listings))
                self._replanned.set()
            self._reporter.note(changed.verdicts)
            seen, catalog = catalog, await self._mirror.changed(catalog)

    async def _probe(self) -> None:
        async with asyncio.TaskGroup() as attempts:
            while True:
                self._replanned.clear()
                for attempt in self._schedule.take():
                    attempts.create_task(self._attempt(attempt))
                due = self._schedule.next_due()
                # uvloop rounds timers to milliseconds, and would spin on anything shorter.
                wait = None if due is None else max(due - time.monotonic(), 0.001)
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._replanned.wait()

    async def _attempt(self, attempt: Attempt) -> None:
        finding = await examine(self._connection, attempt.target, attempt.check.business)
        self._reporter.note(self._roster.finish(attempt, finding))
        self._replanned.set()


async def examine(connection: Connection, target: Target, business: bool) -> Finding:
    """Run one check through the executor."""
    request = ProbeRequest(target=target.to_proto(), business=business)
    timeout = _MARGIN + (target.endpoint.timeout if business else _PING_TIMEOUT)
    try:
        response = await connection.call(request, ProbeResponse, timeout=timeout)
    except ReachError as error:
        return Finding(Outcome.MISSED, message=f"The executor did not run it ({error.reason}).")
    if response.reason:
        return Finding(Outcome.FAILED, response.reason, shorten(response.message, 500))
    took, promised = response.duration_ms / 1000, target.card.spec.latency_sla
    if business and promised and took > promised:
        message = f"It took {roughly(took)}, and `latency_sla` is {roughly(promised)}."
        return Finding(Outcome.SLOW, SLOW, message)
    return Finding(Outcome.PASSED)
