"""A call's present state, in the words that every page uses for it. Free of I/O."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from agent_reach.errors import Reason
from agent_reach.results import CallRecord, Outcome, Result
from reach_core.timeline import Event, remark_on

# The kinds of event that can change a call's outcome.
OF_A_CALL = ("call", "approval", "resolution")
UNSETTLED = (Outcome.PENDING, Outcome.UNKNOWN)

_WAITING = {
    "approval": "Waits for approval",
    "capacity": "Deferred",
    "answer": "Being sent",
    "children": "Running",
    "operator": "Needs an operator",
}
_FAILED: dict[str, str] = {
    Reason.APPROVAL_DENIED: "Denied",
    Reason.CANCELLED: "Called off",
    Reason.EXPIRED: "Expired",
    Reason.NOT_APPLIED: "Not applied",
    Reason.PARTLY_APPLIED: "Partly applied",
}


class CallState(NamedTuple):
    outcome: str
    label: str
    remark: str = ""


def state_of(result: Result) -> CallState:
    reason = result.error.reason if result.error else ""
    return _state(result.outcome, reason, result.waiting_for, reason)


def state_of_record(call: CallRecord) -> CallState:
    state = state_of(call.result)
    return state._replace(remark=f"decided by {call.decided_by}") if call.decided_by else state


def state_after(events: Sequence[Event]) -> CallState:
    """From one call's events, once the ledger has forgotten it or if it never had it."""
    # An ending outranks a later event that only says that the call was pending.
    last = max(
        events, key=lambda e: (e["outcome"] not in UNSETTLED, e["outcome"] == "UNKNOWN", _time(e))
    )
    waiting_for = last["detail"].get("waiting_for", "")
    return _state(last["outcome"], last["reason"], waiting_for, remark_on(last))


def _time(event: Event) -> datetime:
    return datetime.fromisoformat(event["time"])


def _state(outcome: str, reason: str, waiting_for: str, remark: str) -> CallState:
    if outcome == Outcome.PENDING:
        label = _WAITING.get(waiting_for, "Pending")
    elif outcome == Outcome.FAILED:
        label = _FAILED.get(reason, "Failed")
    else:
        label = "OK" if outcome == Outcome.OK else outcome.capitalize()
    return CallState(str(outcome), label, remark)
