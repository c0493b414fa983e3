"""The second stage: a write, or a call that may have to wait, claims its row in the ledger."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from msgspec.structs import replace

from agent_reach.errors import ReachError, Reason
from agent_reach.results import Outcome, Result
from executor_svc.call.admitting import Admission
from executor_svc.call.confirming import allow_confirming, ask_to_confirm
from executor_svc.context import Call, Mode
from executor_svc.db.database import StoreUnavailable
from executor_svc.ledger import repeats, rules
from executor_svc.ledger.claims import CLAIM_MARGIN, claim_for, unadmitted_draft
from executor_svc.ledger.large_arguments import GIVEN, SENT
from executor_svc.ledger.owners import Owner
from executor_svc.ledger.repeats import ClaimOutcome, ClaimRuling
from executor_svc.ledger.row import CAPACITY, CallState, Row
from executor_svc.ledger.transaction import Needs
from executor_svc.ledger.writer import Ledger
from executor_svc.tasks import OwnedTasks
from reach_core import uploads
from reach_core.access.decision import Decision
from reach_core.access.judgement import policies_changed
from reach_core.dialogue import Dialogue
from reach_core.executor_api import Disconnected

# Identical calls that wait for one row: its id, and their key and fingerprint.
_Group = tuple[str, str | None, str]


class Held(NamedTuple):
    """A claim that was granted: the call may be sent, and must then be settled."""

    token: str
    was_approved: bool


class EndsHere(Exception):
    """The call is not sent, because it is parked or an earlier one answers for it."""

    def __init__(self, result: Result) -> None:
        self.result = result


def needs_ledger(call: Call, decision: Decision) -> bool:
    """A read gets a row only if it may have to wait, or a policy counts it."""
    card = decision.card
    if not card.is_read or call.invocation.defer or card.flow or call.mode is Mode.RESUMED:
        return True
    if call.invocation.program:
        return True
    return decision.judgement is not None and not decision.judgement.is_plain


class Claims:
    def __init__(
        self, admission: Admission, ledger: Ledger, owner: Owner, tasks: OwnedTasks
    ) -> None:
        # Results that could not be saved. A repeat that finds the row still claimed gets these.
        self.unrecorded: dict[str, Result] = {}
        self._admission = admission
        self._ledger = ledger
        self._owner = owner
        self._tasks = tasks
        self._first_claims: dict[_Group, asyncio.Future[Row | None]] = {}
        self._claiming_for: dict[str, _Group] = {}

    async def take(self, call: Call, decision: Decision) -> tuple[Held, Decision]:
        """Raises `EndsHere`, or the `ReachError` that refuses the call.

        A call that has waited is admitted again, so the decision that it returns is the one to use.
        """
        # Wait for a lock for half the time only: a write sent at the last moment ends in doubt.
        lock_deadline = (call.started + call.deadline) / 2
        awaited, queued, waits_at = "", 0.0, None
        has_no_row = False  # though its large arguments are kept
        try:
            while True:
                if call.large:
                    wanted = await self._large_claim(call, decision)
                    has_no_row = call.mode is Mode.DIRECT and wanted.draft.read_request().size > 0
                else:
                    wanted = claim_for(call, decision, self._owner.token())
                wanted.awaited, wanted.resumed = awaited, call.mode is Mode.RESUMED
                if wanted.draft.lock and call.mode is Mode.DIRECT:
                    wanted.waits_for_lock = lock_deadline - monotonic()
                    wanted.queued, wanted.batch = queued, call.batch
                if dialogue := call.invocation.dialogue:
                    ruling, row = await self._claim_in_dialogue(call, decision, dialogue, wanted)
                else:
                    ruling, row = await self._claim(call, wanted)
                has_no_row = has_no_row and row.id != call.id
                self._tell_followers(call, row if ruling is ClaimRuling.GRANTED else None)
                is_locked, queued = ruling is ClaimRuling.LOCKED, wanted.queued
                waits_at = wanted.draft.lock if is_locked and queued else None
                if ruling is ClaimRuling.GRANTED:
                    if row.decided_by:  # during a rollout, only the version that was approved
                        version, routes = decision.card.version, decision.routes
                        decision.routes = [r for r in routes if r[0].card.version == version]
                    return Held(wanted.owner, bool(row.decided_by)), decision
                if not is_locked:
                    row = await self._await_identical(call, wanted, ruling, row)
                elif wanted.waits_for_lock > 0 and row.state != CallState.UNKNOWN:
                    await self._ledger.watches.turn(call.id, lock_deadline - monotonic())
                else:
                    raise rules.locked_by(row)
                again = await self._admission.admit_aside(call)
                if isinstance(again, ReachError):
                    raise again
                if again.judgement and again.judgement.needs_facts:
                    raise policies_changed()
                # Calls of one batch cannot be retries of one another.
                is_own_repeat = wanted.allows_repeats and row.id in call.batch
                decision = again
                awaited = row.id if ruling is ClaimRuling.SAME_CALL and not is_own_repeat else ""
        finally:
            self._tell_followers(call, None)
            if waits_at:
                self._ledger.leave_queue(waits_at, call.id)
            if has_no_row:  # now, so that repeats do not fill their caller's share
                with suppress(StoreUnavailable):
                    await self._ledger.large_arguments.forget(call.id)

    async def _large_claim(self, call: Call, decision: Decision) -> rules.Claim:
        await uploads.take_room(call.caller.workspace, call.large)  # this task outlasts its caller
        wanted = await uploads.work(call.large, claim_for, call, decision, self._owner.token())
        draft, kept = wanted.draft, self._ledger.large_arguments
        if call.mode is not Mode.DRY and draft.read_request().size:
            try:
                if call.mode is not Mode.RESUMED:
                    await kept.keep(draft, GIVEN, call.given)
                if decision.card.flow or decision.card.verify:
                    await kept.keep(draft, SENT, decision.arguments)
            except StoreUnavailable as error:
                raise _unsent(error) from None
        return wanted

    async def _await_identical(
        self, call: Call, wanted: rules.Claim, ruling: ClaimRuling, row: Row
    ) -> Row:
        """Returns the row that it waited for last. Raises what ends the call, if it cannot wait."""
        is_under_way = row.state == CallState.CLAIMED and ruling is not ClaimRuling.DUPLICATE
        is_under_way |= wanted.is_collected and row.waiting_for == CAPACITY  # it was approved
        is_under_way |= row.is_running_program and ruling is not ClaimRuling.DUPLICATE
        if is_under_way and row.id in self.unrecorded:
            raise EndsHere(replace(self.unrecorded[row.id], replayed=True))
        if not (is_under_way and call.deadline > monotonic() and call.mode is Mode.DIRECT):
            raise _not_granted(call, wanted, ruling, row)
        while True:
            await self._ledger.watches.changed(row, call.deadline - monotonic())
            # If that call failed, one of its waiters is sent next. So the first of them claims
            # alone, and if it is granted the others wait for it without a claim of their own.
            group = row.id, wanted.draft.key, wanted.draft.fingerprint
            if (first := self._first_claims.get(group)) is None:
                self._first_claims[group] = asyncio.get_running_loop().create_future()
                self._claiming_for[call.id] = group
                return row
            if (granted := await asyncio.shield(first)) is None:
                return row
            row = granted

    def _tell_followers(self, call: Call, granted: Row | None) -> None:
        if group := self._claiming_for.pop(call.id, None):
            self._first_claims.pop(group).set_result(granted)

    async def replay_or(self, call: Call, refusal: ReachError) -> EndsHere | ReachError:
        """A refused call's key is still looked up, so a repeat is replayed whatever has changed."""
        is_read = call.card and call.card.is_read
        if not call.key or call.given is None or is_read or call.mode is not Mode.DIRECT:
            return refusal
        if (dialogue := call.invocation.dialogue) and dialogue.round:  # the key is its own
            return refusal
        draft = await uploads.work(call.large, unadmitted_draft, call)
        try:
            earlier = await self._ledger.run(Needs.of_key(draft), partial(rules.by_key, draft))
        except StoreUnavailable as error:
            return _unsent(error)
        return EndsHere(repeats.replay(*earlier)) if earlier else refusal

    async def outlasting_caller(self, call: Call, stages: Coroutine[Any, Any, Result]) -> Result:
        """Run the stages to their end even if the caller hangs up, so that no write is cut off."""
        watching = None
        if disconnected := call.invocation.disconnected:
            watching = asyncio.create_task(self._watch(call, disconnected))
        try:
            return await self._tasks.start(stages)
        except asyncio.CancelledError:
            self.hang_up(call)
            raise
        finally:
            if watching:
                watching.cancel()

    def hang_up(self, call: Call) -> None:
        """Its caller will not get the result, so an identical write that follows is a retry."""
        call.hung_up = True
        tell_ledger, call.on_hang_up = call.on_hang_up, None
        if tell_ledger:
            tell_ledger()

    async def _watch(self, call: Call, disconnected: Disconnected) -> None:
        await disconnected()
        self.hang_up(call)

    async def _claim_in_dialogue(
        self, call: Call, decision: Decision, dialogue: Dialogue, wanted: rules.Claim
    ) -> ClaimOutcome:
        if decision.judgement and not decision.judgement.is_plain:
            allow_confirming(call, decision, dialogue, wanted)
        call.on_extend = partial(self._extend, call.id, wanted.owner)
        try:
            return await self._claim(call, wanted)
        except ReachError as refusal:
            if refusal.reason == Reason.INPUT_REQUIRED:
                raise ask_to_confirm(decision, dialogue, wanted, refusal.message) from None
            raise

    def _extend(self, call_id: str, owner: str, left: float) -> None:
        self._ledger.soon(call_id, rules.extend_claim, owner, left + CLAIM_MARGIN)

    async def _claim(self, call: Call, wanted: rules.Claim) -> ClaimOutcome:
        needs, step = Needs.of_claim(wanted), partial(rules.claim, wanted)
        if call.mode is Mode.DRY:
            return await self._ledger.rehearse(needs, step)
        try:
            ruling, row = await self._ledger.run(needs, step)
        except StoreUnavailable as error:
            # The claim may have been committed all the same, so it is released later.
            refusal = _unsent(error)
            self._ledger.queue_retry(call.id, rules.release, wanted.owner, call.refused(refusal))
            raise refusal from None
        # `soon` queues the step at once, so that it comes before the claim of a retry.
        if wanted.was_counted:
            call.on_hang_up = partial(self._ledger.soon, row.id, rules.count_replay, -1)
        elif call.mode is Mode.DIRECT and ruling in (ClaimRuling.GRANTED, ClaimRuling.PARKED):
            call.on_hang_up = partial(self._ledger.soon, row.id, rules.mark_unanswered)
        if call.hung_up:  # perhaps only while the claim was being committed
            self.hang_up(call)
        return ruling, row


def _not_granted(call: Call, wanted: rules.Claim, ruling: ClaimRuling, row: Row) -> Exception:
    if ruling is not ClaimRuling.DUPLICATE:
        result = repeats.replay(ruling, row, allowed=wanted.allows_repeats)
        result.warnings += call.warnings if ruling is ClaimRuling.PARKED else []
        return EndsHere(result)
    result = call.result(Outcome.FAILED, repeats.duplicate_of(row, allowed=wanted.allows_repeats))
    if (first := row.read_result()).ok and not row.parent:  # a step's run may have undone it
        result.data, result.content, result.as_of = first.data, first.content, first.as_of
        result.headers, result.etag, result.returns = first.headers, first.etag, first.returns
    return EndsHere(result)


def _unsent(error: StoreUnavailable) -> ReachError:
    advice = "This call was not sent. Repeat it later, with the same key if it has one."
    return ReachError(error.reason, f"{error.message} {advice}", retry_after=error.retry_after)
