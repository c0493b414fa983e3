"""Where agents follow their calls, and people approve and resolve them."""

import math
import re
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from msgspec import UNSET
from sqlalchemy import and_

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.limits import SMALL_ARGUMENT_BYTES
from agent_reach.results import Failure, Result
from agent_reach.v1 import call_pb2
from agent_reach.v1 import executor_pb2 as pb
from executor_svc.db.environments import within_reach
from executor_svc.db.tables import PARKED, calls
from executor_svc.ledger import queries, rules
from executor_svc.ledger.calling_off import call_off
from executor_svc.ledger.resumer import Resumer
from executor_svc.ledger.row import APPROVAL, CHILDREN, OF_A_RUN, OPERATOR, CallState, Row
from executor_svc.ledger.transaction import Needs
from executor_svc.ledger.writer import Ledger
from reach_core.access.rpcs import APPROVERS, OPERATORS, require, require_role
from reach_core.catalog.caller import Caller
from reach_core.serving.paging import MAX_PAGE_BYTES, MAX_PAGE_SIZE

LONGEST_WAIT = 60.0
_WAIT_FOR_RUN = 10.0
_LATE_CANCEL = 2.0
_DEFAULT_PAGE_SIZE = 100
_MAX_NOTE_CHARACTERS = 2000

_is_call_id = re.compile(r"[0-9a-f]{24}").fullmatch
c = calls.c


