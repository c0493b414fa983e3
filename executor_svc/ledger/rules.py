"""The ledger's rules, as steps of a `Transaction`. They run one at a time, on all executors."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason
from agent_reach.results import Failure, Outcome, Result
from executor_svc.answers.freshness import rfc3339
from executor_svc.events.event import Event, confirmation
from executor_svc.ledger import repeats
from executor_svc.ledger.repeats import ClaimOutcome, ClaimRuling
from executor_svc.ledger.row import (
    APPROVAL,
    CAPACITY,
    CHILDREN,
    OF_A_RUN,
    OPERATOR,
    CallState,
    LockWaiter,
    Row,
)
from reach_core.access.judgement import Approval, Judgement
from reach_core.catalog.policies import Rule
from reach_core.catalog.programs import ProgramMode

MAX_WAITING = 10_000
DOUBTFUL_LOCK = 300.0
RESOURCE_IS_HELD = "Another call holds this resource."
WAITS_FOR_LOCK = "Another call holds its resource."
# A waiter that has not taken a free lock by then has lost its executor, or cannot be sent now.
TURN_LASTS = 3.0
# An approved call is due this long ago, which puts it before the deferred calls of its queue.
_HEAD_START = 7 * 86400.0
# An approved call outlasts a restart or a held lock, even if its caller did not ask to defer it.
_APPROVED_FOR = 600.0
_NEW_APPROVAL_FOR = 86400.0
# How long other resumers leave a row to the one that woke it.
_WOKEN_FOR = 30.0
_VERIFY_FOR = 3600.0
# Counting writes the row, which a caller that repeats one key in a loop must not cause each time.
_MOST_COUNTED_REPLAYS = 8
_AWAITED = {CAPACITY: "its turn to be sent", CHILDREN: "its steps", OPERATOR: "an operator"}


class Transaction(Protocol):
    """The ledger within one transaction."""

    now: float
    ahead: float  # of the wall clock; see `Clock`

    def get(self, call_id: str) -> Row | None: ...

    def with_key(self, key: str) -> Row | None: ...

    def alike(self, fingerprint: str) -> Iterable[Row]:
        """At least those that can decide the claim; see `Needs.of_claim`."""

    def holders(self, lock: str) -> Iterable[Row]: ...

    def children(self, run_id: str) -> Iterable[Row]: ...

    def count(self, like: Row, rule: Rule) -> int: ...

    def first_waiter(self, lock: str) -> LockWaiter | None: ...

    def join_queue(self, waiter: LockWaiter) -> None: ...

    def leave_queue(self, lock: str, call_id: str) -> None: ...

    def take_room(self, like: Row) -> bool:
        """Count one more waiting call of that principal, unless it has `MAX_WAITING`."""

    def put(self, row: Row) -> None: ...

    def keep_arguments(self, row: Row, text: bytes) -> None:
        """In `large_arguments`."""

    def log(self, events: Iterable[Event]) -> None: ...


@dataclass(slots=True)
class Claim:
    draft: Row
    owner: str
    seconds: float
    judgement: Judgement | None = None
    allows_repeats: bool = False
    defer: float = 0.0
    # The draft has the id of a waiting row, which is to be claimed.
    resumed: bool = False
    # The identical call that it has been waiting for.
    awaited: str = ""
    # If its key is a repeat key, the id of the call that it repeats.
    repeated: str = ""
    # Asked when the step runs, since a caller may leave while it is queued.
    hung_up: Callable[[], bool] = lambda: False
    # Set by the step if it has counted this call as a replay.
    was_counted: bool = False
    # How long its caller waits for a lock. The step sets `queued`, to when it first had to.
    waits_for_lock: float = 0.0
    queued: float = 0.0
    batch: Container[str] = ()
    # Its own person can be asked to confirm it, or has done so.
    may_confirm: bool = False
    is_confirmed: bool = False
    # The round before it, which stopped to ask a question.
    continues: str = ""
    # A read whose caller cannot follow a call by its id, and so repeats it to get the result.
    is_collected: bool = False
    # Set if it is a program's step, whose write is checked against earlier identical ones.
    of_program: ProgramMode | None = None


def claim(wanted: Claim, transaction: Transaction) -> ClaimOutcome:
    """Raises the `ReachError` that refuses the call, having changed nothing of it."""
    draft, now = wanted.draft, transaction.now
    if wanted.resumed:
        waiting = transaction.get(draft.id)
        if waiting is None or expire(transaction, waiting).waiting_for != CAPACITY:
            raise ReachError(Reason.CONFLICT, "The call is no longer waiting to be sent.")
        if wanted.of_program and draft.is_write and not waiting.fingerprint:  # its first claim
            _refuse_repeated_step(wanted, waiting, transaction)
        row = replace(waiting, request=draft.request, lock=draft.lock, is_write=draft.is_write)
        row.fingerprint = row.fingerprint or draft.fingerprint
    elif earlier := _by_others_key(wanted, transaction) or _by_content(wanted, transaction):
        _count_if_replayed(earlier, wanted, transaction)
        if earlier[1].waiting_for in OF_A_RUN:  # its first caller may have lost its executor
            mark_parked(earlier[1].id, transaction)
        if wanted.queued and draft.lock:
            transaction.leave_queue(draft.lock, draft.id)
        return earlier
    else:
        row = replace(draft, created=now, until=now + wanted.defer, owner=wanted.owner)
        row.unanswered = int(wanted.hung_up())

    approval = (
        wanted.judgement.approval(partial(transaction.count, row)) if wanted.judgement else None
    )
    if row.decided_by:
        changed = Approval(
            "The card changed after the approval, so it needs a new one.", _NEW_APPROVAL_FOR
        )
        approval = changed if row.revision != draft.revision else None
    elif approval and approval.is_confirmable and wanted.is_confirmed:
        approval, row.decided_by = None, row.principal
    elif approval and approval.is_confirmable and wanted.may_confirm:
        raise ReachError(Reason.INPUT_REQUIRED, approval.why)
    if approval and wanted.continues:  # a parked call would start again, without its answers
        raise ReachError(Reason.POLICY_DENIED, f"It needs approval by now. {approval.why}")
    since = wanted.queued or row.created
    holder = _in_the_way(row, since, transaction)

    if approval:
        _check_room(transaction, row, wanted)
        row.decided_by, row.revision, row.until = "", draft.revision, now + approval.expires
        row.park(APPROVAL, approval.why, row.until)
        row.unanswered |= wanted.is_collected
    elif holder and row.lock and row.until > now:
        _check_room(transaction, row, wanted)
        row.park(CAPACITY, WAITS_FOR_LOCK, row.until)
        transaction.join_queue(LockWaiter(row.id, row.lock, since, row.until, 1))
    elif holder and row.lock:
        if wanted.waits_for_lock > 0 and holder.state != CallState.UNKNOWN:
            until, wanted.queued = now + wanted.waits_for_lock, since
            transaction.join_queue(LockWaiter(row.id, row.lock, since, until, 0))
        return ClaimRuling.LOCKED, holder
    else:
        row.claim(wanted.owner, now, wanted.seconds)
    if wanted.continues and draft.key:
        _take_over_key(draft.key, wanted.continues, transaction)
    transaction.put(row)
    if wanted.is_confirmed and row.decided_by and not wanted.continues:
        transaction.log([event(row, "approval", transaction, **confirmation(row.principal, True))])
    if wanted.repeated:
        _note_repeat(wanted, transaction)
    return ClaimRuling.GRANTED if row.state == CallState.CLAIMED else ClaimRuling.PARKED, row


def _refuse_repeated_step(wanted: Claim, step: Row, transaction: Transaction) -> None:
    alike = [expire(transaction, each) for each in transaction.alike(wanted.draft.fingerprint)]
    has_key = wanted.of_program is ProgramMode.KEYED
    repeats.check_step(step, alike, transaction.now, has_key=has_key, allowed=wanted.allows_repeats)


def _by_others_key(wanted: Claim, transaction: Transaction) -> ClaimOutcome | None:
    earlier = by_key(wanted.draft, transaction)
    return None if earlier and earlier[1].id == wanted.continues else earlier


def _take_over_key(key: str, call_id: str, transaction: Transaction) -> None:
    if (earlier := transaction.with_key(key)) and earlier.id == call_id:
        earlier.key = None
        transaction.put(earlier)


def extend_claim(call_id: str, owner: str, seconds: float, transaction: Transaction) -> None:
    """The claim now ends in `seconds`. One that has expired stays so."""
    row = transaction.get(call_id)
    if row and row.owner == owner and row.state == CallState.CLAIMED:
        row.deadline = row.wake_at = transaction.now + seconds
        transaction.put(row)


def _in_the_way(row: Row, since: float, transaction: Transaction) -> Row | None:
    """The holder of the row's lock; or the row itself, if only an earlier waiter is in its way."""
    if not row.lock:
        return None
    for each in transaction.holders(row.lock):
        if _held_until(expire(transaction, each)) > transaction.now:
            return each
    first = transaction.first_waiter(row.lock)
    return row if first and first.id != row.id and first.since < since else None


