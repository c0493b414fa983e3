"""The alerts of one workspace: from its sources, through its book, to its webhooks."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

import structlog

from agent_reach.errors import ReachError
from agent_reach.resources.webhook import AlertKind
from prober_svc.alerts import conditions
from prober_svc.alerts.book import Alert, Change, Findings, key_of
from prober_svc.alerts.journal import Journal, Past, Progress
from prober_svc.alerts.outbox import GIVE_UP_AFTER, Outbox
from prober_svc.alerts.slowness import Slowness
from prober_svc.alerts.sources import Found, Sources
from prober_svc.context import ProberContext
from prober_svc.reports.service import ReportService
from prober_svc.traffic import Calls
from reach_core.catalog.model import Catalog

log = structlog.get_logger()

_FORGET_IDLE_MINUTES = 7 * 24 * 60


class Watch:
    def __init__(
        self,
        context: ProberContext,
        reports: ReportService,
        workspace: str,
        past: Past,
        clock: Callable[[], float],
    ) -> None:
        self._context = context
        self._reports = reports
        self._workspace = workspace
        self._past = past
        self._book = past.book
        self._clock = clock
        self._journal = Journal(context, workspace)
        self._sources = Sources(context, workspace, past.book)
        self._outboxes: dict[str, tuple[Outbox, asyncio.Task[None]]] = {}
        self._seen: Catalog | None = None
        self._minute_began = clock()
        # By environment and subject. One that fires keeps the baseline that it had before.
        self._slowness: dict[tuple[str, str], Slowness] = defaultdict(Slowness)
        for change in self._book.firing(AlertKind.LATENCY):
            self._slowness[
                change.alert.env, change.alert.subject
            ].baseline_ms = change.alert.baseline

    def saw(self, calls: Calls) -> None:
        target = calls.target
        self._slowness[target.env, f"{target.capability}/{target.entrypoint}"].add(calls.latencies)

    async def run(self) -> None:
        sources = self._sources
        # In ticks, which are 5 s by default.
        every = {sources.open_calls: 2, sources.drift: 2, sources.callers: 6, sources.expiries: 12}
        async with asyncio.TaskGroup() as tasks:
            self._follow_webhooks(tasks)
            self._past.changes.clear()
            for source, ticks in every.items():
                tasks.create_task(self._poll(source, ticks))
            while True:
                self._follow_webhooks(tasks)
                self._tick(self._clock())
                await asyncio.sleep(self._context.settings.ping_interval)

    async def _poll(self, source: Callable[[float], Awaitable[Found]], ticks: int) -> None:
        while True:
            try:
                self._tell(await source(self._clock()))
            except ReachError as error:  # what is firing stays so
                log.debug("an alert source failed", workspace=self._workspace, cause=error.message)
            await asyncio.sleep(ticks * self._context.settings.ping_interval)

    def _tick(self, now: float) -> None:
        """States are read once a tick, so that those which change together are one message."""
        found = {AlertKind.WEBHOOK: self._failing_webhooks()}
        cards = self._sources.cards
        if cards.catalog is not self._seen:
            self._seen, found[AlertKind.STATE] = cards.catalog, conditions.states(cards)
        if now - self._minute_began >= 60:
            self._minute_began, found[AlertKind.LATENCY] = now, self._end_minute()
            for change in self._book.to_record_again(now):
                self._journal.record(change)
        self._tell(found)

    def _tell(self, found: Found) -> None:
        now = self._clock()
        news = [change for kind in found for change in self._book.update(kind, found[kind], now)]
        for change in news:
            self._journal.record(change)
        for outbox, _ in self._outboxes.values() if news else ():
            outbox.offer(news)

    def _end_minute(self) -> Findings:
        alerts, cards = [], self._sources.cards
        for (env, subject), each in list(self._slowness.items()):
            each.end_minute()
            # Every instance of a provider is an entrypoint of its own, and they come and go.
            gone = each.idle_minutes and not cards.has_entrypoint(env, subject)
            if gone or each.idle_minutes > _FORGET_IDLE_MINUTES:
                del self._slowness[env, subject]
            elif usual := each.baseline_ms:
                summary = f"{subject} is slow: p95 is {each.p95_ms:,.0f} ms, usually {usual:,.0f}."
                about = cards.about(env, subject.partition("/")[0])
                alerts.append(Alert(AlertKind.LATENCY, subject, summary, baseline=usual, **about))
        return Findings(alerts)

    def _failing_webhooks(self) -> Findings:
        boxes = {name: outbox for name, (outbox, _) in self._outboxes.items()}
        return Findings(
            [
                Alert(AlertKind.WEBHOOK, name, f"Webhook {name} is failing. {outbox.fault}.")
                for name, outbox in boxes.items()
                if outbox.fault
            ],
            {key_of(AlertKind.WEBHOOK, "", name) for name in boxes if not boxes[name].tried},
        )

    def _follow_webhooks(self, tasks: asyncio.TaskGroup) -> None:
        everywhere = self._context.mirror.catalog.webhooks
        webhooks = {name: each for (at, name), each in everywhere.items() if at == self._workspace}
        for name in self._outboxes.keys() - webhooks.keys():
            self._outboxes.pop(name)[1].cancel()
        for name, webhook in webhooks.items():
            if name in self._outboxes:
                self._outboxes[name][0].webhook = webhook
                continue
            known = self._past.progress.pop(name, None)
            progress = known or Progress(name)
            outbox = Outbox(
                self._context, self._reports, self._workspace, webhook, progress, self._clock
            )
            outbox.offer(self._owed(progress))
            self._outboxes[name] = outbox, tasks.create_task(outbox.run())

    def _owed(self, progress: Progress) -> list[Change]:
        """What the last leader left unsent, and what fires that the webhook was never told."""
        untold = {each.at: each for each in self._book.firing() if each.at > progress.through}
        if progress.through:
            after = max(progress.through, self._clock() - GIVE_UP_AFTER)
            untold |= {each.at: each for each in self._past.changes if each.at > after}
        return [untold[at] for at in sorted(untold)]
