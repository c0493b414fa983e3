"""Polls one workspace's alert sources, records what changed, and queues it for the webhooks."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

import structlog

from agent_reach.errors import ReachError
from agent_reach.resources.webhook import AlertKind
from prober_svc.alerts import conditions
from prober_svc.alerts.alert_log import AlertLog, Progress, SavedAlerts
from prober_svc.alerts.firing import Alert, AlertChange, Detected, key_of
from prober_svc.alerts.latency import LatencyDetector
from prober_svc.alerts.outbox import GIVE_UP_AFTER, Outbox
from prober_svc.alerts.sources import Found, Sources
from prober_svc.context import ProberContext
from prober_svc.reports.service import ReportService
from prober_svc.traffic import NewCalls
from reach_core.catalog.model import Catalog

log = structlog.get_logger()

_FORGET_IDLE_MINUTES = 7 * 24 * 60


class WorkspaceMonitor:
    def __init__(
        self,
        context: ProberContext,
        reports: ReportService,
        workspace: str,
        saved: SavedAlerts,
        clock: Callable[[], float],
    ) -> None:
        self._context = context
        self._reports = reports
        self._workspace = workspace
        self._saved = saved
        self._firing_alerts = saved.firing_alerts
        self._clock = clock
        self._alert_log = AlertLog(context, workspace)
        self._sources = Sources(context, workspace, saved.firing_alerts)
        self._outboxes: dict[str, tuple[Outbox, asyncio.Task[None]]] = {}
        self._seen: Catalog | None = None
        self._minute_began = clock()
        # By environment and subject. An alert that is already firing keeps its saved baseline.
        self._latency: dict[tuple[str, str], LatencyDetector] = defaultdict(LatencyDetector)
        for change in self._firing_alerts.firing(AlertKind.LATENCY):
            self._latency[
                change.alert.env, change.alert.subject
            ].baseline_ms = change.alert.baseline

    def observe(self, calls: NewCalls) -> None:
        target = calls.target
        self._latency[target.env, f"{target.capability}/{target.entrypoint}"].add(calls.latencies)

    async def run(self) -> None:
        sources = self._sources
        # How often each source is polled, in ticks of `ping_interval`.
        every = {sources.open_calls: 2, sources.drift: 2, sources.callers: 6, sources.expiries: 12}
        every[sources.refusals] = 2
        async with asyncio.TaskGroup() as tasks:
            self._follow_webhooks(tasks)
            self._saved.changes.clear()
            for source, ticks in every.items():
                tasks.create_task(self._poll(source, ticks))
            while True:
                self._follow_webhooks(tasks)
                self._tick(self._clock())
                await asyncio.sleep(self._context.settings.ping_interval)

    async def _poll(self, source: Callable[[float], Awaitable[Found]], ticks: int) -> None:
        while True:
            try:
                self._publish(await source(self._clock()))
            except ReachError as error:  # its alerts stay as they are
                log.debug("an alert source failed", workspace=self._workspace, cause=error.message)
            await asyncio.sleep(ticks * self._context.settings.ping_interval)

    def _tick(self, now: float) -> None:
        """States are read once a tick, so that those which change together are one message."""
        found = {AlertKind.WEBHOOK: self._failing_webhooks()}
        cards = self._sources.cards
        if cards.catalog is not self._seen:
            self._seen, found[AlertKind.STATE] = cards.catalog, conditions.states(cards)
        if AlertKind.STATE in found or now - self._minute_began >= 60:
            found[AlertKind.SOURCE] = conditions.sources(cards, now)
        if now - self._minute_began >= 60:
            self._minute_began, found[AlertKind.LATENCY] = now, self._end_minute()
            for change in self._firing_alerts.to_record_again(now):
                self._alert_log.record(change)
        self._publish(found)

    def _publish(self, found: Found) -> None:
        now = self._clock()
        changes = [
            change
            for kind in found
            for change in self._firing_alerts.update(kind, found[kind], now)
        ]
        for change in changes:
            self._alert_log.record(change)
        for outbox, _ in self._outboxes.values() if changes else ():
            outbox.offer(changes)

    def _end_minute(self) -> Detected:
        alerts, cards = [], self._sources.cards
        for (env, subject), each in list(self._latency.items()):
            each.end_minute()
            # Every instance of a provider is an entrypoint of its own, and they come and go.
            gone = each.idle_minutes and not cards.has_entrypoint(env, subject)
            if gone or each.idle_minutes > _FORGET_IDLE_MINUTES:
                del self._latency[env, subject]
            elif usual := each.baseline_ms:
                summary = f"{subject} is slow: p95 is {each.p95_ms:,.0f} ms, usually {usual:,.0f}."
                about = cards.about(env, subject.partition("/")[0])
                alerts.append(Alert(AlertKind.LATENCY, subject, summary, baseline=usual, **about))
        return Detected(alerts)

    def _failing_webhooks(self) -> Detected:
        boxes = {name: outbox for name, (outbox, _) in self._outboxes.items()}
        return Detected(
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
            known = self._saved.progress.pop(name, None)
            progress = known or Progress(name)
            outbox = Outbox(
                self._context, self._reports, self._workspace, webhook, progress, self._clock
            )
            outbox.offer(self._unsent(progress))
            self._outboxes[name] = outbox, tasks.create_task(outbox.run())

    def _unsent(self, progress: Progress) -> list[AlertChange]:
        """What the last leader left unsent, and the firing alerts that this webhook never got."""
        unsent = {
            each.at: each for each in self._firing_alerts.firing() if each.at > progress.through
        }
        if progress.through:
            after = max(progress.through, self._clock() - GIVE_UP_AFTER)
            unsent |= {each.at: each for each in self._saved.changes if each.at > after}
        return [unsent[at] for at in sorted(unsent)]
