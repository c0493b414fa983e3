"""The steps of a workflow. A workflow is a card that has these in place of entrypoints."""

from graphlib import CycleError, TopologicalSorter
from typing import Annotated

from agent_reach.errors import did_you_mean
from agent_reach.resources.base import Model, matching

StepId = Annotated[
    str, matching(r"[A-Za-z_]\w{0,63}", "use letters, digits and `_`, as in a variable")
]
Reference = Annotated[
    str, matching(r"\w[\w.-]{0,127}(@\d{1,9})?", "give a capability's name, or name@major")
]


class Compensation(Model):
    call: Reference
    args: str = ""


class Step(Model):
    id: StepId
    call: Reference
    args: str = ""
    after: list[StepId] = []
    parallel: bool = False
    when: str = ""
    compensate: Compensation | None = None
    keep: bool = False
    optional: bool = False


def predecessors(steps: list[Step]) -> dict[str, list[str]]:
    """What each step waits for, in an order in which they can run. Raises ValueError."""
    waits: dict[str, list[str]] = {}
    group: list[str] = []  # the step before, and those that run beside it
    for step in steps:
        if step.id in waits:
            raise ValueError(f"two steps have the id {step.id!r}")
        beside = step.parallel and bool(group)
        waits[step.id] = step.after or (waits[group[-1]] if beside else group)
        group = [*group, step.id] if beside else [step.id]
    for name in (name for step in steps for name in step.after if name not in waits):
        raise ValueError(f"`after` names no step {name!r}.{did_you_mean(name, waits)}")
    try:
        return {name: waits[name] for name in TopologicalSorter(waits).static_order()}
    except CycleError as error:
        raise ValueError(f"steps wait for one another: {' -> '.join(error.args[1])}") from None
