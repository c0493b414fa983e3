"""The prober's checks, sent by the path of a real call. They bypass breaker and fallback."""

from time import monotonic, time

from agent_reach.errors import ReachError, Reason
from agent_reach.v1.executor_pb2 import ProbeResponse
from executor_svc.adapters.base import Answer, Outbound
from executor_svc.delivery.credentials import needs_end_user
from executor_svc.delivery.sender import Sender
from executor_svc.results.reading import read_answer
from reach_core.catalog.model import Scope, Target
from reach_core.expressions import EvaluationError

PING_TIMEOUT = 1.0


async def probe(sender: Sender, scope: Scope, target: Target, *, business: bool) -> ProbeResponse:
    started = monotonic()
    answer = await (_business if business else _ping)(sender, scope, target)
    elapsed = (monotonic() - started) * 1000
    if answer.status in (401, 403) and needs_end_user(scope, target):
        return ProbeResponse(duration_ms=elapsed)  # a probe has no end user, so this is expected
    return ProbeResponse(reason=answer.reason, message=answer.message, duration_ms=elapsed)


async def _ping(sender: Sender, scope: Scope, target: Target) -> Answer:
    return await sender.send(scope, Outbound(target, {}, PING_TIMEOUT), ping=True)


async def _business(sender: Sender, scope: Scope, target: Target) -> Answer:
    card = target.card
    if card.spec.probe is None:
        raise ReachError(Reason.NOT_FOUND, f"{card.name} has no business probe.")
    arguments, _ = card.inputs.prepare(card.spec.probe.arguments)
    headers = {"x-reach-env": scope.env, "x-reach-probe": "1"}
    answer = await sender.send(
        scope, Outbound(target, arguments, target.endpoint.timeout, headers=headers)
    )
    if not read_answer(card, answer, time()):
        return answer
    if card.output and (drift := card.output.violations(answer.data)):
        answer.reason = Reason.SCHEMA_MISMATCH
        answer.message = f"The answer breaks output_schema: {drift[0].path} {drift[0].message}"
    elif card.expect:
        try:
            holds = card.expect.holds({"result": answer.data, "args": arguments})
            fault = "" if holds else "is false"
        except EvaluationError as error:
            fault = f"failed ({error})"
        if fault:
            answer.reason, answer.message = Reason.ASSERTION_FAILED, f"`{card.expect.text}` {fault}"
    return answer