class LedgerService:
    def __init__(
        self, ledger: Ledger, resumer: Resumer, on_resolved: Callable[[Row], Awaitable[None]]
    ) -> None:
        self._on_resolved = on_resolved
        self._ledger = ledger
        self._resumer = resumer
        self._stopping = False

    def end_polls(self) -> None:
        """From now on a long poll answers at once, so that shutdown need not wait for it."""
        self._stopping = True
        self._ledger.watches.wake_all()

    async def row(self, caller: Caller, call_id: str, wait: float = 0.0) -> Row:
        """A call that the caller may see, waiting up to `wait` seconds while it is pending."""
        require(caller, "GetCall")
        give_up = monotonic() + min(wait, LONGEST_WAIT)
        while True:
            query = partial(queries.find, [c.id == call_id], 1)
            found = await self._ledger.database.read(query) if _is_call_id(call_id) else []
            if not (found and _may_see(caller, found[0])):
                raise ReachError(
                    Reason.NOT_FOUND,
                    f"There is no write or parked call {shorten(call_id, 40)!r}. They are kept "
                    "for 24 hours after they end; `reach audit` has the rest.",
                )
            pending = found[0].state in (CallState.WAITING, CallState.CLAIMED)
            if found[0].state == CallState.OK and found[0].is_unseen and _is_own(caller, found[0]):
                self._ledger.soon(call_id, rules.count_replay, 1)
            if not pending or self._stopping or monotonic() >= give_up:
                return found[0]
            await self._ledger.watches.changed(found[0], give_up - monotonic())

    async def cancel(self, caller: Caller, request_id: str) -> None:
        """Through the ledger, because the call may be under way at another executor."""
        # Appending '' keeps the planner on the index of open calls, which is the small one.
        own = [c.workspace == caller.workspace, c.principal.concat("") == caller.principal]
        own += [c.end_user == caller.end_user, c.parent.is_(None)]
        database, rows = self._ledger.database, []
        own_run = and_(PARKED, c.principal == caller.principal, c.waiting_for == CHILDREN)
        for under_way in (c.state == CallState.CLAIMED.value, own_run):  # each has an index
            query = partial(queries.find, [*own, under_way], MAX_PAGE_SIZE, unsettled=True)
            rows += await database.read(query)
        # The answer may have been on its way when the client cancelled, and it then ignores it.
        just_ended = c.settled >= (await database.read(database.read_clock)).now - _LATE_CANCEL
        rows += await database.read(
            partial(queries.find, [*own, just_ended], MAX_PAGE_SIZE, few=True)
        )
        rows = list({each.id: each for each in rows}.values())
        found = [each for each in rows if each.read_request().request_id == request_id]
        if len(found) == 1:  # two clients of one principal may use the same id
            await self._ledger.on(found[0].id, rules.mark_unanswered)

    async def result_of(
        self, caller: Caller, call_id: str, wait: float, source: str = ""
    ) -> tuple[Row, Result]:
        """`source` is set for a login that is limited to the cards `SOURCE.*`."""
        if source and not (await self.row(caller, call_id)).capability.startswith(f"{source}."):
            raise ReachError(Reason.NOT_FOUND, f"This login reads only calls of {source}.*.")
        row = await self.row(caller, call_id, wait)
        return row, _result(caller, row)

    async def list_calls(
        self, caller: Caller, request: pb.ListCallsRequest
    ) -> pb.ListCallsResponse:
        require(caller, "ListCalls")
        state = request.state.upper()
        if state and state not in CallState.__members__:
            raise ReachError(Reason.INVALID_REQUEST, f"A state is one of {', '.join(CallState)}.")
        asked = {
            "state": state,
            "waiting_for": request.waiting_for,
            "capability": request.capability,
            "env": request.env,
            "parent": request.parent,
        }
        if not "".join([*asked.values(), request.page_token]).isprintable():
            raise ReachError(Reason.INVALID_REQUEST, "A filter cannot hold control characters.")
        conditions = [
            c.workspace == caller.workspace,
            *within_reach(c.env, caller),
            *(c[name] == value for name, value in asked.items() if value),
        ]
        if len(request.call_ids) > MAX_PAGE_SIZE:
            raise ReachError(Reason.INVALID_REQUEST, f"Name at most {MAX_PAGE_SIZE:,} calls.")
        if request.call_ids:
            conditions.append(c.id.in_(list(filter(_is_call_id, request.call_ids))))
        unsettled = bool(request.waiting_for) or state in (
            CallState.WAITING,
            CallState.CLAIMED,
            CallState.UNKNOWN,
        )
        if request.waiting_for or state == CallState.WAITING:
            conditions.append(and_(PARKED))  # for the index by workspace
        if not caller.oversees:
            conditions += [c.principal == caller.principal, c.end_user == caller.end_user]
        if last := request.page_token:
            conditions.append(c.id > last if request.oldest_first else c.id < last)
        size = (
            min(request.page_size, MAX_PAGE_SIZE) if request.page_size > 0 else _DEFAULT_PAGE_SIZE
        )
        find = partial(queries.find, unsettled=unsettled, oldest_first=request.oldest_first)
        rows = await self._ledger.database.read(partial(find, conditions, size + 1))

        response, used = pb.ListCallsResponse(), 0
        for position, row in enumerate(rows):
            if position == size or used > MAX_PAGE_BYTES:
                response.next_page_token = rows[position - 1].id
                break
            if _may_see(caller, row):
                record = self.record(caller, row)
                record.result.ClearField("data")
                record.result.ClearField("content")
                response.calls.append(record)
                used += record.ByteSize()
        return response

    async def approve(self, caller: Caller, request: pb.ApproveRequest) -> pb.ApproveResponse:
        require(caller, "Approve")
        row = await self.row(caller, request.call_id)
        origin = row.read_request().origin
        own = caller.principal in (row.principal, *(origin.chain if origin else ()))
        if own and request.approve:
            raise ReachError(
                Reason.PERMISSION_DENIED,
                f"{caller.principal!r} made this call, so another principal with the role "
                "approver must approve it.",
            )
        note = request.note[:_MAX_NOTE_CHARACTERS]
        has_begun = row.waiting_for in OF_A_RUN or row.state == CallState.CLAIMED
        if has_begun and row.read_request().is_run and not request.approve:
            if not own:
                require_role(caller, APPROVERS | OPERATORS, "Calling off another's run")
            step = partial(call_off, row.id, caller.principal, note)
            await self._ledger.run(Needs.of_open_run(row.id), step)
        else:
            if not own:
                require_role(caller, APPROVERS, "Deciding on another's call")
            await self._ledger.on(
                row.id, rules.decide_approval, caller.principal, request.approve, note
            )
        self._resumer.wake()
        give_up = monotonic() + _WAIT_FOR_RUN
        while True:
            row = await self.row(caller, row.id)
            pending = row.state in (CallState.WAITING, CallState.CLAIMED)
            running = pending and row.waiting_for not in (APPROVAL, OPERATOR)
            if not running or monotonic() >= give_up:
                return pb.ApproveResponse(call=self.record(caller, row))
            await self._ledger.watches.changed(row, give_up - monotonic())

    async def call_off_own(self, caller: Caller, call_id: str) -> None:
        if not _is_own(caller, await self.row(caller, call_id)):
            raise ReachError(Reason.PERMISSION_DENIED, "This calls off only one's own calls.")
        await self.approve(caller, pb.ApproveRequest(call_id=call_id))

    async def resolve(self, caller: Caller, request: pb.ResolveRequest) -> pb.ResolveResponse:
        require(caller, "Resolve")
        if request.outcome not in (call_pb2.OUTCOME_OK, call_pb2.OUTCOME_FAILED):
            raise ReachError(
                Reason.INVALID_REQUEST, "Say whether it was applied (OK) or not (FAILED)."
            )
        row = await self.row(caller, request.call_id)
        applied, note = request.outcome == call_pb2.OUTCOME_OK, request.note[:_MAX_NOTE_CHARACTERS]
        step = partial(
            rules.resolve, row.id, caller.principal, applied, note, _lost_answer(request)
        )
        row = await self._ledger.run(Needs.of_run(row.id), step)
        await self._on_resolved(row)
        self._resumer.wake()
        return pb.ResolveResponse(call=self.record(caller, row))

    def record(self, caller: Caller, row: Row, result: Result | None = None) -> call_pb2.CallRecord:
        request, ahead = row.read_request(), self._ledger.database.ahead
        deciding = _is_own(caller, row) or not caller.roles.isdisjoint(APPROVERS)
        exact = deciding and (row.waiting_for == APPROVAL or (row.is_program and not row.settled))
        record = call_pb2.CallRecord(
            call_id=row.id,
            state=row.state,
            capability=row.capability,
            env=row.env,
            principal=row.principal,
            end_user=row.end_user,
            arguments=jsontext.encode(request.arguments if exact else request.shown).decode(),
            intent=request.intent,
            decided_by=row.decided_by,
            parent=row.parent or "",
            step=row.step,
        )
        record.created_at.FromMilliseconds(round((row.created - ahead) * 1000))
        if row.state == CallState.WAITING and math.isfinite(row.until):
            record.expires_at.FromMilliseconds(round((row.until - ahead) * 1000))
        (result or _result(caller, row)).fill(record.result)
        return record


