"""Moving a workflow's run on, as one step of the ledger, so that any executors may try at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.results import Delivery, Failure, Outcome, Result
from executor_svc.answers.shaping import read_answer
from executor_svc.ledger import rules
from executor_svc.ledger.calling_off import stop_steps
from executor_svc.ledger.row import CHILDREN, OF_A_RUN, OPERATOR, UNDO, CallState, Row, StoredCall
from executor_svc.ledger.rules import Transaction
from executor_svc.runs import steps
from executor_svc.runs.planner import Child, Launch, NextActions, RunPlanner
from reach_core.catalog.card import Card, load_card
from reach_core.masking.sensitive import declared_by, handed_on
from reach_core.providers.adapter import Answer

# A compensation outlasts a short outage of its provider before it asks for a person.
_UNDO_WAITS_FOR = 3600.0


class Advanced(NamedTuple):
    result: Result | None  # so far
    to_send: Sequence[Row] = ()
    # Set if `result` is its last, and must be checked before `conclude` records it.
    unchecked: Row | None = None


def advance(
    run_id: str,
    large: dict[str, Any] | None,
    must_check: Callable[[Row, Card], bool],
    transaction: Transaction,
) -> Advanced:
    """`large` is the run's arguments, if its row has only an abridged copy."""
    run = transaction.get(run_id)
    if run is None or run.waiting_for not in OF_A_RUN:
        return Advanced(run.read_result() if run else None)
    request = run.read_request()
    request.arguments = large or request.arguments
    card = load_card(request.workflow.encode())
    assert card.flow is not None
    launched: list[Row] = []
    while True:
        children = [rules.expire(transaction, each) for each in transaction.children(run_id)]
        if request.called_off:
            stop_steps(transaction, children, request.called_off)
        planner = RunPlanner(
            card.flow, card.deadline, request.arguments or {}, {e.step: _child(e) for e in children}
        )
        actions = planner.plan(request.called_off)
        for child in children:
            if child.id in actions.cancel:
                _fail(transaction, child, Reason.CANCELLED, "Another step of its run failed.")
        for launch in actions.launch:
            declared = declared_by(card).in_call(request.arguments) | request.sensitive
            sensitive = handed_on(declared, planner.context(), launch.arguments)
            launched.append(_create(transaction, run, request, launch, sensitive))
        if not (actions.cancel or actions.launch):
            break
    if actions.succeeded or actions.compensated:
        result = _result(card, run, planner, actions, transaction.now - transaction.ahead)
        if run.parent and result.error:
            within = (each.read_request().keeps_writes for each in children)
            run.amend_request(keeps_writes=bool(planner.kept()) or any(within))
        labels = [each.result.returns for each in planner.steps.values()]
        result.returns = sorted({*map(str, card.spec.returns)}.union(*labels))
        if must_check(run, card):
            wake_at = transaction.now + steps.TAKE_OVER_AFTER
            steps.park(transaction, run, CHILDREN, "Its result is being checked.", wake_at)
            return Advanced(result, unchecked=run)
        rules.conclude(transaction, run, result, _why_failed(actions))
    elif actions.needs_person:
        steps.park(transaction, run, OPERATOR, f"{_why_failed(actions)} {actions.needs_person}")
    else:
        steps.park(transaction, run, CHILDREN, f"{_why_failed(actions)} {steps.awaited(children)}")
    return Advanced(run.read_result(), [e for e in launched if e.state == CallState.WAITING])


def conclude(checked: Row, result: Result, transaction: Transaction) -> bool:
    """False if the run has changed since, as by being called off."""
    run = transaction.get(checked.id)
    if run is None or run.settled is not None or run.request != checked.request:
        return False
    rules.conclude(transaction, run, result, result.error.reason if result.error else "")
    return True


def _child(row: Row) -> Child:
    parked = row.state == CallState.WAITING and row.waiting_for not in OF_A_RUN
    return Child(
        row.id,
        row.state,
        row.read_result(),
        bool(row.is_write),
        row.settled or 0.0,
        parked,
    )


def _create(
    transaction: Transaction,
    run: Row,
    request: StoredCall,
    launch: Launch,
    sensitive: frozenset[str],
) -> Row:
    asked = steps.step_request(run, request, launch.step, launch.call)
    asked.sensitive, asked.timeout = sensitive, launch.timeout
    asked.named = [*launch.named]
    asked.defer = _UNDO_WAITS_FOR if UNDO in launch.step else 0.0
    child = steps.launch(transaction, run, launch.step, asked, jsontext.encode(launch.arguments))
    if launch.fault:
        _fail(transaction, child, Reason.INVALID_ARGUMENTS, launch.fault)
    return child


def _fail(transaction: Transaction, child: Row, reason: str, message: str) -> None:
    rules.conclude(
        transaction, child, child.new_result(Outcome.FAILED, error=Failure(reason, message))
    )


def _why_failed(actions: NextActions) -> str:
    if actions.failure is None:
        return actions.called_off
    name, result = actions.failure
    return f"Step {name} failed ({result.error.reason if result.error else ''})."


def _result(card: Card, run: Row, planner: RunPlanner, actions: NextActions, now: float) -> Result:
    if actions.compensated:
        cause, which = Failure(Reason.CANCELLED, actions.called_off), ""
        if actions.failure:
            name, failed = actions.failure
            cause, which = failed.error or Failure(Reason.INTERNAL, ""), f"Step {name} failed: "
        but = f", except what is kept: {', '.join(kept)}" if (kept := planner.kept()) else ""
        undone = f" Every earlier step is undone{but}." if run.is_write else ""
        message = f"{which}{cause.message}{undone}"
        error = Failure(
            cause.reason,
            message,
            retry_after=cause.retry_after,
            status=cause.status,
            url=cause.url,
            fallback_message=card.spec.fallback_message,
        )
        return run.new_result(Outcome.FAILED, error=error)
    context = planner.context()
    answer = Answer(Delivery.ANSWERED, data=context if card.answers.select else context["steps"])
    if (shaped := read_answer(card.answers, answer, now)) is None:
        return run.new_result(Outcome.FAILED, error=Failure(answer.reason, answer.message))
    results = {name: child.result for name, child in planner.steps.items()}
    warnings = [f"{name}: {each}" for name, result in results.items() for each in result.warnings]
    # Not the error's message: those who oversee the run may not read the provider's words.
    warnings += [
        f"The optional step {name} failed ({r.error.reason}), as call {r.call_id}."
        for name, r in results.items()
        if r.error
    ]
    if run.parent and (planner.lost() or not shaped.as_of):
        # Part of its data is missing, so its parent run must treat its answer as lost.
        return run.new_result(Outcome.OK, warnings=[*warnings, *map(str, shaped.warnings)])
    return run.new_result(
        Outcome.OK,
        data=shaped.data,
        note=card.answers.note,
        content=shaped.content,
        as_of=min((each.as_of for each in results.values() if each.as_of), default=shaped.as_of),
        used_fallback=any(each.used_fallback for each in results.values()),
        warnings=[*warnings, *map(str, shaped.warnings)],
    )
