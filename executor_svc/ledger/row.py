"""A call in the ledger, and its state machine. Free of I/O.

    WAITING(approval | capacity) <-> CLAIMED -> OK | FAILED | UNKNOWN
    WAITING -> FAILED                           UNKNOWN -> OK | FAILED

Only CLAIMED sends. A write goes back to WAITING only if it surely was not applied, and UNKNOWN
becomes FAILED only when a person says so. FAILED frees the idempotency key; nothing else does.
The exceptions are PROVIDER_ERROR and a program's PARTLY_APPLIED, whose writes may stand, and which
keep their key. So does INPUT_REQUIRED, until the next round of the same call takes the key over.
That round keeps it however it fails, since the rounds before it may have done part of the work.

A run, of a workflow or a program, goes from CLAIMED to WAITING(children | operator), and from there
to OK or FAILED. While a program waits, `owner` and `deadline` are its lease. A failed compensation
can still be resolved, since its run waits for that.
"""

import math
from enum import StrEnum
from typing import Any, NamedTuple, cast

import msgspec

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.results import Outcome, Result
from reach_core.catalog.caller import CallerIdentity
from reach_core.catalog.programs import PROGRAM, ProgramMode

APPROVAL, CAPACITY, ANSWER = "approval", "capacity", "answer"
# Only a run waits for these two.
CHILDREN, OPERATOR = "children", "operator"
UNDO = ":undo"
OF_A_RUN = (CHILDREN, OPERATOR)


class CallState(StrEnum):
    WAITING = "WAITING"
    CLAIMED = "CLAIMED"
    OK = "OK"
    FAILED = "FAILED"
    UNKNOWN = "UNKNOWN"


_NEXT = {
    CallState.WAITING: {CallState.WAITING, CallState.CLAIMED, CallState.OK, CallState.FAILED},
    CallState.CLAIMED: {CallState.WAITING, CallState.OK, CallState.FAILED, CallState.UNKNOWN},
    CallState.UNKNOWN: {CallState.UNKNOWN, CallState.OK, CallState.FAILED},
}


def has_no_answer(result: Result) -> bool:
    """Whether an applied write's answer was lost or unreadable. A real null has an `as_of`."""
    return result.data is None and not result.as_of


def stopped_to_ask(result: Result) -> bool:
    return result.error is not None and result.error.reason == Reason.INPUT_REQUIRED


class StoredCall(msgspec.Struct, omit_defaults=True):
    """What is needed to show a call, and to make it again later."""

    name: str
    trace_id: str
    version: str
    shown: Any  # the arguments, with sensitive fields masked
    intent: str = ""
    expected_version: str = ""
    defer: float = 0.0
    timeout: float | None = None
    depth: int = 0
    request_id: str = ""  # by which an MCP client may cancel it
    repeated: bool = False  # it is in doubt, and its caller has checked and repeated it
    continues: str = ""  # the round before it, which stopped to ask a question
    # Kept only for a call that may be resumed or verified, and only until it is settled.
    origin: CallerIdentity | None = None
    traceparent: str = ""
    sensitive: frozenset[str] = frozenset()  # besides what its card says
    workflow: str = ""  # the card that a run began under
    given: str = ""  # as the caller sent them, since admission will convert them again
    arguments: dict[str, Any] | None = None  # as they would be sent
    # If set, those two are in `large_arguments`, and `arguments` is abridged.
    size: int = 0
    # Of a program's run, whose code is in `arguments`; and of one of its steps.
    program: ProgramMode | None = None
    of_program: ProgramMode | None = None
    began: float = 0.0  # the time on a program's clock
    named: list[str] = []  # the texts that a workflow spells out in a step's arguments
    called_off: str = ""  # who called a run off, and why
    # Of a workflow within another run: it got as far as its steps; it failed, but kept writes.
    has_steps: bool = False
    keeps_writes: bool = False

    @property
    def is_run(self) -> bool:
        return bool(self.workflow or self.program)


class LockWaiter(NamedTuple):
    """A row of `lock_waiters`. Unless it is parked, the call has no row in `calls` yet."""

    id: str
    lock: str
    since: float
    until: float
    is_parked: int
    turn_at: float | None = None


_read_request, _read_result = jsontext.decoder(StoredCall), jsontext.decoder(Result)