def turn_of(first: LockWaiter, holders: Iterable[Row], now: float) -> float:
    """When the first waiter should claim. A caller is told at once of a holder that is in doubt."""
    awaited = (each for each in holders if first.is_parked or each.state == CallState.CLAIMED)
    free_at = max(map(_held_until, awaited), default=0.0)
    return free_at if free_at > now else min(first.turn_at or now, now)


def leave_queue(lock: str, call_id: str, transaction: Transaction) -> None:
    transaction.leave_queue(lock, call_id)


def by_key(draft: Row, transaction: Transaction) -> ClaimOutcome | None:
    earlier = transaction.with_key(draft.key) if draft.key else None
    if earlier is None or expire(transaction, earlier).key is None:
        return None
    if earlier.request_hash != draft.request_hash and earlier.fingerprint != draft.fingerprint:
        raise ReachError(
            Reason.IDEMPOTENCY_KEY_REUSED,
            f"That key belongs to call {earlier.id}, to {earlier.capability} with other "
            "arguments. Use a new key for a new write.",
        )
    return ClaimRuling.SAME_KEY, earlier


def _by_content(wanted: Claim, transaction: Transaction) -> ClaimOutcome | None:
    if not (wanted.draft.is_write or wanted.is_collected):
        return None
    alike = [expire(transaction, each) for each in transaction.alike(wanted.draft.fingerprint)]
    if not alike:
        return None
    if wanted.is_collected:
        return repeats.parked_read(alike, transaction.now)
    if wanted.draft.key:
        checked = repeats.checked_by(alike, wanted.repeated)
        return repeats.with_new_key(alike, checked, allowed=wanted.allows_repeats)
    awaited = wanted.awaited
    if wanted.queued and not awaited:
        # An identical call that took the lock meanwhile was under way together with this one.
        own = wanted.batch if wanted.allows_repeats else ()
        met = (e for e in alike if e.id not in own and (e.settled or 0) > wanted.queued)
        awaited = next((e.id for e in met if e.state == CallState.OK and not e.parent), "")
    return repeats.without_key(alike, awaited, transaction.now, allowed=wanted.allows_repeats)


