"""A program's run in the ledger: its lease, its new steps and its end. Each is one ledger step."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Raw

from agent_reach.errors import Reason
from agent_reach.results import Failure, Outcome, Result
from executor_svc.ledger import rules
from executor_svc.ledger.calling_off import stop_steps
from executor_svc.ledger.row import CAPACITY, CHILDREN, OF_A_RUN, OPERATOR, CallState, Row
from executor_svc.ledger.rules import Transaction
from executor_svc.runs import steps
from executor_svc.runs.programs.replay import Answer
from executor_svc.runs.programs.sandbox import Asked

LEASE = 4.0
_LISTED_WRITES = 20


class Read(NamedTuple):
    """A plain read that has been made."""

    asked: Asked
    shown: object  # its arguments, masked
    answer: Answer


class Ending(NamedTuple):
    """How an execution ended: with a result, or in need of the lost answers of these calls."""

    result: Result | None
    lost: Sequence[str] = ()


class Turn(NamedTuple):
    run: Row | None
    # Its asker has the lease, and is to execute the program.
    is_leased: bool = False
    # It waits for nothing that needs a person.
    goes_on_by_itself: bool = False


def advance(run_id: str, owner: str, ending: Ending | None, transaction: Transaction) -> Turn:
    """Ends the run, parks it, or leases it to `owner`. It loads the open steps and the writes."""
    run, now = transaction.get(run_id), transaction.now
    if run is None or run.waiting_for not in OF_A_RUN:
        return Turn(run)
    if run.owner != owner and run.deadline > now:
        return Turn(run, goes_on_by_itself=True)
    children = [rules.expire(transaction, each) for each in transaction.children(run_id)]
    children.sort(key=lambda each: int(each.step))
    ending = ending if run.owner == owner else None  # another has executed it since
    run.owner, run.deadline = "", 0.0

    if called_off := run.read_request().called_off:
        stop_steps(transaction, children, called_off)
        ending = Ending(Result(Outcome.FAILED, error=Failure(Reason.CANCELLED, called_off)))
    unended = [each for each in children if each.settled is None]
    if called_off:  # it does not wait for a person to resolve a step
        unended = [each for each in unended if each.state != CallState.UNKNOWN]

    if doubtful := [each for each in unended if each.state == CallState.UNKNOWN]:
        why = " ".join(steps.in_doubt(each.step, each.id) for each in doubtful)
        steps.park(transaction, run, OPERATOR, why)
    elif unended:
        steps.park(transaction, run, CHILDREN, f"{called_off} {steps.awaited(unended)}")
        return Turn(run, False, all(each.waiting_for in ("", CAPACITY) for each in unended))
    elif ending and ending.result:
        _conclude(transaction, run, ending.result, children)
    elif lost := [e for e in children if ending and e.id in ending.lost and e.lost_its_answer]:
        why = " ".join(steps.needs_answer("It", e.step, e.id) for e in lost[:_LISTED_WRITES])
        steps.park(transaction, run, OPERATOR, why)
    else:
        run.owner, run.deadline = owner, now + LEASE
        steps.park(transaction, run, CHILDREN, "Its steps are under way.", run.deadline)
        return Turn(run, is_leased=True)
    return Turn(run)


def record(
    run_id: str,
    owner: str,
    after: int,
    reads: Sequence[Read],
    calls: Sequence[Asked],
    transaction: Transaction,
) -> list[Row] | None:
    """Renews the lease and adds steps, numbered on from `after`. Returns the steps of `calls`,
    which are to be sent; or None, having done nothing, if the lease is lost."""
    run, now = transaction.get(run_id), transaction.now
    if run is None or run.owner != owner or run.waiting_for not in OF_A_RUN:
        return None
    request, launched = run.read_request(), []
    for number, (asked, shown, answer) in enumerate(reads, after + 1):
        stored = steps.step_request(run, request, str(number), asked.name)
        stored.shown = shown
        row = steps.new_step(run, str(number), stored, now)
        row.id, row.request_hash = answer.call_id, asked.identity  # the audit log has it by this id
        row.end(_result_of(row, answer), now)
        transaction.put(row)
    for number, asked in enumerate(calls, after + len(reads) + 1):
        stored = steps.step_request(run, request, str(number), asked.name)
        stored.of_program = request.program
        launched.append(steps.launch(transaction, run, str(number), stored, asked.arguments))
        launched[-1].request_hash = asked.identity
    run.deadline = run.wake_at = now + LEASE
    transaction.put(run)
    return launched


def _result_of(row: Row, answer: Answer) -> Result:
    if answer.error:
        return row.new_result(Outcome.FAILED, error=answer.error, returns=answer.returns)
    return row.new_result(
        Outcome.OK,
        data=Raw(answer.reply.value),
        as_of=answer.as_of,
        used_fallback=answer.used_fallback,
        warnings=answer.warnings,
        returns=answer.returns,
    )


def _conclude(transaction: Transaction, run: Row, ended: Result, children: list[Row]) -> None:
    standing = [each for each in children if each.is_write and _may_stand(each)]
    result = run.new_result(
        ended.outcome,
        data=ended.data,
        error=ended.error,
        note=ended.note,
        warnings=ended.warnings,
        as_of=ended.as_of,
        returns=ended.returns,
        used_fallback=ended.used_fallback,
    )
    if not standing:  # so it is no earlier write to an identical program
        run.fingerprint = ""
    logged = ""
    if error := result.error:
        # Not its message, which may quote any answer.
        logged = f"The program failed ({error.reason}), and {len(standing)} of its writes stand."
        if standing:
            error.reason, error.retry_after = Reason.PARTLY_APPLIED, None
            error.message += f" {_in_words(standing, run)}"
        elif run.is_write:
            error.message += " No write was made."
    rules.conclude(transaction, run, result, logged)


def _may_stand(write: Row) -> bool:
    return write.read_result().may_stand or write.read_request().keeps_writes


def _in_words(standing: list[Row], run: Row) -> str:
    def doubt(step: Row) -> str:
        if step.read_request().keeps_writes:
            return ", in the steps that it keeps"
        return "" if step.state == CallState.OK else ", which may have been applied"

    if len(standing) <= _LISTED_WRITES:
        listed = [f"{e.capability} (step {e.step}, call {e.id}{doubt(e)})" for e in standing]
        return f"These writes stand: {'; '.join(listed)}."
    counts = Counter(f"{each.capability}{doubt(each)}" for each in standing)
    listed = [f"{count} of {what}" for what, count in counts.most_common(_LISTED_WRITES)]
    return (
        f"{len(standing)} writes stand: {'; '.join(listed)}. The last is step "
        f"{standing[-1].step}, and `reach calls {run.id}` lists them."
    )
