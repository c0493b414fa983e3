"""One call, in order. Only this module knows the order."""

import asyncio
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, Violation
from agent_reach.results import Failure, Outcome, Result
from executor_svc.call import Call
from executor_svc.delivery.courier import Courier
from reach_core.access.decision import Facts, Request, decide
from reach_core.catalog.inputs import invalid_arguments
from reach_core.catalog.mirror import Mirror
from reach_core.ports import MAX_ARGUMENT_BYTES


class Pipeline:
    def __init__(self, mirror: Mirror, courier: Courier) -> None:
        self._mirror = mirror
        self._courier = courier
        self._writes: set[asyncio.Task[Result]] = set()

    async def run(self, call: Call) -> Result:
        invocation, mirror = call.invocation, self._mirror
        try:
            request = Request(invocation.name, invocation.env, _parse(invocation.arguments))
            decision = decide(mirror.catalog, call.caller, request, Facts(mirror.silence()))
        except ReachError as refusal:
            return call.result(Outcome.FAILED, Failure.of(refusal))
        card = decision.card
        call.env, call.version = decision.scope.env, card.spec.version
        call.warnings += decision.notes
        allowed = card.deadline if invocation.timeout is None else invocation.timeout
        call.deadline = call.started + min(card.deadline, allowed)

        if decision.blocked:
            result = call.result(Outcome.FAILED, Failure.of(decision.blocked))
        elif card.is_read:
            result = await self._courier.deliver(call, decision)
        else:
            # A caller that hangs up must not cut a write off halfway.
            write = asyncio.create_task(self._courier.deliver(call, decision))
            self._writes.add(write)
            write.add_done_callback(self._writes.discard)
            result = await asyncio.shield(write)
        if result.error and result.error.reason != Reason.REJECTED:
            result.error.fallback_message = card.spec.fallback_message
        return result

    async def finish_writes(self) -> None:
        await asyncio.gather(*self._writes, return_exceptions=True)


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        if len(text) > MAX_ARGUMENT_BYTES:
            raise ValueError(f"they are larger than {MAX_ARGUMENT_BYTES >> 20} MiB")
        arguments = jsontext.decode(text) if text else {}
        if not isinstance(arguments, dict):
            raise ValueError('they must be a JSON object, like {"sku": "AB1"}')
    except ValueError as error:
        raise invalid_arguments([Violation("", str(error))]) from None
    return arguments
