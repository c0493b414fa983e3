"""The prober's checks, sent by the path of a real call. They bypass breaker and fallback."""

import asyncio
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic, time
from typing import Any
from uuid import uuid4

from agent_reach import jsontext
from agent_reach.durations import roughly
from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Idempotency
from agent_reach.results import Delivery, Outcome
from agent_reach.v1.executor_pb2 import ProbeResponse
from executor_svc.answers.shaping import read_answer
from executor_svc.credentials.credentials import needs_end_user
from executor_svc.delivery.sender import Sender
from executor_svc.delivery.target_state import TargetStates
from executor_svc.events.event import Event
from executor_svc.events.log import EventLog
from reach_core.catalog.entry_health import probe_timeout
from reach_core.catalog.health import JUST_SUCCEEDED, LONGEST_PING
from reach_core.catalog.model import Scope, Target
from reach_core.expressions import EvaluationError
from reach_core.loop_lag import TICK, LoopLag
from reach_core.providers.adapter import Answer, Outbound
from reach_core.providers.network import Network
from reach_providers.shared.connecting import connects

_CONNECT_TIMEOUT, _SECOND_CONNECT_TIMEOUT = 4.0, 1.0
# Seconds until a health path is overdue: at least, and before its first answer. Two of the latter
# and the rechecks between them must fit in the 10 s in which a frozen provider leaves routing.
_PATIENCE, _FIRST_PATIENCE = 1.0, 3.5
_PATIENCE_PER_SECOND_TAKEN = 1.25
_PACES_KEPT = 16_384
# An adapter may give up this early in its timeout, and has then still run out of time.
_RAN_OUT = 0.75
# A check that ran out of time proves nothing if the event loop was late for this share of it.
_TOO_MUCH_LAG = 0.2


@dataclass(slots=True)
class Pace:
    """How long a health path gets: a little more than its newest answer took."""

    patience: float = _FIRST_PATIENCE
    _asked: float = -math.inf

    def answered(self, asked: float, now: float) -> None:
        if asked > self._asked:
            self._asked = asked
            self.patience = max(_PATIENCE, (now - asked) * _PATIENCE_PER_SECOND_TAKEN)


class Pinger:
    """Tells a provider that is down from one that is slow, and from a delay of Reach's own."""

    def __init__(
        self, sender: Sender, network: Network, targets: TargetStates, lag: LoopLag
    ) -> None:
        self._sender = sender
        self._network = network
        self._targets = targets
        self._lag = lag
        self._pace_of: Callable[..., Pace] = lru_cache(_PACES_KEPT)(lambda *_: Pace())
        self._asking: set[asyncio.Task[Answer]] = set()

    async def close(self) -> None:
        for task in self._asking:
            task.cancel()
        await asyncio.gather(*self._asking, return_exceptions=True)

    async def ping(self, scope: Scope, target: Target, *, is_draft: bool = False) -> ProbeResponse:
        """A failed ping passes if a real call has just succeeded, and keeps only its message."""
        watch = _Stopwatch(self._lag)
        if target.endpoint.plan.ping_path:
            answer = await self._ask_health_path(scope, target, watch)
        else:
            answer = await self._connect(scope, target)
        if answer.is_rate_limit:  # it is there, and only counts its requests
            answer = Answer(Delivery.ANSWERED)
        is_excusable = answer.reason not in ("", Reason.CREDENTIAL_FAILED)
        # No call has gone to a draft: those under its name went to the card that it replaces.
        is_excusable = is_excusable and not is_draft
        if is_excusable and self._has_served(target, watch.started - JUST_SUCCEEDED):
            answer.reason = ""
        return _response(scope, target, answer, watch.started)

    async def _connect(self, scope: Scope, target: Target) -> Answer:
        watch = _Stopwatch(self._lag)
        answer = await self._sender.send(scope, Outbound(target, {}, _CONNECT_TIMEOUT), ping=True)
        if not watch.ran_out(answer, _CONNECT_TIMEOUT):
            return answer
        # A handshake, a login or a start waits for a busy provider. A bare connection does not.
        if not all("://" in origin for origin in target.endpoint.origins):
            return Answer(Delivery.ANSWERED)
        watch, outbound = _Stopwatch(self._lag), Outbound(target, {}, _SECOND_CONNECT_TIMEOUT)
        answer = await connects(self._network, outbound, with_tls=False)
        watch.discard_if_delayed(answer, _SECOND_CONNECT_TIMEOUT)
        return answer

    async def _ask_health_path(self, scope: Scope, target: Target, watch: "_Stopwatch") -> Answer:
        """An overdue request fails its ping but goes on, so that a late answer sets the pace."""
        endpoint = target.endpoint
        pace = self._pace_of(target.workspace, endpoint.origins, endpoint.plan.ping_path)

        async def ask() -> Answer:
            answer = await self._sender.send(scope, Outbound(target, {}, LONGEST_PING), ping=True)
            if answer.status or not answer.reason:
                pace.answered(watch.started, watch.started + watch.waited())
            return answer

        self._asking.add(asking := asyncio.create_task(ask()))
        asking.add_done_callback(self._asking.discard)
        while not asking.done():
            if (left := pace.patience - watch.waited()) <= 0:
                message = f"The provider did not answer within {roughly(pace.patience)}"
                return Answer(Delivery.MAYBE_SENT, Reason.TIMEOUT, message)
            await asyncio.wait([asking], timeout=max(left, TICK))
        watch.discard_if_delayed(asking.result(), LONGEST_PING)
        return asking.result()

    def _has_served(self, target: Target, since: float) -> bool:
        state = self._targets.of(target, monotonic())
        # A health path checks one service, so calls to others behind its gateway prove nothing.
        succeeded = state.succeeded if target.endpoint.plan.ping_path else state.host.succeeded
        return succeeded is not None and succeeded >= since


