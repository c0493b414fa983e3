"""Verdicts, and a capability's health as they add up."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from agent_reach.v1 import health_pb2

if TYPE_CHECKING:
    from reach_core.catalog.model import Entry, Target

# For this many seconds, a real call that succeeded counts as an answered ping.
JUST_SUCCEEDED = 4.0


class State(StrEnum):
    """From best to worst."""

    HEALTHY = "HEALTHY"
    UNCHECKED = "UNCHECKED"
    DEGRADED = "DEGRADED"
    UNREACHABLE = "UNREACHABLE"

    def to_proto(self) -> health_pb2.HealthState.ValueType:
        return health_pb2.HealthState.Value(f"HEALTH_STATE_{self}")


_RANK = {state: rank for rank, state in enumerate(State)}


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    """`Verdict` of health.proto, with the fingerprint of the entrypoint that it is about."""

    state: State
    score: int = 0
    reason: str = ""
    cause: str = ""
    since: float = 0.0
    latency_ms: int = 0
    success_rate: float | None = None
    fingerprint: str = ""

    def to_proto(self) -> health_pb2.Verdict:
        message = health_pb2.Verdict(
            state=self.state.to_proto(),
            score=self.score,
            reason=self.reason,
            cause=self.cause,
            latency_ms=self.latency_ms,
            success_rate=self.success_rate,
        )
        if self.since:
            message.since.FromMilliseconds(round(self.since * 1000))
        return message

    @classmethod
    def from_proto(cls, message: health_pb2.Verdict, fingerprint: str) -> "Verdict":
        return cls(
            State(health_pb2.HealthState.Name(message.state).removeprefix("HEALTH_STATE_")),
            message.score,
            message.reason,
            message.cause,
            message.since.ToMilliseconds() / 1000,
            message.latency_ms,
            message.success_rate if message.HasField("success_rate") else None,
            fingerprint,
        )


UNCHECKED = Verdict(State.UNCHECKED, reason="No prober has checked it lately.")


class Health(NamedTuple):
    state: State
    score: int
    reason: str
    cause: str = ""
    since: float = 0.0


def verdict_on(target: "Target", verdicts: Mapping[str, Verdict]) -> Verdict:
    verdict = verdicts.get(target.key)
    if verdict is None or verdict.fingerprint != target.endpoint.fingerprint:
        return UNCHECKED
    return verdict


def health_of(entry: "Entry", verdicts: Mapping[str, Verdict]) -> Health:
    if entry.quarantined:
        return Health(State.UNREACHABLE, 0, f"Its card cannot be read: {entry.quarantined}")
    if not entry.enabled:
        return Health(State.UNCHECKED, 0, "It is disabled.")
    if entry.card and entry.card.flow:
        return Health(State.UNCHECKED, 0, "It is a workflow, and as healthy as its steps.")
    if not entry.targets:
        return Health(State.UNREACHABLE, 0, "No instance of its provider is registered.")
    judged = [(target, verdict_on(target, verdicts)) for target in entry.targets]
    _, best = min(judged, key=lambda pair: (_RANK[pair[1].state], -pair[1].score))
    first = [(target, verdict) for target, verdict in judged if not target.endpoint.position]
    worst_target, worst = max(first, key=lambda pair: _RANK[pair[1].state])
    if _RANK[best.state] < _RANK[State.DEGRADED] <= _RANK[worst.state]:
        reason = f"{worst_target.id}: {worst.reason}"
        return Health(State.DEGRADED, best.score, reason, worst.cause, worst.since)
    return Health(best.state, best.score, best.reason, best.cause, best.since)
