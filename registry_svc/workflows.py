"""What a workflow needs of the cards that it calls. Free of I/O."""

from collections.abc import Callable

from agent_reach.errors import Violation
from agent_reach.resources import Effect
from reach_core.catalog.card import Card
from reach_core.catalog.flow import MAX_NESTING

_STRENGTH = list(Effect).index

Lookup = Callable[[str], Card | None]


def workflow_faults(card: Card, find: Lookup) -> list[Violation]:
    faults = []
    for position, step in enumerate(card.spec.steps):
        calls = {"call": step.call} | (
            {"compensate/call": step.compensate.call} if step.compensate else {}
        )
        for field, name in calls.items():
            if (called := find(name)) is None:
                fault = f"there is no capability {name!r} in {card.spec.env}"
            elif _STRENGTH(called.spec.effect) > _STRENGTH(card.spec.effect):
                fault = f"{name} is {called.spec.effect}, so the workflow's effect must be that too"
            else:
                fault = _nesting_fault([card.reference], called, find)
            if fault:
                faults.append(Violation(f"/steps/{position}/{field}", fault))
    return faults


def _nesting_fault(path: list[str], card: Card, find: Lookup) -> str:
    if card.flow is None:
        return ""
    if card.reference in path:
        return f"workflows call one another: {' -> '.join([*path, card.reference])}"
    if len(path) >= MAX_NESTING:
        return f"workflows nest at most {MAX_NESTING} deep"
    inner = filter(None, map(find, card.flow.calls))
    return next(
        filter(None, (_nesting_fault([*path, card.reference], each, find) for each in inner)), ""
    )
