"""One call, in order. Only this module knows the order; each stage is a module of its own.

Every call takes this path: one from a caller, a parked one that is resumed, a preflight, a step of
a run, a prerequisite, and the read that verifies a write. `Call.mode` tells the stages which.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from agent_reach.errors import ReachError, Reason
from agent_reach.results import Failure, Outcome, Result
from executor_svc.admission.cache import ReadCache, is_cached
from executor_svc.admission.quotas import Quotas
from executor_svc.answers.checks import AnswerCheck, run_checks
from executor_svc.answers.detecting import ON_THE_LOOP_BYTES
from executor_svc.call.admitting import Admission
from executor_svc.call.claiming import Claims, EndsHere, Held, needs_ledger
from executor_svc.call.handle_arguments import HandleArguments, may_name_handles
from executor_svc.call.prerequisites import check_prerequisites
from executor_svc.call.resuming import resumed_call
from executor_svc.call.settling import Settlement, starts_run
from executor_svc.context import Call, Mode
from executor_svc.delivery.failover import Failover
from executor_svc.guard.stages import Guard
from executor_svc.ledger.row import Row
from executor_svc.observer import Observer
from executor_svc.runs.runner import Runner
from reach_core.access.decision import Decision
from reach_core.serving.handlers import public_error

_WITHOUT_PREREQUISITES = (Mode.DRY, Mode.VERIFYING, Mode.GUARDING)
_HUNG_UP = ReachError(Reason.CANCELLED, "The caller hung up.")
_PARTLY_DONE = "The server had this call before its question, and may have done part of the work."


@dataclass(slots=True)
class Pipeline:
    handles: HandleArguments
    admission: Admission
    guard: Guard
    claims: Claims
    cache: ReadCache
    quotas: Quotas
    failover: Failover
    runner: Runner
    settlement: Settlement
    # The two seams.
    checks: Sequence[AnswerCheck]
    observer: Observer

    async def run(self, call: Call) -> Result:
        refusal = await self.handles.resolve(call) if may_name_handles(call) else None
        # 1. Admit: the name, the caller's rights, the arguments, the policies and the accounts.
        if call.large:
            admitted = refusal or await self.admission.admit_large(call)
        elif len(call.invocation.arguments) > ON_THE_LOOP_BYTES:
            admitted = refusal or await self.admission.admit_aside(call)
        else:
            admitted = refusal or self.admission.admit(call)
        if isinstance(admitted, Decision) and admitted.scope.personal:
            admitted = await self.admission.with_accounts(call, admitted)
        if isinstance(admitted, Decision) and admitted.judgement and admitted.judgement.needs_facts:
            admitted = await self._with_facts(call, admitted)
        must_claim = isinstance(admitted, Decision) and needs_ledger(call, admitted)
        if must_claim and call.of_program and call.mode is Mode.DIRECT:
            return call.result(Outcome.PENDING)  # its program makes it again, as a step
        stages = self._stages(call, admitted, must_claim)
        if must_claim:
            stages = self.claims.outlasting_caller(call, stages)
        return await self.observer.call(call, stages)

    async def _with_facts(self, call: Call, decision: Decision) -> Decision | ReachError:
        """Admits it again, knowing what its caller has read and what its guards say."""
        try:
            call.guard_facts = await self.guard.find_facts(call, decision, self.run)
        except Exception as error:
            return public_error(error)
        return await self.admission.admit_aside(call)

    async def resume(self, row: Row, subject_token: str = "") -> None:
        """Take a waiting call through every stage again."""
        await self.run(resumed_call(row, subject_token))

    async def _stages(
        self, call: Call, admitted: Decision | ReachError, must_claim: bool
    ) -> Result:
        held: Held | None = None
        cancelled, is_dry = None, call.mode is Mode.DRY
        try:
            # 2. Claim: the key, earlier identical writes, approval and locks.
            if isinstance(admitted, ReachError):
                raise await self.claims.replay_or(call, admitted)
            decision = admitted
            if must_claim:
                held, decision = await self.claims.take(call, decision)
            card = decision.card
            if decision.screens and not call.is_seen:
                call.logs_answers = False

            # 3. Prerequisites.
            if card.requires and not (decision.blocked or call.mode in _WITHOUT_PREREQUISITES):
                await check_prerequisites(call, decision, self.run)

            async def send() -> Result:
                if decision.blocked:
                    return self.admission.advised(call, decision, call.refused(decision.blocked))
                if call.invocation.program:  # its calls are charged and delivered, each by itself
                    return call.result(Outcome.PENDING)
                # 4. Quota.
                try:
                    if card.invalidates and not is_dry:
                        # Beforehand too, so that no write is sent that could not outdate them.
                        await self.cache.invalidate(decision.scope, card.invalidates)
                    charged = await self.quotas.charge(call, decision)
                except ReachError as refusal:
                    return call.refused(refusal)
                # 5. Deliver. A workflow delivers nothing itself: its steps are calls of their own.
                if is_dry:
                    return self.failover.rehearse(call, decision)
                if card.flow:
                    return call.result(Outcome.PENDING)
                is_screened = bool(decision.screens) and call.is_seen
                if call.emit:
                    await self.guard.before_stream(call, decision, self.run)
                try:
                    sent = await self.failover.deliver(call, decision)
                except Exception as error:
                    outcome = Outcome.FAILED if card.is_read else Outcome.UNKNOWN
                    return call.result(outcome, Failure.of(public_error(error)))
                finally:
                    if call.meter:
                        await self.quotas.settle(call, call.meter, charged)
                if is_screened:  # here, so that neither the cache nor the ledger holds the rest
                    screened = await self.guard.screen.result(call, decision, sent, self.run)
                    if screened is not sent:
                        return screened
                if sent.error is None:
                    return sent
                if not call.meter:
                    await self.quotas.refund_if_unsent(call, charged)
                return self.admission.advised(call, decision, sent)

            # A cached answer stands in for those two stages.
            may_be_cached = held is None and not call.large and is_cached(call, card)
            may_be_cached = may_be_cached and not call.is_confidential
            result = await (self.cache.through(call, decision, send) if may_be_cached else send())

            # 6. Check the answer, and remember that its caller has read it.
            checks = [each for each in self.checks if each.applies_to(decision)]
            if checks and not is_dry and result.outcome is not Outcome.PENDING:
                result = await run_checks(checks, call, decision, result, self.run)
            if self.guard.is_remembered(call, decision):
                result = await self.guard.remember(call, decision, result)
        except EndsHere as ended:
            result = ended.result
        except asyncio.CancelledError as error:
            if held:  # the process is stopping, and the claim will expire as UNKNOWN
                raise
            result, cancelled = call.refused(_HUNG_UP), error
        except Exception as error:  # any, or one call's fault would hide the results of its batch
            result = call.failed(public_error(error))

        if result.outcome is Outcome.FAILED and _follows_a_round(call):
            result.warnings = [*result.warnings, _PARTLY_DONE]

        # 7. Settle: the one way to the ledger's record and to the audit log.
        result = await self.settlement.settle(call, held, result)
        if cancelled:
            raise cancelled
        if held and starts_run(result):
            return await self.runner.begin(call, held.token, self.resume)
        return result


def _follows_a_round(call: Call) -> bool:
    """Whether it is a write that has reached a server, which stopped to ask a question."""
    dialogue = call.invocation.dialogue
    return bool(dialogue and dialogue.round and not (call.card and call.card.is_read))
