"""One term as the leading prober: follow the catalog, run the checks, report the verdicts."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from random import Random

from prober_svc.changes import changes
from prober_svc.context import ProberContext
from prober_svc.health.experience import Sample
from prober_svc.probing.examiner import Examiner
from prober_svc.probing.reporter import Reporter
from prober_svc.probing.roster import Roster
from prober_svc.probing.schedule import Attempt, Schedule
from prober_svc.traffic import Calls
from reach_core.catalog.health import State, Verdict
from reach_core.catalog.model import Catalog, Target


def leader(catalog: Catalog) -> str | None:
    return next((member.id for member in catalog.running("prober")), None)


class Term:
    def __init__(
        self, context: ProberContext, examiner: Examiner, inherited: Mapping[str, Verdict]
    ) -> None:
        settings = context.settings
        self._mirror = context.mirror
        self._member_id = context.member_id
        self._events = context.events
        self._examiner = examiner
        self._schedule = Schedule(settings.recheck_interval, time.monotonic, Random())
        self._roster = Roster(settings, self._schedule, time.time, inherited, self._record)
        self._reporter = Reporter(
            context.mirror, context.connection, context.member_id, self._roster.verdicts
        )
        self._replanned = asyncio.Event()

    def observe(self, news: Mapping[str, Calls]) -> None:
        now = time.monotonic()
        samples = (
            (
                key,
                calls.target.fingerprint,
                Sample(now, calls.attempts, calls.failures, calls.latencies),
            )
            for key, calls in news.items()
        )
        self._reporter.note(self._roster.observe(samples, now))
        self._replanned.set()

    def hurry(self, key: str) -> None:
        self._roster.hurry(key)
        self._replanned.set()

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
            if catalog.members is not seen.members:
                self._reporter.note(self._mirror.orphans)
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
        check = attempt.check
        finding = await self._examiner.examine(attempt.target, check.business, check.targets)
        self._reporter.note(self._roster.finish(attempt, finding))
        self._replanned.set()

    def _record(self, target: Target, before: State, verdict: Verdict) -> None:
        detail = {
            "entrypoint": target.id,
            "version": target.card.spec.version,
            "before": str(before),
            "score": verdict.score,
            "message": verdict.reason,
        }
        self._events.append(
            target.workspace,
            "health",
            detail,
            env=target.card.spec.env,
            capability=target.card.name,
            outcome=str(verdict.state),
            reason=verdict.cause,
        )
