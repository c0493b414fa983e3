"""Stores alerts and webhook progress as `alert` events, so that the next leader can resume."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import msgspec

from agent_reach.v1 import executor_pb2 as pb
from agent_reach.v1.event_pb2 import Event, EventFilter
from prober_svc.alerts.firing import RECORD_AGAIN, AlertChange, FiringAlerts
from prober_svc.context import ProberContext

_MOST_EVENTS = 200_000
_PAGE_SIZE = 1000


class Progress(msgspec.Struct):
    """How far a webhook has got."""

    webhook: str
    # `AlertChange.at` of the last change that was delivered or given up on.
    through: float = 0.0
    week: int = 0


@dataclass(slots=True)
class SavedAlerts:
    """What a new leader reads back from the event log."""

    firing_alerts: FiringAlerts = field(default_factory=FiringAlerts)
    changes: list[AlertChange] = field(default_factory=list)
    progress: dict[str, Progress] = field(default_factory=dict)


class AlertLog:
    def __init__(self, context: ProberContext, workspace: str) -> None:
        self._context = context
        self._workspace = workspace

    def record(self, change: AlertChange) -> None:
        alert = change.alert
        self._context.events.append(
            self._workspace,
            "alert",
            {"key": alert.key, **msgspec.to_builtins(change)},
            env=alert.env,
            principal=alert.principal,
            capability=alert.capabilities[0] if len(alert.capabilities) == 1 else "",
            reason=change.status.upper(),
        )

    def record_progress(self, progress: Progress) -> None:
        detail = msgspec.to_builtins(progress)
        self._context.events.append(self._workspace, "alert", detail, reason="PROGRESS")

    async def read(self, now: float) -> SavedAlerts:
        saved, changes = SavedAlerts(), dict[float, tuple[AlertChange, float]]()
        async for event in self.events("alert", now - 4 * RECORD_AGAIN):
            try:
                if event.reason == "PROGRESS":
                    progress = msgspec.json.decode(event.detail, type=Progress)
                    saved.progress.setdefault(progress.webhook, progress)
                else:
                    change = msgspec.json.decode(event.detail, type=AlertChange)
                    changes.setdefault(change.at, (change, event.time.seconds))
            except msgspec.DecodeError:  # written by a newer version
                continue
        for _, (change, recorded) in sorted(changes.items()):
            saved.firing_alerts.apply(change, recorded)
            saved.changes.append(change)
        return saved

    async def events(self, kind: str, since: float, reason: str = "") -> AsyncIterator[Event]:
        """Newest first."""
        request = pb.ListEventsRequest(
            filter=EventFilter(kind=kind, reason=reason), page_size=_PAGE_SIZE
        )
        request.filter.since.FromSeconds(int(since))
        for _ in range(_MOST_EVENTS // _PAGE_SIZE):
            page = await self._context.connection.call(
                request, pb.ListEventsResponse, workspace=self._workspace
            )
            for event in page.events:
                yield event
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