def _count_if_replayed(outcome: ClaimOutcome, wanted: Claim, transaction: Transaction) -> None:
    ruling, row = outcome
    gets_the_ok = row.state == CallState.OK and ruling is not ClaimRuling.DUPLICATE
    is_answered = gets_the_ok or (wanted.is_collected and row.settled)
    if is_answered and row.replays < _MOST_COUNTED_REPLAYS and not wanted.hung_up():
        count_replay(row.id, 1, transaction)
        wanted.was_counted = True


def _note_repeat(wanted: Claim, transaction: Transaction) -> None:
    """Doubtful writes that a caller has checked stop no later ones. A person still sees them."""
    for row in repeats.checked_by(transaction.alike(wanted.draft.fingerprint), wanted.repeated):
        row.request = jsontext.encode(replace(row.read_request(), repeated=True)).decode()
        row.unanswered = 0
        transaction.put(row)


def mark_unanswered(call_id: str, transaction: Transaction) -> None:
    if (row := transaction.get(call_id)) and not row.unanswered:
        row.unanswered = 1
        transaction.put(row)


def mark_parked(call_id: str, transaction: Transaction) -> None:
    """A run's caller is told PENDING. The run may have ended since it last looked."""
    if (row := transaction.get(call_id)) and not (row.was_parked or row.parent):
        row.was_parked = 1
        if row.settled is not None:
            row.parked_end = transaction.now
        transaction.put(row)


