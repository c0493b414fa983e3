"""One attempt at one entrypoint: whether it may start, how long it gets, and what it shows."""

import math
from collections.abc import Callable
from functools import partial
from time import monotonic, time

from agent_reach.durations import roughly
from agent_reach.errors import Reason
from agent_reach.reasons import Sign, meaning_of
from agent_reach.resources import Idempotency
from agent_reach.results import Attempt, Delivery
from executor_svc.answers.shaping import Shaped, read_answer, read_large_answer
from executor_svc.context import Call, Exchange
from executor_svc.credentials.credentials import calls_as_person, credential_of, needs_end_user
from executor_svc.delivery.breaker import Mark
from executor_svc.delivery.items import ItemCheck
from executor_svc.delivery.sender import Sender
from executor_svc.delivery.target_state import TargetState
from executor_svc.delivery.time_to_answer import too_late
from reach_core.access.decision import Decision, Route
from reach_core.catalog.card import Card
from reach_core.catalog.model import Scope, Target
from reach_core.loop_lag import LoopLag
from reach_core.providers.adapter import Answer, Outbound
from reach_core.providers.turns import Turn

LOGIN_FAULTS = (Reason.CREDENTIAL_FAILED, Reason.END_USER_REQUIRED)


class Attempts:
    def __init__(self, sender: Sender, lag: LoopLag, executors: Callable[[], int]) -> None:
        self._sender = sender
        self._lag = lag
        self._executors = executors

    async def make(
        self, call: Call, decision: Decision, route: Route, state: TargetState, *, is_last: bool
    ) -> tuple[Answer, Shaped | None]:
        """`is_last` says that the call has nowhere else to go."""
        target, shaped = route[0], None
        started = state.used = monotonic()
        if is_last and state.trial and state.breaker.wait(call.caller.account, started):
            await state.trial_ended(started, call.deadline)
            started = monotonic()
        if (answer := self._refusal(call, decision, target, state, started)) is None:
            timeout = _timeout(target, call.deadline - started, is_last=is_last)
            answer, shaped = await self._send(call, decision, route, state, timeout, started)
        elapsed = round((monotonic() - started) * 1000, 3)
        call.attempts.append(
            Attempt(
                target.id, answer.delivery, answer.status, answer.reason, answer.message, elapsed
            )
        )
        call.exchanges.append(Exchange(target, answer))
        return answer, shaped

    def _refusal(
        self, call: Call, decision: Decision, target: Target, state: TargetState, now: float
    ) -> Answer | None:
        if state.host.in_flight * self._executors() >= target.endpoint.spec.max_concurrency:
            message = f"{state.host.in_flight} requests to its provider are already under way"
            return Answer(Delivery.NOT_SENT, Reason.OVERLOADED, message, retry_after=0.2)
        if state.breaker.is_down and (wait := state.breaker.wait(call.caller.account, now)):
            return circuit_open(decision, state, wait)
        # A write that is already in doubt has nothing to lose.
        if target.card.is_read or any(each.answer.in_doubt for each in call.exchanges):
            return None
        usual, lag = state.known_usual(now), self._lag.current(now)
        return too_late(call.deadline - now, now - call.started, usual, lag)

    async def _send(
        self,
        call: Call,
        decision: Decision,
        route: Route,
        state: TargetState,
        timeout: float,
        started: float,
    ) -> tuple[Answer, Shaped | None]:
        target, arguments = route
        scope, card, account = decision.scope, target.card, call.caller.account
        headers = _headers(call, target)
        outbound = Outbound(
            target, arguments, timeout, headers=headers, caller=call.caller, asked=call.asked
        )
        outbound.large = call.large
        if not (card.is_read or target.endpoint.stated_timeout):
            # A write that has been sent cannot fall back, so it has no time to save.
            outbound.extra_time = max(int((call.deadline - started - timeout) * 100) / 100, 0.0)
        outbound.listener = call.invocation.listener
        turn = outbound.turn = self._sender.turn(target, call.deadline)
        extended = call.extended
        if dialogue := call.invocation.dialogue:
            outbound.dialogue, outbound.extend = dialogue, partial(_extend, call, turn)
            outbound.screens = decision.screens
        stream = ItemCheck(call, outbound) if call.emit else None
        trial = state.begin_trial(started) if state.breaker.starting(account, started) else None
        lag_before = self._lag.total(started)
        state.in_flight += 1
        state.host.in_flight += 1
        try:
            answer = await self._sender.send(scope, outbound)
            now = monotonic()
            loop_lag = self._lag.total(now) - lag_before
            lag = loop_lag + turn.seconds + call.extended - extended
            if stream:
                stream.conclude(answer)
            if turn.held:
                shaped = await turn.run(
                    0, read_large_answer, target.endpoint.answers, answer, time()
                )
            else:
                shaped = read_answer(target.endpoint.answers, answer, time())
            if answer.reason:
                _apply_card(call, card, answer)
                _name_own_lag(answer, loop_lag, now - started)
            if answer.is_rate_limit and answer.retry_after:
                whose = call.caller.person if calls_as_person(scope, target) else ""
                state.pause(credential_of(scope, target), whose, answer.retry_after, now)
            mark = _mark(scope, target, answer, timeout, now - started, lag, started - call.started)
            state.breaker.record(account, mark, card.breaker_failures, now)
        finally:
            turn.close()
            state.in_flight -= 1
            state.host.in_flight -= 1
            if trial:
                state.end_trial(trial)
        if mark is not Mark.NONE:
            # Stale data does not open the breaker, but counts against the provider's health.
            failed = mark not in (Mark.GOOD, Mark.SLOW) or answer.reason == Reason.STALE_DATA
            state.note(answer, failed=failed, seconds=max(now - started - lag, 0.0), now=now)
        return answer, shaped


