"""What a run does next, from nothing but its workflow, its arguments and its steps' records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from agent_reach.content import whole_data
from agent_reach.errors import Reason
from agent_reach.results import Result
from executor_svc.ledger.row import UNDO, CallState, has_no_answer
from executor_svc.runs.steps import in_doubt, needs_answer
from reach_core.catalog.flow import Flow, Stage
from reach_core.expressions import EvaluationError, Projection

_MOST_RESTARTS = 5


class Child(NamedTuple):
    id: str
    state: str
    result: Result
    is_write: bool
    settled: float
    # It has not been sent, so it can still be cancelled.
    parked: bool


class Launch(NamedTuple):
    step: str  # `id`, `id:undo`, or either with `:2` and so on for a later try
    call: str
    arguments: Any
    timeout: float | None
    fault: str = ""  # why it cannot even be tried
    named: Sequence[str] = ()  # the constants in its `args`


@dataclass(slots=True)
class NextActions:
    launch: list[Launch] = field(default_factory=list)
    cancel: list[str] = field(default_factory=list)
    # At most one of these three is set; with none, the run waits for its steps.
    needs_person: str = ""
    succeeded: bool = False
    compensated: bool = False
    # Why it goes backward: a step failed, or else someone called it off, in these words.
    failure: tuple[str, Result] | None = None
    called_off: str = ""


class RunPlanner:
    def __init__(
        self, flow: Flow, deadline: float, arguments: dict[str, Any], children: Mapping[str, Child]
    ) -> None:
        self._flow, self._deadline, self._arguments = flow, deadline, arguments
        self._children = children
        self.steps = {name: child for name in flow.stages if (child := self._latest(name)[0])}

    def plan(self, called_off: str = "") -> NextActions:
        failed = [
            (name, child)
            for name, child in self.steps.items()
            if child.state == CallState.FAILED
            and not (self._flow.stages[name].spec.optional or self._restarts(name))
            and not (called_off and _reason(child) == Reason.CANCELLED)
        ]
        if failed:
            name, child = min(failed, key=lambda pair: pair[1].settled)
            actions = self._backward()
            actions.failure = name, child.result
            return actions
        if called_off:
            return replace(self._backward(), called_off=called_off)
        return self._doubt() or self._forward()

    def context(self, names: frozenset[str] | None = None) -> dict[str, Any]:
        """What expressions see. A step that was skipped or failed is null."""
        known = {
            name: self._ok(name) for name in self._flow.stages if names is None or name in names
        }
        return {
            "args": self._arguments,
            "steps": {
                name: result and whole_data(result.data, result.content)
                for name, result in known.items()
            },
            "sources": {
                name: result
                and {
                    "as_of": result.as_of,
                    "entrypoint": result.entrypoint,
                    "used_fallback": result.used_fallback,
                }
                for name, result in known.items()
            },
        }

    def kept(self) -> list[str]:
        """The applied writes that a failure leaves as they are."""
        return [
            name
            for name, child in self.steps.items()
            if child.state == CallState.OK and child.is_write and self._is_kept(name)
        ]

    def lost(self) -> list[str]:
        """The applied steps whose answers are not known."""
        return [name for name in self.steps if (result := self._ok(name)) and has_no_answer(result)]

    def _is_kept(self, name: str) -> bool:
        spec = self._flow.stages[name].spec
        return spec.keep and not spec.compensate

    def _forward(self) -> NextActions:
        actions, ended = NextActions(), set[str]()
        spent: dict[str, float] = {}
        for name, stage in self._flow.stages.items():
            child = self.steps.get(name)
            # Only time at providers counts, so that waiting for a person spends none.
            spent[name] = max((spent[each] for each in stage.after), default=0.0)
            if child and not self._restarts(name):
                spent[name] += sum(each.duration_ms for each in child.result.attempts) / 1000
                if child.state in (CallState.OK, CallState.FAILED):
                    ended.add(name)
            elif ended.issuperset(stage.after):
                if missing := self._missing_answer(stage.uses, f"Step {name}"):
                    return missing
                share = (self._deadline - spent[name]) / self._flow.to_go[name]
                if launch := self._launch(stage, share):
                    actions.launch.append(launch)
                else:
                    ended.add(name)
        actions.succeeded = len(ended) == len(self._flow.stages)
        return actions

    def _backward(self) -> NextActions:
        if under_way := [
            c for c in self.steps.values() if c.state in (CallState.WAITING, CallState.CLAIMED)
        ]:
            return NextActions(cancel=[child.id for child in under_way if child.parked])
        if doubt := self._doubt():
            return doubt
        applied = [pair for pair in self.steps.items() if pair[1].state == CallState.OK]
        applied.sort(key=lambda pair: -pair[1].settled)
        for position, (name, child) in enumerate(applied):
            stage = self._flow.stages[name]
            if not (stage.spec.compensate and stage.undo_args):
                if child.is_write and not stage.spec.keep:
                    standing = ", ".join(
                        each
                        for each, c in applied[position:]
                        if c.is_write and not self._is_kept(each)
                    )
                    return NextActions(
                        needs_person=f"Step {name} was applied and has no compensation. "
                        f"These writes still stand: {standing}. "
                        "Undo them by hand, then resolve the run."
                    )
                continue
            undo, next_try = self._latest(name + UNDO)
            if undo is None or _reason(undo) == Reason.NOT_APPLIED:
                if missing := self._missing_answer(stage.undo_uses, f"Undoing step {name}"):
                    return missing
                context = self.context(stage.earlier | {name})
                return NextActions(
                    [
                        _with_arguments(
                            Launch(next_try, stage.spec.compensate.call, {}, None),
                            stage.undo_args,
                            context,
                        )
                    ]
                )
            if undo.state in (CallState.FAILED, CallState.UNKNOWN):
                return NextActions(
                    needs_person=f"The compensation of step {name} is {undo.state} "
                    f"({_reason(undo)}). Resolve call {undo.id}."
                )
            if undo.state != CallState.OK:
                return NextActions()
        return NextActions(compensated=True)

    def _doubt(self) -> NextActions | None:
        for name, child in self.steps.items():
            if child.state == CallState.UNKNOWN:
                return NextActions(needs_person=in_doubt(name, child.id))
        return None

    def _missing_answer(self, used: frozenset[str], user: str) -> NextActions | None:
        """Nothing is sent with nulls in place of an answer that was lost."""
        for name in self.lost():
            if name in used:
                return NextActions(needs_person=needs_answer(user, name, self.steps[name].id))
        return None

    def _launch(self, stage: Stage, timeout: float) -> Launch | None:
        """None if the step is skipped."""
        context = self.context(stage.earlier)
        launch = Launch(self._latest(stage.spec.id)[1], stage.spec.call, {}, timeout)
        try:
            if stage.when and not stage.when.holds(context):
                return None
        except EvaluationError as error:
            return launch._replace(fault=f"Its `when` failed: {error}")
        return _with_arguments(launch, stage.args, context)

    def _latest(self, step: str) -> tuple[Child | None, str]:
        """Its last try, and the name of the next."""
        child, name, serial = None, step, 1
        while name in self._children:
            child, serial = self._children[name], serial + 1
            name = f"{step}:{serial}"
        return child, name

    def _restarts(self, name: str) -> bool:
        """A step that an executor's death cut off before it could do anything."""
        child = self.steps[name]
        cut_off = child.state == CallState.FAILED and _reason(child) == Reason.INTERRUPTED
        return cut_off and f"{name}:{_MOST_RESTARTS}" not in self._children

    def _ok(self, name: str) -> Result | None:
        child = self.steps.get(name)
        return child.result if child and child.state == CallState.OK else None


def _with_arguments(launch: Launch, select: Projection, context: dict[str, Any]) -> Launch:
    try:
        return launch._replace(arguments=select.of(context), named=select.constants)
    except EvaluationError as error:
        return launch._replace(fault=f"Its `args` failed: {error}")


def _reason(child: Child) -> str:
    return child.result.error.reason if child.result.error else ""