def count_replay(call_id: str, change: int, transaction: Transaction) -> None:
    """`change` is -1 when the caller of a counted replay hangs up after all."""
    if row := transaction.get(call_id):
        row.replays = max(row.replays + change, 0)
        transaction.put(row)


def locked_by(holder: Row) -> ReachError:
    if holder.state == CallState.UNKNOWN:
        message = (
            f"Call {holder.id} may still be changing this resource, and awaits `reach resolve`."
        )
        return ReachError(Reason.LOCKED, message, retry_after=60.0)
    return ReachError(Reason.LOCKED, RESOURCE_IS_HELD, retry_after=1.0)


def settle(
    call_id: str, owner: str, result: Result, events: list[Event], transaction: Transaction
) -> Result:
    """Record how a claim ended, and return what its caller is to be told."""
    transaction.log(events)
    row = transaction.get(call_id)
    if row is None or row.owner != owner:
        return result
    if row.state == CallState.UNKNOWN and not result.ok:
        # The claim expired meanwhile. Others have been told UNKNOWN, so only a person frees it.
        return row.read_result()
    if row.settled is None:
        _end(transaction, row, result)
    return result


def release(call_id: str, owner: str, result: Result, transaction: Transaction) -> None:
    """Undo a claim whose caller was told that it failed, in case it was made after all."""
    row = transaction.get(call_id)
    if row and row.owner == owner and row.settled is None:
        _end(transaction, row, result)


def defer(call_id: str, owner: str, result: Result, transaction: Transaction) -> Result | None:
    """Park a claim that surely was not applied; or None if it may wait no longer."""
    row, now = transaction.get(call_id), transaction.now
    if not (row and result.error and row.owner == owner and row.state == CallState.CLAIMED):
        return None
    wake_at = now + _pause(row, now, result.error.retry_after or 0)
    # One that has a result was parked before, and has its room.
    if wake_at >= row.until or not (row.result or transaction.take_room(row)):
        return None
    # Not the error's message: the provider's words may echo a sensitive argument.
    row.park(
        CAPACITY,
        f"It cannot be sent now ({result.error.reason}), and will be tried again.",
        wake_at,
    )
    transaction.put(row)
    return row.read_result()


def refuse_waiting(
    call_id: str, result: Result, events: list[Event], transaction: Transaction
) -> None:
    """A resumed call did not pass admission."""
    row = transaction.get(call_id)
    if row and row.waiting_for == CAPACITY:
        _end(transaction, row, result)
        transaction.log(events)


def wake(call_id: str, transaction: Transaction) -> Row | None:
    """The row if it is due to be sent or verified, which is then up to the caller."""
    row, now = transaction.get(call_id), transaction.now
    if row is None or expire(transaction, row).wake_at is None or (row.wake_at or 0) > now:
        return None
    if row.is_program and row.deadline > now:  # an executor has its lease
        row.wake_at = row.deadline
        transaction.put(row)
        return None
    if row.waiting_for in OF_A_RUN:
        return row  # advancing it sets its next time
    if row.state == CallState.WAITING:
        row.wake_at = min(now + _WOKEN_FOR, row.until)
    else:
        age = now - (row.claimed or 0)
        row.wake_at = now + max(age, 2.0) if age < _VERIFY_FOR else None
    transaction.put(row)
    return row


def expire_if_due(call_id: str, transaction: Transaction) -> None:
    if row := transaction.get(call_id):
        expire(transaction, row)


