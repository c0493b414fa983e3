"""The executor's metrics."""

from collections import defaultdict
from time import monotonic

from prometheus_client import Metric
from sqlalchemy import Connection, func, select

from agent_reach.results import Result
from agent_reach.waiting import within
from executor_svc.admission.gate import Gate
from executor_svc.context import Call, Mode
from executor_svc.db.database import StoreUnavailable
from executor_svc.db.tables import calls
from executor_svc.delivery.breaker import Circuit
from executor_svc.delivery.target_state import TargetStates
from executor_svc.events.log import EventLog
from executor_svc.ledger.row import APPROVAL, CallState
from executor_svc.ledger.writer import Ledger
from executor_svc.observer import Observer
from reach_core.catalog.mirror import Mirror
from reach_core.telemetry.metrics import Durations, Labels, counters, gauge, gauges, histograms

MAX_CAPABILITIES = 200
_LABELS = ("workspace", "env", "capability")
# No card can have either name.
_UNKNOWN, _OTHER = ("", "", "(unknown)"), ("", "", "(other)")
_DATABASE_TIMEOUT = 2.0


class _Counts:
    __slots__ = ("attempts", "cached", "cost", "durations", "ends", "fallbacks")

    def __init__(self) -> None:
        self.ends: dict[tuple[str, str], int] = defaultdict(int)
        self.attempts: dict[tuple[str, str], int] = defaultdict(int)
        self.cached = self.fallbacks = 0
        self.cost = 0.0
        self.durations = Durations()


class CallMeter(Observer):
    def __init__(
        self, targets: TargetStates, ledger: Ledger, events: EventLog, gate: Gate, mirror: Mirror
    ) -> None:
        self._mirror = mirror
        self._gate = gate
        self._targets = targets
        self._ledger = ledger
        self._events = events
        self._counts: dict[Labels, _Counts] = {_UNKNOWN: _Counts(), _OTHER: _Counts()}

    def logged(self, call: Call, result: Result) -> None:
        """On the path of every call."""
        if call.mode is Mode.VERIFYING:
            return
        card, error = call.card, result.error
        labels = (call.caller.workspace, call.env, card.name) if card else _UNKNOWN
        each = self._counts.get(labels) or self._new_counts(labels)
        each.ends[result.outcome, error.reason if error else ""] += 1
        each.durations.add(monotonic() - call.started)
        each.cost += call.cost
        if result.used_fallback and call.attempts:
            each.fallbacks += 1
        if result.cached:
            each.cached += 1
        for attempt in call.attempts:
            each.attempts[attempt.delivery, attempt.reason] += 1

    def _new_counts(self, labels: Labels) -> _Counts:
        if len(self._counts) - 2 >= MAX_CAPABILITIES:
            return self._counts[_OTHER]
        return self._counts.setdefault(labels, _Counts())

    async def read(self) -> list[Metric]:
        return [*self._calls(), *self._backlogs(), *await self._open_calls()]

    def _calls(self) -> list[Metric]:
        used = [(labels, each) for labels, each in self._counts.items() if each.ends]
        unit_of = self._mirror.catalog.cost_unit
        return [
            counters(
                "reach_calls",
                "Calls that ended or were parked.",
                [*_LABELS, "outcome", "reason"],
                {labels + end: n for labels, each in used for end, n in each.ends.items()},
            ),
            histograms(
                "reach_call_duration_seconds",
                "Time taken by calls, with all their attempts.",
                _LABELS,
                {labels: each.durations for labels, each in used},
            ),
            counters(
                "reach_attempts",
                "Attempts to reach a provider.",
                [*_LABELS, "delivery", "reason"],
                {labels + end: n for labels, each in used for end, n in each.attempts.items()},
            ),
            counters(
                "reach_cached_calls",
                "Calls answered from the cache.",
                _LABELS,
                {labels: each.cached for labels, each in used},
            ),
            counters(
                "reach_fallback_calls",
                "Calls that a fallback answered.",
                _LABELS,
                {labels: each.fallbacks for labels, each in used},
            ),
            counters(
                "reach_cost",
                "What calls cost, in their workspace's unit.",
                [*_LABELS, "unit"],
                {(*labels, labels[0] and unit_of(labels[0])): each.cost for labels, each in used},
            ),
        ]

    def _backlogs(self) -> list[Metric]:
        now, in_flight = monotonic(), 0
        circuits: dict[str, int] = dict.fromkeys(Circuit, 0)
        for state in self._targets:
            circuits[state.breaker.circuit(now)] += 1
            in_flight += state.in_flight
        steps = self._ledger.backlog
        return [
            gauges("reach_breakers", "Breakers of entrypoints in use.", "state", circuits),
            gauge("reach_attempts_in_flight", "Requests now with providers.", in_flight),
            gauge("reach_queued_calls", "Calls that wait to start.", self._gate.queued),
            counters(
                "reach_shed_calls",
                "Calls refused with OVERLOADED before they started.",
                ["workspace"],
                {(workspace,): each.count for workspace, each in self._gate.refusals.items()},
            ),
            gauge("reach_ledger_backlog", "Ledger steps not yet committed.", steps),
            gauge("reach_audit_backlog", "Events not yet written.", self._events.backlog),
            counters(
                "reach_audit_dropped",
                "Events lost to a full backlog.",
                [],
                {(): self._events.dropped},
            ),
        ]

    async def _open_calls(self) -> list[Metric]:
        """A scrape matters most when the database is down, so it goes on without it."""
        try:
            counts = await within(_DATABASE_TIMEOUT, self._ledger.database.read(_count_open))
        except (StoreUnavailable, TimeoutError):
            counts = None
        up = gauge("reach_database_up", "1 if the database answered this scrape.", bool(counts))
        if counts is None:
            return [up]
        return [
            up,
            gauge("reach_unresolved_writes", "Writes whose outcome is UNKNOWN.", counts[0]),
            gauge("reach_waiting_approvals", "Calls that wait for an approver.", counts[1]),
        ]


def _count_open(connection: Connection) -> tuple[int, int]:
    c = calls.c
    query = select(
        func.count().filter(c.state == CallState.UNKNOWN.value),
        func.count().filter(c.state == CallState.WAITING.value, c.waiting_for == APPROVAL),
    ).where(c.settled.is_(None))
    unresolved, waiting = connection.execute(query).one()
    return unresolved, waiting
