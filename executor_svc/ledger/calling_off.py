"""Calling a run off, as a step of the ledger. The run ends once none of its steps is under way."""

from collections.abc import Iterable

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason
from agent_reach.results import Failure, Outcome
from executor_svc.ledger import rules
from executor_svc.ledger.row import CHILDREN, OF_A_RUN, UNDO, CallState, Row
from executor_svc.ledger.rules import Transaction


def call_off(run_id: str, by: str, note: str, transaction: Transaction) -> None:
    run = rules.found(transaction, run_id)
    if run.settled is not None:
        raise ReachError(Reason.CONFLICT, f"Run {run_id} has ended: {rules.state_in_words(run)}")
    words = f"{by} called it off. {note}".strip()
    steps = list(transaction.children(run_id))
    stop_steps(transaction, steps, words)
    _mark(transaction, run, words)
    transaction.log([rules.event(run, "approval", transaction, by=by, note=note, approved=False)])
    if run.is_program and run.waiting_for in OF_A_RUN and not steps:
        # It ends here, since it may be far back among the programs that wait for a sandbox.
        run.fingerprint = ""
        failure = Failure(Reason.CANCELLED, words + (" No write was made." if run.is_write else ""))
        rules.conclude(transaction, run, run.new_result(Outcome.FAILED, error=failure))


def stop_steps(transaction: Transaction, steps: Iterable[Row], words: str) -> None:
    """Ends those that are not sent yet, and calls off those that are runs."""
    for step in steps:
        if step.settled is not None or UNDO in step.step:
            continue
        if step.state == CallState.WAITING and step.waiting_for not in OF_A_RUN:
            failed = step.new_result(Outcome.FAILED, error=Failure(Reason.CANCELLED, words))
            rules.conclude(transaction, step, failed)
        elif (request := step.read_request()).is_run and not request.called_off:
            _mark(transaction, step, words)


def _mark(transaction: Transaction, run: Row, words: str) -> None:
    request = run.read_request()
    request.called_off = request.called_off or words
    run.request = jsontext.encode(request).decode()
    if run.waiting_for in OF_A_RUN:  # else it is about to start, and will see this then
        claimed = run.claimed
        run.park(CHILDREN, request.called_off, transaction.now)
        run.claimed, run.owner, run.deadline = claimed, "", 0.0  # a program loses its lease
    transaction.put(run)