def abandon(call_id: str, owner: str, transaction: Transaction) -> None:
    """Ends the claim or lease of a process that is dead or leaving, so that nobody waits for it."""
    row = transaction.get(call_id)
    if row and row.owner == owner and row.state == CallState.CLAIMED:
        row.deadline = transaction.now
        expire(transaction, row)
    elif row and row.owner == owner and row.is_running_program:
        row.owner, row.deadline, row.wake_at = "", 0.0, transaction.now
        transaction.put(row)


def decide_approval(
    call_id: str, by: str, approve: bool, note: str, transaction: Transaction
) -> Row:
    row, now = found(transaction, call_id), transaction.now
    if row.waiting_for in OF_A_RUN:
        raise ReachError(
            Reason.CONFLICT,
            f"Call {call_id} is a run; approve its step instead. {row.read_result().note}",
        )
    # A call that waits for capacity can still be denied.
    if row.state != CallState.WAITING or (approve and row.waiting_for != APPROVAL):
        raise ReachError(
            Reason.CONFLICT, f"Call {call_id} is not waiting for approval: {state_in_words(row)}"
        )
    row.decided_by = by
    if approve:
        row.until = now + max(row.read_request().defer, _APPROVED_FOR)
        row.park(CAPACITY, f"{by} approved it.", now - _HEAD_START)
        transaction.put(row)
    else:
        failure = Failure(Reason.APPROVAL_DENIED, f"{by} denied this call. {note}".strip())
        _end(transaction, row, row.new_result(Outcome.FAILED, error=failure))
    transaction.log([event(row, "approval", transaction, by=by, note=note, approved=approve)])
    return row


def resolve(
    call_id: str, by: str, applied: bool, note: str, data: str, transaction: Transaction
) -> Row:
    """`data` is the answer that was lost, as JSON text, or empty."""
    row, now = found(transaction, call_id), transaction.now - transaction.ahead
    if data and row.lost_its_answer:
        row.result = jsontext.encode(_with_answer(row.read_result(), data, by, now)).decode()
        transaction.put(row)
        transaction.log([event(row, "resolution", transaction, by=by, note=note)])
        return row
    if row.is_program and row.settled is None:  # either answer would be untrue of its writes
        message = (
            f"Call {call_id} is a program: resolve its steps, or call it off with `reach deny`."
        )
        raise ReachError(Reason.CONFLICT, f"{message} {row.read_result().note}".strip())
    stuck = row.is_failed_compensation or row.waiting_for == OPERATOR
    if row.state != CallState.UNKNOWN and not stuck:
        raise ReachError(Reason.CONFLICT, f"Call {call_id} is not in doubt: {state_in_words(row)}")
    if row.waiting_for == OPERATOR and any(map(_is_open, transaction.children(call_id))):
        raise ReachError(
            Reason.CONFLICT, f"A step of this run is still open. {row.read_result().note}"
        )
    result, row.decided_by = row.read_result(), by
    # Whatever came with the error is not the write's answer.
    result.waiting_for, result.data, result.content = "", None, []
    if applied:
        result.outcome, result.error = Outcome.OK, None
        result.warnings.append(
            f"{by} found that it was applied; its answer was lost. {note}".strip()
        )
        if data:
            _with_answer(result, data, by, now)
    else:
        result.outcome = Outcome.FAILED
        result.error = Failure(
            Reason.NOT_APPLIED, f"{by} found that it was not applied. {note}".strip()
        )
    _end(transaction, row, result)
    transaction.log([event(row, "resolution", transaction, by=by, note=note)])
    return row


def _with_answer(result: Result, data: str, by: str, now: float) -> Result:
    result.data, result.as_of = jsontext.read_own_data(data), rfc3339(now)
    result.warnings.append(f"The data is not the provider's own answer: {by} supplied it.")
    return result