def _lost_answer(request: pb.ResolveRequest) -> str:
    try:
        if request.data and request.outcome != call_pb2.OUTCOME_OK:
            raise ValueError("a write that was not applied has none")
        if len(request.data) > SMALL_ARGUMENT_BYTES:
            raise ValueError(f"it is larger than {SMALL_ARGUMENT_BYTES >> 20} MiB")
        jsontext.decode_data(request.data or "null")
    except ValueError as error:
        raise ReachError(Reason.INVALID_REQUEST, f"The data cannot be used: {error}.") from None
    return request.data


def _is_own(caller: Caller, row: Row) -> bool:
    return (row.principal, row.end_user) == (caller.principal, caller.end_user)


def _may_see(caller: Caller, row: Row) -> bool:
    in_reach = row.workspace == caller.workspace and caller.reaches(row.env)
    return in_reach and (caller.oversees or _is_own(caller, row))


def _result(caller: Caller, row: Row) -> Result:
    result = row.read_result()
    if not (_is_own(caller, row) or caller.may_read_answers(row.capability)):
        result.data, result.attempts, result.content, result.headers = None, [], [], {}
        result.mcp = UNSET
        if row.is_program:  # these may quote any answer
            result.warnings, result.note = [], "" if row.settled else result.note
            if result.error:
                result.error = Failure(result.error.reason, "The program failed; see its steps.")
        elif result.error and result.error.status:  # the provider's words may echo an argument
            result.error.message = f"The provider answered {result.error.status}."
        elif result.error and result.error.reason == Reason.PROVIDER_ERROR:
            result.error.message = "The provider answered with an error of its own."
        elif result.error and result.error.reason == Reason.PREREQUISITE_FAILED:
            result.error.message = "A prerequisite failed. The audit log has its call."
    return result
