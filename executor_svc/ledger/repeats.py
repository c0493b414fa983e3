"""What becomes of a write that is identical to an earlier one. Free of I/O.

Without a key, Reach cannot tell a retry from a second request, so it goes by what the caller can
know. A caller who has not had the first one's result is retrying, and gets that result. A caller
who has had it is asking again: the card's `repeats` says whether that is sent or must be confirmed.
"""

from collections.abc import Iterable
from enum import Enum, auto

from agent_reach.errors import ReachError, Reason
from agent_reach.repeat_keys import repeat_key
from agent_reach.results import Delivery, Failure, Result
from executor_svc.ledger.row import CallState, Row, stopped_to_ask

REPEAT_WINDOW = 600.0
_UNDER_WAY = (CallState.WAITING, CallState.CLAIMED)


class ClaimRuling(Enum):
    GRANTED = auto()  # send it
    PARKED = auto()
    SAME_KEY = auto()  # answer with this row, once it is no longer CLAIMED
    SAME_CALL = auto()  # the same, though no key says so
    DUPLICATE = auto()  # refuse it, because of this row
    LOCKED = auto()  # wait for this row, then claim again


ClaimOutcome = tuple[ClaimRuling, Row]


def without_key(
    alike: Iterable[Row], awaited: str, now: float, *, allowed: bool
) -> ClaimOutcome | None:
    """`awaited` is the identical call that was under way when this one came."""
    newest_first = _newest_first(alike)
    # A run may yet undo its step, so a step's result is never another call's.
    for earlier in newest_first if not allowed else ():
        if earlier.parent and earlier.state in _UNDER_WAY:
            return ClaimRuling.DUPLICATE, earlier
    newest_first = [e for e in newest_first if not (e.parent and e.state in _UNDER_WAY)]
    for earlier in newest_first:
        if earlier.id == awaited and earlier.settled and _reached_provider(earlier):
            return ClaimRuling.SAME_CALL, earlier
    for earlier in newest_first:
        if earlier.settled is None and not (allowed and _was_repeated(earlier)):
            return ClaimRuling.SAME_CALL, earlier
    recent = [each for each in newest_first if (each.settled or 0) >= now - REPEAT_WINDOW]
    applied = [each for each in recent if each.state == CallState.OK]
    if unseen := [each for each in applied if each.is_unseen]:
        return ClaimRuling.SAME_CALL, unseen[0]
    return (ClaimRuling.DUPLICATE, applied[0]) if applied and not allowed else None


def parked_read(alike: Iterable[Row], now: float) -> ClaimOutcome | None:
    """The identical read that still waits, or was decided since and whose result nobody has."""
    for earlier in _newest_first(alike):
        is_ready = earlier.decided_by and (earlier.settled or 0) >= now - REPEAT_WINDOW
        if earlier.is_unseen and earlier.result and (is_ready or earlier.settled is None):
            return ClaimRuling.SAME_CALL, earlier
    return None


def with_new_key(alike: Iterable[Row], checked: list[Row], *, allowed: bool) -> ClaimOutcome | None:
    """A new key makes a new write, unless an identical one is parked or in doubt."""
    for earlier in _newest_first(alike):
        # A claim with a result was parked before, and its caller knows it as PENDING.
        if earlier.settled or (earlier.state == CallState.CLAIMED and not earlier.result):
            continue
        if not (allowed and (earlier in checked or _was_repeated(earlier))):
            return ClaimRuling.DUPLICATE, earlier
    return None


def check_step(
    step: Row, alike: Iterable[Row], now: float, *, has_key: bool, allowed: bool
) -> None:
    """Refuses a program's write that would be refused, or not sent, as a call of its own.

    So a program that is mended and run again does not make its first writes twice. Identical writes
    within one run are meant.
    """
    others = [each for each in _newest_first(alike) if each.parent != step.parent]
    if allowed:
        others = [e for e in others if e.state == CallState.UNKNOWN and not _was_repeated(e)]
    for earlier in others:
        is_recent = earlier.state == CallState.OK and (earlier.settled or 0) >= now - REPEAT_WINDOW
        if has_key and (allowed or not with_new_key([earlier], [], allowed=False)):
            continue
        if is_recent or earlier.settled is None:
            what = "was applied in the last 10 minutes" if is_recent else "is still pending"
            if earlier.state == CallState.UNKNOWN:
                what = "may have been applied, and awaits `reach resolve`"
            again = " A program that is run with an idempotency key makes it once more."
            raise ReachError(
                Reason.POSSIBLE_DUPLICATE,
                f"The identical call {earlier.id} {what}, so this one was not sent."
                + (again if is_recent or allowed else ""),
            )


def checked_by(alike: Iterable[Row], repeated: str) -> list[Row]:
    """The UNKNOWN writes that a repeat key covers: the one that it names, and older ones."""
    doubtful = [each for each in _newest_first(alike) if each.state == CallState.UNKNOWN]
    ids = [each.id for each in doubtful]
    return doubtful[ids.index(repeated) :] if repeated in ids else []


def replay(ruling: ClaimRuling, row: Row, *, allowed: bool = False) -> Result:
    result = row.read_result()
    result.replayed = ruling is not ClaimRuling.PARKED
    if ruling is ClaimRuling.SAME_CALL:
        again = " To do it once more, call again." if result.ok and allowed else ""
        result.warnings.append(f"This repeats call {row.id}, so nothing was sent.{again}")
        if allowed and row.state == CallState.UNKNOWN and result.error:
            result.error.repeat_key = repeat_key(row.id)
            result.error.message += f" If it was not, {_how_to_repeat(row)}"
    return result


def duplicate_of(earlier: Row, *, allowed: bool) -> Failure:
    failure = Failure(Reason.POSSIBLE_DUPLICATE, f"The identical call {earlier.id} ")
    if earlier.state == CallState.OK:
        failure.message += "was applied in the last 10 minutes, so this one was not sent. "
        failure.message += f"To do it once more, {_how_to_repeat(earlier)}"
    elif earlier.state == CallState.UNKNOWN and allowed:
        failure.message += f"may have been applied. If it was not, {_how_to_repeat(earlier)}"
    elif earlier.state == CallState.UNKNOWN:
        failure.message += "may have been applied, and awaits `reach resolve`."
        return failure
    else:
        failure.message += "is still pending."
        return failure
    failure.repeat_key = repeat_key(earlier.id)
    return failure


def _how_to_repeat(earlier: Row) -> str:
    return f"call again with the idempotency key {repeat_key(earlier.id)}."


def _newest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda each: -(each.claimed or each.created))


def _was_repeated(row: Row) -> bool:
    return row.state == CallState.UNKNOWN and row.read_request().repeated


def _reached_provider(row: Row) -> bool:
    """A call that failed unsent, say for too short a deadline, must not fail its repeat too."""
    if stopped_to_ask(result := row.read_result()):  # its repeat needs a question of its own
        return False
    return (
        row.is_program
        or row.state == CallState.OK
        or any(each.delivery is not Delivery.NOT_SENT for each in result.attempts)
    )
