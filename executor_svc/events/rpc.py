"""The executor's RPCs on the event log."""

from executor_svc.events.service import EventService
from reach_core.access.gate import Gate
from reach_core.serving.handlers import Servicer


class EventRpc(Servicer):
    def __init__(self, gate: Gate, events: EventService) -> None:
        super().__init__(gate)
        self._events = events