def expire(transaction: Transaction, row: Row) -> Row:
    now = transaction.now
    if row.state == CallState.CLAIMED and now >= row.deadline:
        # A paused executor looks like a dead one, so this is never "safe to repeat".
        message = "The executor stopped while it was making this call."
        # A run that is still claimed has started no step.
        in_doubt = row.is_write and not row.read_request().is_run
        if in_doubt:
            message += " The write may have been applied: find out before you repeat it."
            # Unless it was parked, its caller was waiting on that executor.
            row.unanswered |= not row.result
        outcome = Outcome.UNKNOWN if in_doubt else Outcome.FAILED
        result = row.new_result(outcome, error=Failure(Reason.INTERRUPTED, message))
    elif row.state == CallState.WAITING and now >= row.until:
        message = f"It waited for {row.waiting_for} until it expired, and was never applied."
        result = row.new_result(Outcome.FAILED, error=Failure(Reason.EXPIRED, message))
    else:
        return row
    conclude(transaction, row, result)
    return row


def conclude(transaction: Transaction, row: Row, result: Result, logged: str = "") -> None:
    """End a call that no executor is making just now, and so log it here.

    Nothing is masked here, so `logged` stands in for an error that may quote a provider.
    """
    _end(transaction, row, result)
    detail = {"message": logged or result.error.message} if result.error else {}
    transaction.log([event(row, "call", transaction, **detail)])


def _end(transaction: Transaction, row: Row, result: Result) -> None:
    row.end(result, transaction.now)
    if row.state == CallState.UNKNOWN and row.read_request().arguments is not None:
        row.wake_at = transaction.now + 1  # its card may have a read that can tell
    transaction.put(row)


def _is_open(step: Row) -> bool:
    """A failed compensation is open until a person has said what became of it."""
    return step.settled is None or (step.is_failed_compensation and not _was_resolved(step))


def _was_resolved(row: Row) -> bool:
    error = row.read_result().error
    return error is not None and error.reason == Reason.NOT_APPLIED


def _held_until(row: Row) -> float:
    if row.state == CallState.UNKNOWN:  # the provider may still be working on it
        return row.deadline + DOUBTFUL_LOCK
    return row.deadline if row.state == CallState.CLAIMED else 0.0


def _pause(row: Row, now: float, at_least: float) -> float:
    """Grows with the wait, so that many waiting calls do not keep the ledger busy."""
    return max(at_least, min((now - row.created) / 4, 30.0), 0.25)


def _check_room(transaction: Transaction, row: Row, wanted: Claim) -> None:
    if not wanted.resumed and not transaction.take_room(row):
        raise ReachError(
            Reason.OVERLOADED,
            f"{row.principal!r} already has {MAX_WAITING:,} calls waiting.",
            retry_after=60.0,
        )


def found(transaction: Transaction, call_id: str) -> Row:
    if (row := transaction.get(call_id)) is None:
        raise ReachError(Reason.NOT_FOUND, f"There is no call {call_id}.")
    return expire(transaction, row)


def state_in_words(row: Row) -> str:
    """For someone whose decision came too late. It quotes no provider, which they may not read."""
    result, who = row.read_result(), row.decided_by
    reason = result.error.reason if result.error else ""
    if result.error and reason in (Reason.APPROVAL_DENIED, Reason.NOT_APPLIED, Reason.EXPIRED):
        return result.error.message
    if row.state == CallState.CLAIMED:
        now = "it is being sent"
    elif row.state == CallState.WAITING:
        now = f"it waits for {_AWAITED.get(row.waiting_for, row.waiting_for)}"
    elif row.state == CallState.UNKNOWN:
        now = "it was sent, but may or may not have been applied"
    elif reason == Reason.CANCELLED:
        now = "it was called off"
    else:
        now = "it has succeeded" if result.ok else f"it has failed ({reason})"
    return f"{who} has already decided, and {now}." if who else f"{now}."


def event(row: Row, kind: str, transaction: Transaction, **detail: object) -> Event:
    request, result = row.read_request(), row.read_result()
    detail |= {"version": request.version, "intent": request.intent, "arguments": request.shown}
    return Event(
        transaction.now - transaction.ahead,
        row.workspace,
        row.env,
        kind,
        row.id,
        request.trace_id,
        row.principal,
        row.end_user,
        row.capability,
        result.outcome.value,
        str(result.error.reason) if result.error else "",
        0.0,
        0.0,
        jsontext.encode(detail).decode(),
    )
