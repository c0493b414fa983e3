"""The last stage: a call's result goes to the ledger and to the audit log."""

import asyncio
from copy import copy

from agent_reach.errors import Reason
from agent_reach.results import Failure, Outcome, Result
from executor_svc.call.claiming import Claims, Held
from executor_svc.context import Call, Mode
from executor_svc.db.database import StoreUnavailable
from executor_svc.events.audit import events_of
from executor_svc.events.event import Event
from executor_svc.events.log import EventLog
from executor_svc.ledger import rules
from executor_svc.ledger.writer import Ledger
from executor_svc.observer import Observer

# Another executor has the call, or this one was interrupted before it could claim it.
_NOT_THE_CALLS_FAULT = (Reason.CONFLICT, Reason.CANCELLED, Reason.INTERNAL)


def starts_run(result: Result) -> bool:
    """A run that has passed every stage. A parked call says what it is waiting for."""
    return result.outcome is Outcome.PENDING and not result.waiting_for


class Settlement:
    def __init__(self, ledger: Ledger, claims: Claims, log: EventLog, observer: Observer) -> None:
        self._ledger = ledger
        self._unrecorded = claims.unrecorded
        self._log = log
        self._observer = observer

    async def settle(self, call: Call, held: Held | None, result: Result) -> Result:
        """Returns what the caller is to be told."""
        if call.mode is not Mode.DIRECT and _leaves_no_trace(call, held, result):
            return result
        events = events_of(call, result)
        if held and call.is_confidential and result.attempts:
            await self._end_claim(call, held, _without_answer(result), events)
        elif held and not starts_run(result):
            result = await self._end_claim(call, held, result, events)
        elif call.mode is Mode.RESUMED and not held:
            await self._ledger.on(call.id, rules.refuse_waiting, result, events)
        else:
            self._log.extend(events)
        self._observer.logged(call, result)
        return result

    async def _end_claim(
        self, call: Call, held: Held, result: Result, events: list[Event]
    ) -> Result:
        """Its events are written in the transaction that ends its row."""
        try:
            if _may_wait(call, held, result) and (
                parked := await self._ledger.on(call.id, rules.defer, held.token, result)
            ):
                self._log.extend(events_of(call, parked))
                return parked
            return await self._ledger.on(call.id, rules.settle, held.token, result, events)
        except StoreUnavailable as error:
            self._ledger.queue_retry(call.id, rules.settle, held.token, copy(result), events)
            result.warnings = [
                *result.warnings,
                f"This outcome is not recorded yet. {error.message}",
            ]
            self._unrecorded[call.id] = result
            keep_for = call.card.deadline if call.card else 0.0
            asyncio.get_running_loop().call_later(keep_for, self._unrecorded.pop, call.id, None)
            return result


def _without_answer(result: Result) -> Result:
    error = result.error and Failure(result.error.reason, "The provider's words are withheld.")
    return Result(result.outcome, error=error, call_id=result.call_id, trace_id=result.trace_id)


def _leaves_no_trace(call: Call, held: Held | None, result: Result) -> bool:
    if call.mode is Mode.RESUMED:
        # It still waits: it is parked again, or can be tried later.
        error = result.error
        return not held and (
            not error or error.retry_after is not None or error.reason in _NOT_THE_CALLS_FAULT
        )
    return call.mode is Mode.DRY or not call.attempts


def _may_wait(call: Call, held: Held, result: Result) -> bool:
    if result.outcome is not Outcome.FAILED or not (result.error and result.error.retry_after):
        return False
    # An approved call waits for its quota, or someone would have to approve it again.
    is_short_of_quota = held.was_approved and result.error.reason == Reason.QUOTA_EXCEEDED
    return bool(call.invocation.defer) or is_short_of_quota
