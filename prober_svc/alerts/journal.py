"""Alerts and deliveries as `alert` events, from which the next leader takes over."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import msgspec

from agent_reach.v1 import executor_pb2 as pb
from agent_reach.v1.event_pb2 import Event, EventFilter
from prober_svc.alerts.book import RECORD_AGAIN, Book, Change
from prober_svc.context import ProberContext

_MOST_EVENTS = 200_000
_PAGE_SIZE = 1000


class Progress(msgspec.Struct):
    """How far a webhook has got."""

    webhook: str
    # `Change.at` of the last change that it is done with.
    through: float = 0.0
    week: int = 0


@dataclass(slots=True)
class Past:
    book: Book = field(default_factory=Book)
    changes: list[Change] = field(default_factory=list)
    progress: dict[str, Progress] = field(default_factory=dict)


class Journal:
    def __init__(self, context: ProberContext, workspace: str) -> None:
        self._context = context
        self._workspace = workspace

    def record(self, change: Change) -> None:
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

    async def read(self, now: float) -> Past:
        past, changes = Past(), dict[float, tuple[Change, float]]()
        async for event in self.events("alert", now - 4 * RECORD_AGAIN):
            try:
                if event.reason == "PROGRESS":
                    progress = msgspec.json.decode(event.detail, type=Progress)
                    past.progress.setdefault(progress.webhook, progress)
                else:
                    change = msgspec.json.decode(event.detail, type=Change)
                    changes.setdefault(change.at, (change, event.time.seconds))
            except msgspec.DecodeError:  # written by a newer version
                continue
        for _, (change, recorded) in sorted(changes.items()):
            past.book.enter(change, recorded)
            past.changes.append(change)
        return past

    async def events(self, kind: str, since: float) -> AsyncIterator[Event]:
        """Newest first."""
        request = pb.ListEventsRequest(filter=EventFilter(kind=kind), page_size=_PAGE_SIZE)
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
