"""The health of a capability, from the verdicts on its targets."""

from collections.abc import Mapping
from typing import NamedTuple

from reach_core.catalog.health import State, Verdict
from reach_core.catalog.model import Entry, Scope, Target

_RANK = {state: rank for rank, state in enumerate(State)}
UNCHECKED = Verdict(State.UNCHECKED, reason="No prober has checked it lately.")
_DEEPEST_WORKFLOW = 4
_OF_A_WORKFLOW = {
    State.HEALTHY: "All its steps are healthy.",
    State.UNCHECKED: "One of its steps has not been checked lately.",
    State.DEGRADED: "One of its steps is degraded, or one that it does not always need is down.",
    State.UNREACHABLE: "A step that it always needs is unreachable, disabled or gone.",
}


class Health(NamedTuple):
    state: State
    score: int
    reason: str
    cause: str = ""
    since: float = 0.0


def verdict_on(target: Target, verdicts: Mapping[str, Verdict]) -> Verdict:
    verdict = verdicts.get(target.key)
    if verdict is None or verdict.fingerprint != target.endpoint.fingerprint:
        return UNCHECKED
    return verdict


def health_of(entry: Entry, verdicts: Mapping[str, Verdict]) -> Health:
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


def health_in(
    scope: Scope, entry: Entry, verdicts: Mapping[str, Verdict], depth: int = 0
) -> Health:
    """Like `health_of`, but a workflow is as healthy as its worst step.

    The reason names no step, since whoever may call a workflow need not see what it calls.
    """
    if not (entry.enabled and entry.card and entry.card.flow) or depth > _DEEPEST_WORKFLOW:
        return health_of(entry, verdicts)
    steps = []
    for step in entry.card.spec.steps:
        called = scope.find(step.call)
        if called and called.enabled:
            health = health_in(scope, called, verdicts, depth + 1)
        else:
            health = Health(State.UNREACHABLE, 0, "")
        is_spared = health.state is State.UNREACHABLE and (step.optional or bool(step.when))
        steps.append(health._replace(state=State.DEGRADED) if is_spared else health)
    worst = max(steps, key=lambda each: (_RANK[each.state], -each.score))
    return worst._replace(reason=_OF_A_WORKFLOW[worst.state])


def probe_timeout(target: Target) -> float:
    """As long as a real call may take, so that a probe fails no provider that would serve one."""
    card, endpoint = target.card, target.endpoint
    if endpoint.stated_timeout or not card.is_read:
        return endpoint.timeout
    return max(endpoint.timeout, card.deadline)