def _extend(call: Call, turn: Turn, seconds: float) -> float:
    turn.deadline += seconds
    return call.extend(seconds)


def circuit_open(decision: Decision, state: TargetState, wait: float) -> Answer:
    if verdict := decision.out_of_routing:
        reason, message = verdict.reason, verdict.message
    else:
        cause = f" ({state.last_fault})" if state.last_fault else ""
        reason = Reason.CIRCUIT_OPEN
        message = f"The provider is being rested after repeated faults{cause}"
    return Answer(Delivery.NOT_SENT, reason, message, retry_after=_rounded_up(wait))


def rate_limited(wait: float) -> Answer:
    message = f"The provider's rate limit was reached, and it asks to wait {roughly(wait)} more"
    return Answer(Delivery.NOT_SENT, Reason.UNAVAILABLE, message, retry_after=_rounded_up(wait))


def _rounded_up(seconds: float) -> float:
    return math.ceil(seconds * 10) / 10


def _timeout(target: Target, left: float, *, is_last: bool) -> float:
    """The usual timeout saves time for a fallback. Asking again makes no answer come sooner."""
    if not is_last or target.endpoint.spec.timeout:
        return min(target.endpoint.timeout, left)
    return int(left * 100) / 100 if left > 1 else left  # adapters cache what they make of it


def _headers(call: Call, target: Target) -> dict[str, str]:
    headers = {"x-reach-env": call.env, "x-reach-trace": call.trace_id}
    if call.traceparent:
        headers["traceparent"] = call.traceparent
    if target.endpoint.spec.idempotency is Idempotency.HEADER:
        headers["idempotency-key"] = f'"{call.key or call.id}"'
    if version := call.invocation.expected_version:
        headers["if-match"] = version if version.endswith('"') else f'"{version}"'
    return headers


def _apply_card(call: Call, card: Card, answer: Answer) -> None:
    """What the card says of a failure."""
    if card.retry.statuses and answer.delivery is Delivery.ANSWERED and answer.status >= 300:
        answer.retryable = answer.status in card.retry.statuses
    # Not for a workflow's step: its run must know whether there is anything to undo.
    if answer.is_own_error and card.allows_repeats and not (card.is_read or call.depth):
        answer.reason = Reason.PROVIDER_ERROR


def _name_own_lag(answer: Answer, lag: float, elapsed: float) -> None:
    """Without it, an operator would look for the fault at a provider that may be well."""
    is_silence = answer.reason == Reason.TIMEOUT and answer.delivery is not Delivery.ANSWERED
    if is_silence and lag > elapsed / 2:
        cause = f"Reach itself was too busy to listen for {roughly(lag)}"
        answer.message = f"{answer.message.rstrip('.')}. {cause}"


def _mark(
    scope: Scope,
    target: Target,
    answer: Answer,
    timeout: float,
    elapsed: float,
    lag: float,
    spent: float,
) -> Mark:
    """`lag` is how much of `elapsed` is no fault: a late event loop, a large answer, or a person.

    `spent` is how much of the call's deadline had passed before the attempt.
    """
    sign = meaning_of(answer.reason).sign if answer.reason else Sign.UP
    if sign is Sign.UP:
        slow = elapsed - lag > target.endpoint.slow_after and not answer.is_stream
        return Mark.SLOW if slow else Mark.GOOD
    # A timeout is the provider's fault only if neither the caller nor Reach took its time away.
    allowed = min(target.endpoint.timeout, target.card.deadline)
    if timeout != target.endpoint.timeout and not target.endpoint.spec.timeout:
        allowed = max(allowed, target.card.deadline - spent)  # it ran until the call's deadline
    timed_out = elapsed >= timeout * 0.75 and answer.retryable
    if timed_out and timeout - lag < allowed * 0.8:
        return Mark.NONE
    # A provider that says how long to wait gets just that. One person's limit is theirs alone.
    if answer.is_rate_limit and (answer.retry_after or calls_as_person(scope, target)):
        return Mark.NONE
    # A refusal of one end user's token says nothing of the provider.
    if answer.reason in LOGIN_FAULTS and (
        answer.delivery is Delivery.NOT_SENT or needs_end_user(scope, target)
    ):
        return Mark.NONE
    # Nor does one caller's excess of delegated tasks, or an answer that got no turn.
    if answer.reason == Reason.OVERLOADED:
        return Mark.NONE
    if sign is Sign.NOTHING:
        return Mark.NONE
    is_unreached = answer.delivery is Delivery.NOT_SENT and answer.reason == Reason.UNAVAILABLE
    return Mark.UNREACHED if is_unreached else Mark.FAILED
