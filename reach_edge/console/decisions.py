"""What a call waits for a person to decide, who may do so, and how it was settled. Free of I/O."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.results import CallRecord
from reach_core.access.rpcs import APPROVERS, OPERATORS
from reach_core.catalog.caller import Caller
from reach_core.catalog.programs import PROGRAM
from reach_edge.console.states import state_of

APPROVAL, DOUBT, STUCK = "approval", "doubt", "stuck"
# These go on by themselves, but can be called off.
DEFERRED, RUNNING = "deferred", "running"
_KINDS = {"approval": APPROVAL, "operator": STUCK, "capacity": DEFERRED, "children": RUNNING}
_UNDO = ":undo"


class Question(NamedTuple):
    """One row of an inbox. `digest` covers what the person saw, so a changed call is a new row."""

    call_id: str
    kind: str
    digest: str

    def __str__(self) -> str:
        return "-".join(self)

    @classmethod
    def parse(cls, text: str) -> "Question":
        return cls(*[*text.split("-"), "", ""][:3])

    @property
    def needs_a_person(self) -> bool:
        return self.kind not in (DEFERRED, RUNNING)


class Button(NamedTuple):
    decision: str
    label: str


class InboxRow(NamedTuple):
    call: CallRecord
    question: Question
    # The step that a stuck run waits on. Every button but "deny" is then about that step.
    step: CallRecord | None
    buttons: list[Button]


_APPROVE, _DENY = Button("approve", "Approve"), Button("deny", "Deny")
_CALL_OFF, _SUPPLY = Button("deny", "Call it off"), Button("supply", "Supply the answer")
_FINDINGS = [Button("not-applied", "It was not applied"), Button("applied", "It was applied")]
_OF_AN_UNDO = [Button("not-applied", "Try it again"), Button("applied", "It is undone")]
_BY_HAND = [
    Button("applied", "Let the writes stand"),
    Button("not-applied", "I undid them by hand"),
]


def question_of(call: CallRecord) -> Question | None:
    kind = DOUBT if call.state == "UNKNOWN" else _KINDS.get(call.result.waiting_for)
    # A new step and a call that was just approved are parked too, for an instant.
    is_passing = call.parent or call.result.note == f"{call.decided_by} approved it."
    if kind is None or (kind == DEFERRED and is_passing):
        return None
    if kind in (DEFERRED, RUNNING):
        return Question(call.call_id, kind, "")
    read = jsontext.canonical([call.expires_at, call.result.version, call.result.note])
    return Question(call.call_id, kind, sha256(read).hexdigest()[:12])


def row_of(caller: Caller, call: CallRecord, steps: Sequence[CallRecord]) -> InboxRow | None:
    """With the buttons that this caller may press. `steps` matter only for a stuck run."""
    if (question := question_of(call)) is None:
        return None
    is_own = call.principal == caller.principal
    approves, operates = bool(caller.roles & APPROVERS), bool(caller.roles & OPERATORS)
    call_off = [_CALL_OFF] if is_own or approves or operates else []
    step, buttons = None, []
    if question.kind == APPROVAL:
        buttons = [_CALL_OFF] if is_own else [_DENY, _APPROVE] * approves
    elif question.kind == DEFERRED:
        buttons = call_off * (is_own or approves)
    elif question.kind == RUNNING:
        buttons = call_off
    elif question.kind == DOUBT:
        buttons = _FINDINGS * operates
    else:
        named = [each for each in steps if each.call_id in call.result.note]
        step = next((each for each in named if _remedies(call, each)), None)
        is_by_hand = not named and call.capability != PROGRAM
        remedies = _remedies(call, step) if step else _BY_HAND * is_by_hand
        # Calling off a workflow that is already going backward would change nothing.
        is_undoing = is_by_hand or any(_UNDO in each.step for each in steps)
        buttons = call_off * (not is_undoing) + remedies * operates
    return InboxRow(call, question, step, buttons)


def _remedies(run: CallRecord, step: CallRecord) -> list[Button]:
    """None for a step that was just resolved, while its run's note still names it."""
    error = step.result.error
    if _UNDO in step.step and error and error.reason != Reason.NOT_APPLIED:
        return _OF_AN_UNDO
    if step.state == "UNKNOWN":
        return _FINDINGS
    is_asked_for = f"{step.call_id} --applied --data" in run.result.note
    return [_SUPPLY] if is_asked_for and not step.result.as_of else []


def verdict_on(asked: Question, call: CallRecord) -> str:
    """How the question was settled, in words. Empty while it is open."""
    current, who, error = question_of(call), call.decided_by, call.result.error
    if current == asked or (asked.kind == DEFERRED and call.state == "CLAIMED"):
        return ""  # a deferred call is claimed for each of its tries
    if current and current.kind == asked.kind:
        return "It has changed since this was shown, and waits again as a new entry."
    reason = error.reason if error else ""
    if reason == Reason.APPROVAL_DENIED:
        return f"{'Denied' if asked.kind == APPROVAL else 'Called off'} by {who}."
    # `decided_by` is whoever approved it, until someone resolves it.
    finding = ""
    if reason == Reason.NOT_APPLIED and who:
        finding = f"not applied by {who}"
    elif any(each.startswith(f"{who} found that") for each in call.result.warnings):
        finding = f"applied by {who}"
    if asked.kind != APPROVAL:
        moved_on = f"It has moved on: {state_of(call.result).label}."
        return f"Recorded as {finding}." if finding else moved_on
    if finding:
        return f"Approved, and since recorded as {finding}."
    if who:
        return f"Approved by {who}."
    return "It expired undecided." if reason == Reason.EXPIRED else "It was called off."
