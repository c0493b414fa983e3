"""What the runs of workflows and of programs both do to the ledger, within one of its steps."""

import math
from collections.abc import Iterable
from hashlib import sha256

from agent_reach import jsontext
from agent_reach.limits import SMALL_ARGUMENT_BYTES
from executor_svc.ledger.row import CAPACITY, CHILDREN, CallState, Row, StoredCall
from executor_svc.ledger.rules import Transaction

# If the executor that was handed a step dies first, a resumer takes it after this long.
TAKE_OVER_AFTER = 2.0
STEP_WAITS_FOR = 7 * 86400.0


def start(run_id: str, owner: str, transaction: Transaction) -> None:
    """From here on the run is never claimed again; only its steps are."""
    run = transaction.get(run_id)
    if run and run.owner == owner and run.state == CallState.CLAIMED:
        run.until, run.deadline = math.inf, 0.0
        if run.is_program:  # policies count its calls, and not the program too
            run.claimed = None
        elif run.parent:
            run.amend_request(has_steps=True)
        wake_at = transaction.now + TAKE_OVER_AFTER
        park(transaction, run, CHILDREN, "Its steps are under way.", wake_at)


def park(
    transaction: Transaction, run: Row, waiting_for: str, why: str, wake_at: float = math.inf
) -> None:
    claimed = run.claimed  # a policy counts the run from when it began
    run.park(waiting_for, why.strip(), wake_at)
    run.claimed = claimed
    transaction.put(run)


def step_request(run: Row, request: StoredCall, step: str, name: str) -> StoredCall:
    """What a step has from its run, whose own request is `request`."""
    return StoredCall(
        name,
        request.trace_id,
        "",
        None,
        f"step {step} of {run.capability}",
        origin=request.origin,
        traceparent=request.traceparent,
        arguments={},
        depth=request.depth + 1,
    )


def new_step(run: Row, step: str, asked: StoredCall, now: float) -> Row:
    return Row(
        run.id[:11] + sha256(f"{run.id}/{step}".encode()).hexdigest()[:13],
        run.workspace,
        run.env,
        run.principal,
        run.end_user,
        asked.name.partition("@")[0],
        0,
        None,
        "",
        "",
        None,
        created=now,
        until=now + (asked.defer or STEP_WAITS_FOR),
        request=jsontext.encode(asked).decode(),
        parent=run.id,
        step=step,
    )


def launch(transaction: Transaction, run: Row, step: str, asked: StoredCall, given: bytes) -> Row:
    """Adds a step that is about to be sent, with the arguments `given`."""
    if len(given) > SMALL_ARGUMENT_BYTES:
        asked.size = len(given)
    else:
        asked.given = given.decode()
    child = new_step(run, step, asked, transaction.now)
    child.park(CAPACITY, "It is about to be sent.", transaction.now + TAKE_OVER_AFTER)
    transaction.put(child)
    if asked.size:
        transaction.keep_arguments(child, given)
    return child


def awaited(steps: Iterable[Row]) -> str:
    """In words, what the open ones of a run's steps wait for."""
    waiting = [each for each in steps if each.settled is None]
    said = [
        f"Step {each.step} (call {each.id}) waits for {each.waiting_for or 'its answer'}."
        for each in waiting[:50]
    ]
    return " ".join(said)


def in_doubt(step: str, call_id: str) -> str:
    return f"Step {step} may have been applied. Resolve call {call_id}."


def needs_answer(user: str, step: str, call_id: str) -> str:
    return (
        f"{user} needs the answer of step {step}, which was lost. Supply it: "
        f"reach resolve {call_id} --applied --data JSON"
    )
