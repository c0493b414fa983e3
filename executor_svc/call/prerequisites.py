"""A card's `requires`: reads that run first, with the caller's rights, and can stop the call."""

from time import monotonic

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason
from executor_svc.context import Call, RunCall
from reach_core.access.decision import MAX_PREREQUISITE_DEPTH, Decision
from reach_core.executor_api import Invocation
from reach_core.expressions import EvaluationError
from reach_core.masking.sensitive import declared_by, handed_on


async def check_prerequisites(call: Call, decision: Decision, run: RunCall) -> None:
    """Raises PREREQUISITE_FAILED."""
    card, arguments = decision.card, decision.arguments
    for spec, (select, expect) in zip(card.spec.requires, card.requires, strict=True):
        entry = decision.scope.find(spec.call, call.caller)
        needed = entry.card_for(call.caller) if entry else None
        if needed is None:
            raise _stopped(f"{card.name} requires a capability that you may not use.")
        if not needed.is_read or call.depth >= MAX_PREREQUISITE_DEPTH:
            fault = "leads round in a circle" if needed.is_read else "is not a read"
            raise _stopped(f"{card.name} requires {needed.name}, which {fault}.")
        try:
            asked = select.of({"args": arguments})
            first = Call(
                call.caller,
                Invocation(
                    spec.call,
                    jsontext.encode(asked),
                    call.env,
                    timeout=(call.deadline - monotonic()) / 2,
                    intent=f"required by {card.name}",
                    traceparent=call.traceparent,
                    trace_id=call.trace_id,
                ),
            )
            first.depth, first.is_seen = call.depth + 1, False
            declared = declared_by(card).in_call(arguments) | call.sensitive
            first.sensitive = handed_on(declared, arguments, asked)
            result = await run(first)
            if result.error and result.error.url:
                message = f"{needed.name} must answer first. {result.error.message}"
                raise ReachError(result.error.reason, message, url=result.error.url)
            if not result.ok:
                cause = result.error.message if result.error else "It awaits approval."
                # No policy has screened the provider's words, and they do not count as read.
                is_guarded = first.is_confidential or needed.spec.returns
                if result.error and is_guarded and (result.attempts or result.error.status):
                    cause = f"It failed with {result.error.reason}."
                wait = result.error.retry_after if result.error else None
                raise _stopped(f"{needed.name} must answer first, and did not. {cause}", wait)
            if expect and not expect.holds({"result": result.data, "args": arguments}):
                raise _stopped(spec.message or f"{needed.name} does not satisfy `{expect.text}`.")
        except EvaluationError as error:
            raise _stopped(f"The prerequisite {needed.name} could not be judged: {error}") from None


def _stopped(message: str, retry_after: float | None = None) -> ReachError:
    return ReachError(Reason.PREREQUISITE_FAILED, message, retry_after=retry_after)