class _Stopwatch:
    def __init__(self, lag: LoopLag) -> None:
        self.started = monotonic()
        self._lag, self._lag_before = lag, lag.total(self.started)

    def waited(self) -> float:
        """The seconds since its start, less those for which the event loop was late."""
        now = monotonic()
        return now - self.started - (self._lag.total(now) - self._lag_before)

    def ran_out(self, answer: Answer, timeout: float) -> bool:
        is_silence = bool(answer.reason) and answer.delivery is not Delivery.ANSWERED
        is_late = monotonic() - self.started >= timeout * _RAN_OUT
        return is_late and (is_silence or bool(answer.unreadable))

    def discard_if_delayed(self, answer: Answer, timeout: float) -> None:
        """Raises OVERLOADED, which the prober takes for a check that was not run."""
        elapsed = monotonic() - self.started
        if self.ran_out(answer, timeout) and self.waited() < elapsed * (1 - _TOO_MUCH_LAG):
            raise ReachError(Reason.OVERLOADED, "It was too busy to wait for the answer.")


async def probe(
    sender: Sender, log: EventLog, lag: LoopLag, scope: Scope, target: Target
) -> ProbeResponse:
    card, watch = target.card, _Stopwatch(lag)
    if (spec := card.spec.probe) is None:
        raise ReachError(Reason.NOT_FOUND, f"{card.name} has no business probe.")
    if spec.is_closed(time()):
        raise ReachError(Reason.CONFLICT, f"{card.name} is outside its maintenance window.")
    arguments, _ = card.inputs.prepare(spec.arguments)
    headers = {"x-reach-env": scope.env, "x-reach-probe": "1"}
    if spec.dry_run:
        # After `prepare`, so that nothing drops or converts what keeps the write from applying.
        arguments = arguments | spec.dry_run.arguments
        headers |= {name.lower(): value for name, value in spec.dry_run.headers.items()}
        if faults := target.endpoint.plan.dry_run_faults(arguments, spec.dry_run.arguments):
            raise ReachError(Reason.INVALID_RESOURCE, f"Correct `probe.dry_run`: {faults[0]}.")
    probe_id = uuid4().hex[:24]
    if not card.is_read and target.endpoint.spec.idempotency is Idempotency.HEADER:
        headers["idempotency-key"] = f'"{probe_id}"'
    answer = Answer(Delivery.MAYBE_SENT, Reason.CANCELLED, in_doubt=True)
    turn = sender.turn(target, math.inf)
    outbound = Outbound(target, arguments, probe_timeout(target), headers=headers, turn=turn)

    def check() -> None:
        if read_answer(target.endpoint.answers, answer, time()):
            _check_answer(target, answer, arguments, dry=spec.dry_run is not None)

    with closing(turn):
        try:
            answer = await sender.send(scope, outbound)
        finally:
            if spec.window:
                log.append(_audit_event(probe_id, target, answer, watch.started))
        watch.discard_if_delayed(answer, outbound.timeout)
        if answer.is_rate_limit:  # rechecks would only use up more of its limit
            raise ReachError(Reason.QUOTA_EXCEEDED, "The provider's rate limit turned it away.")
        if turn.held:
            await turn.run(0, check)
        else:
            check()
    return _response(scope, target, answer, watch.started + turn.seconds)


def _response(scope: Scope, target: Target, answer: Answer, started: float) -> ProbeResponse:
    elapsed = (monotonic() - started) * 1000
    is_denied = answer.reason == Reason.CREDENTIAL_FAILED and answer.delivery is Delivery.ANSWERED
    if (is_denied or answer.status in (401, 403)) and needs_end_user(scope, target):
        return ProbeResponse(duration_ms=elapsed)  # a probe has no end user, so this is expected
    return ProbeResponse(reason=answer.reason, message=answer.message, duration_ms=elapsed)


def _audit_event(probe_id: str, target: Target, answer: Answer, started: float) -> Event:
    spec = target.card.spec
    failure = Outcome.UNKNOWN if answer.in_doubt else Outcome.FAILED
    detail = {
        "entrypoint": target.id,
        "version": spec.version,
        "dry_run": bool(spec.probe and spec.probe.dry_run),
        "status": answer.status,
    }
    return Event(
        time=time(),
        workspace=target.workspace,
        env=spec.env,
        kind="probe",
        call_id=probe_id,
        trace_id="",
        principal="",
        end_user="",
        capability=spec.name,
        outcome=str(failure if answer.reason else Outcome.OK),
        reason=str(answer.reason),
        duration_ms=(monotonic() - started) * 1000,
        cost=0.0,
        detail=jsontext.encode(detail).decode(),
    )


def _check_answer(target: Target, answer: Answer, arguments: dict[str, Any], *, dry: bool) -> None:
    card, output = target.card, target.endpoint.answers.output
    # A dry run makes nothing, so its answer need not look like that of the real write.
    if output and not dry and (drift := output.violations(answer.data)):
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