class Row(msgspec.Struct, gc=False):
    """A row of `calls`, in the order of its columns. Times are on the database's clock."""

    id: str
    workspace: str
    env: str
    principal: str
    end_user: str
    capability: str
    is_write: int
    key: str | None  # the idempotency key, hashed with its scope
    request_hash: str  # of the name and arguments as they were given
    fingerprint: str  # of the capability and the arguments as they are sent
    lock: str | None  # the resource that it holds while CLAIMED
    state: str = CallState.WAITING.value
    waiting_for: str = ""
    owner: str = ""  # the claim's token, `process:serial`
    revision: str = ""  # of the card that an approval holds for
    decided_by: str = ""
    created: float = 0.0
    claimed: float | None = None
    deadline: float = 0.0  # when the claim expires, and its owner has stopped sending
    until: float = 0.0  # when waiting ends in failure
    wake_at: float | None = None  # when the resumer next looks at it
    settled: float | None = None  # when it became OK or FAILED
    request: str = ""  # a `StoredCall`
    result: str = ""  # a `Result`
    parent: str | None = None  # the run that it is a step of
    step: str = ""
    # Two facts, since news of a hang-up may come after a retry has had the result.
    unanswered: int = 0  # its own caller hung up
    replays: int = 0  # how many later calls received its OK
    was_parked: int = 0  # a caller has been told PENDING
    # When such a call last ended. It is unique in its workspace, and grows with each commit.
    parked_end: float | None = None

    @property
    def is_unseen(self) -> bool:
        """No caller has its result, so an identical call is a retry."""
        return bool(self.unanswered) and not self.replays

    @property
    def is_program(self) -> bool:
        return self.capability == PROGRAM

    @property
    def is_running_program(self) -> bool:
        """One that waits for a step or a person has no time to be looked at again."""
        return self.is_program and self.waiting_for == CHILDREN and self.wake_at != math.inf

    @property
    def is_failed_compensation(self) -> bool:
        return self.state == CallState.FAILED and UNDO in self.step

    @property
    def lost_its_answer(self) -> bool:
        return self.state == CallState.OK and has_no_answer(self.read_result())

    def amend_request(self, **fields: Any) -> None:
        amended = msgspec.structs.replace(self.read_request(), **fields)
        self.request = jsontext.encode(amended).decode()

    def read_request(self) -> StoredCall:
        return cast(StoredCall, _read_request(self.request))

    def read_result(self) -> Result:
        if self.state == CallState.CLAIMED:
            return self.new_result(Outcome.PENDING, waiting_for=ANSWER)
        return cast(Result, _read_result(self.result))

    def new_result(self, outcome: Outcome, **fields: Any) -> Result:
        request = self.read_request()
        return Result(
            outcome,
            call_id=self.id,
            trace_id=request.trace_id,
            env=self.env,
            version=request.version,
            **fields,
        )

    def claim(self, owner: str, now: float, seconds: float) -> None:
        self._move(CallState.CLAIMED)
        self.owner, self.claimed = owner, now
        self.deadline = self.wake_at = now + seconds

    def park(self, waiting_for: str, why: str, wake_at: float) -> None:
        self._move(CallState.WAITING)
        self.waiting_for, self.claimed, self.wake_at = waiting_for, None, min(wake_at, self.until)
        # Every run waits for its steps, mostly while its caller does; see `rules.mark_parked`.
        self.was_parked |= not (self.parent or waiting_for in OF_A_RUN)
        result = self.new_result(Outcome.PENDING, waiting_for=waiting_for, note=why)
        self.result = jsontext.encode(result).decode()

    def end(self, result: Result, now: float) -> None:
        self._move(CallState(result.outcome))
        self.result, self.wake_at = jsontext.encode(result).decode(), None
        if self.was_parked:
            self.parked_end = now
        if self.state == CallState.UNKNOWN:
            return
        self.settled = now
        request = self.read_request()
        if not result.may_stand:
            self.claimed = None
            self.key = self.key if stopped_to_ask(result) or request.continues else None
        if request.arguments is not None:
            request.origin, request.given, request.arguments = None, "", None
            request.workflow, request.size = "", 0
            self.request = jsontext.encode(request).decode()

    def _move(self, state: CallState) -> None:
        if state not in _NEXT.get(CallState(self.state), ()) and not self.is_failed_compensation:
            raise ValueError(f"a call cannot go from {self.state} to {state}")
        self.state, self.waiting_for = state.value, ""
