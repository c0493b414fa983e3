"""Which limits a call draws from, and what it is told about them."""

import asyncio
import math
from collections.abc import Sequence
from functools import lru_cache
from time import monotonic

from agent_reach.durations import parse_duration, roughly
from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Capability, Quota
from agent_reach.results import Delivery
from executor_svc.admission.buckets import Limit, wait_for
from executor_svc.admission.counters import Counters
from executor_svc.context import Call, Mode
from executor_svc.meter import Meter, most_units
from reach_core.access.decision import Decision
from reach_core.catalog.caller import Caller, Session
from reach_core.catalog.card import Card
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Catalog, CompiledQuota
from reach_core.executor_api import Budget, Remaining

WARN_FROM = 0.7
_WARN_BELOW = 1 - WARN_FROM + 1e-3
# A call that was parked within a session may run after it, and draws from the same budget.
_PARKED_AFTER_SESSION = 7 * 86400.0
_CACHE_SIZE = 4096
_RESERVES = (
    " This call must reserve {:,.10g}, the most that it can cost, beside what calls under way have"
    " reserved. A shorter input, or a lower limit on the answer, reserves less."
)

Place = tuple[str, str]  # workspace and environment


def limits_on(catalog: Catalog, caller: Caller, decision: Decision) -> list[Limit]:
    scope, spec = decision.scope, decision.card.spec
    session = caller.session
    # A delegated call draws on the limits of the session's original caller.
    limits = _session_limits(caller.lineage[0], session, decision.card) if session else []
    if not spec.cost:
        return limits
    place, principal = (scope.workspace, scope.env), caller.principal
    if spec.rate_limit:
        limits.append(_rate_limit(place, spec.name, spec.rate_limit, spec.burst, spec.cost))
    for allowance in catalog.quotas_on(scope, principal, spec.name):
        limits += _allowed(place, allowance, principal, spec.cost)
    return limits


@lru_cache(maxsize=_CACHE_SIZE)
def _rate_limit(place: Place, name: str, rate: str, burst: float | None, cost: float) -> Limit:
    count, _, unit = rate.partition("/")
    return Limit(
        f"{'/'.join(place)}/card/{name}",
        f"the rate limit of {name} ({rate})",
        cost,
        burst or max(int(count), cost),
        int(count) / parse_duration(f"1{unit}"),
    )


@lru_cache(maxsize=_CACHE_SIZE)
def _allowed(
    place: Place, allowance: CompiledQuota, principal: str, cost: float
) -> tuple[Limit, ...]:
    return tuple(_quota_limits(place, allowance.spec, principal, cost).values())


def _quota_limits(place: Place, quota: Quota, principal: str, cost: float) -> dict[str, Limit]:
    limits = {}
    whose = "" if quota.principals is None else principal
    key = f"{'/'.join(place)}/quota/{quota.env}/{quota.name}/{whose}"
    if rate := quota.per_minute or 0:
        label = f"quota {quota.name!r} ({rate:g} a minute)"
        limits["minute"] = Limit(f"{key}/m", label, cost, quota.burst or rate, rate / 60)
    if rate := quota.per_day or 0:
        label = f"quota {quota.name!r} ({rate:g} a day)"
        limits["day"] = Limit(f"{key}/d", label, cost, rate, rate / 86400)
    return limits


async def left_of(
    counters: Counters, workspace: str, budgets: Sequence[Budget]
) -> list[dict[str, Remaining]]:
    asked = [_quota_limits((workspace, env), quota, who, 0) for env, quota, who in budgets]
    limits = [limit for each in asked for limit in each.values()]
    tokens = dict(zip(limits, await counters.peek(limits), strict=True)) if limits else {}
    return [
        {period: Remaining(max(tokens[limit], 0), limit.capacity) for period, limit in each.items()}
        for each in asked
    ]


async def left_of_cards(
    counters: Counters, workspace: str, cards: Sequence[Capability]
) -> list[Remaining]:
    limits = [
        _rate_limit((workspace, each.env), each.name, each.rate_limit or "", each.burst, each.cost)
        for each in cards
    ]
    left = await counters.peek([each._replace(cost=0) for each in limits]) if limits else []
    return [Remaining(max(n, 0), each.capacity) for each, n in zip(limits, left, strict=True)]


def _session_limits(caller: Caller, session: Session, card: Card) -> list[Limit]:
    limits, key, until = [], f"session/{session.id}", session.expires + _PARKED_AFTER_SESSION
    if session.budget is not None and card.spec.cost:
        label = f"the session's budget ({session.budget:g})"
        limits.append(Limit(key, label, card.spec.cost, session.budget, until=until))
    if not caller.is_granted(card) and (active := caller.session_grant_for(card)):
        calls = active.grant.calls
        label = f"the session's grant ({calls} call{'s' * (calls > 1)})"
        key = f"{key}/{active.position}"
        limits.append(Limit(key, label, 1, calls, until=session.expires, counts_calls=True))
    return limits


def _for_units(limits: list[Limit], units: float) -> list[Limit]:
    """Those of a metered call's limits that count cost, each for so many units."""
    return [each._replace(cost=each.cost * units) for each in limits if not each.counts_calls]


def _counting_calls(limits: list[Limit]) -> list[Limit]:
    return [each for each in limits if each.counts_calls]


class Quotas:
    def __init__(self, mirror: Mirror, counters: Counters) -> None:
        self._mirror = mirror
        self._counters = counters

    async def charge(self, call: Call, decision: Decision) -> list[Limit]:
        """Draw from each limit, and return them. Raises the `ReachError` that refuses the call.

        It waits for a spent quota to refill, if the caller asked to wait.
        """
        if decision.card.is_metered:
            return await self._reserve(call, decision)
        if call.mode is Mode.VERIFYING:  # Reach's own read is free
            return []
        if (dialogue := call.invocation.dialogue) and dialogue.round:  # its first round has paid
            return []
        if limits := limits_on(self._mirror.catalog, call.caller, decision):
            left = await self._draw(call, limits, strict=not decision.card.is_read)
            if not all(map(_needs_no_warning, limits, left)):
                call.warnings += _running_out(limits, left)
        call.cost = decision.card.spec.cost
        return limits

    async def _reserve(self, call: Call, decision: Decision) -> list[Limit]:
        """Gives the call its meter. The limits that it returns are for one unit."""
        limits = limits_on(self._mirror.catalog, call.caller, decision)

        async def reserve(units: float, also: Sequence[Limit] = ()) -> None:
            if drawn := [*_for_units(limits, units), *also]:
                try:
                    await self._draw(call, drawn, strict=not decision.card.is_read)
                except ReachError as refusal:
                    if refusal.reason != Reason.UNAVAILABLE:
                        refusal.message += _RESERVES.format(units * decision.card.spec.cost)
                    raise

        first = most_units(decision.routes[0])
        await reserve(first, _counting_calls(limits))
        call.meter = Meter(first, reserve, decision.card.spec.cost)
        return limits

    async def _draw(self, call: Call, limits: list[Limit], *, strict: bool) -> list[float]:
        """What is left of each."""
        _check_capacity(limits)
        # Half of the time is kept for the call itself.
        max_wait = max(min(call.invocation.wait, (call.deadline - monotonic()) / 2), 0.0)
        is_dry = call.mode is Mode.DRY
        left = await self._counters.take(limits, -1 if is_dry else max_wait, strict=strict)
        if min(left) < 0 and (wait := _check_wait(limits, left, max_wait)) and not is_dry:
            await asyncio.sleep(wait)
        return left

    async def settle(self, call: Call, meter: Meter, charged: list[Limit]) -> None:
        """Gives back what a metered call did not use, or draws what it used beyond that."""
        call.cost = meter.used * meter.unit_cost
        limits = _for_units(charged, meter.reserved - meter.used)
        if not meter.used and _sent_nothing(call):
            limits += _counting_calls(charged)
        if limits and (left := await self._counters.give_back(limits)):
            call.warnings += _running_out(limits, left)

    async def refund_if_unsent(self, call: Call, charged: list[Limit]) -> None:
        """A call that never reached its provider costs nothing."""
        if _sent_nothing(call):
            call.cost = 0.0
            if charged:
                await self._counters.give_back(charged)


def _sent_nothing(call: Call) -> bool:
    return all(each.delivery is Delivery.NOT_SENT for each in call.attempts)


def refusal_by(limits: list[Limit], left: list[float]) -> ReachError | None:
    """How a call that does not wait would be refused, given what `Counters.peek` found."""
    try:
        _check_capacity(limits)
        _check_wait(limits, left, 0.0)
    except ReachError as refusal:
        return refusal
    return None


def _check_capacity(limits: list[Limit]) -> None:
    for limit in limits:
        if limit.cost > limit.capacity and not limit.until:
            raise ReachError(
                Reason.QUOTA_EXCEEDED,
                f"One call costs {limit.cost:g}, which is more than {limit.label} ever holds.",
            )


def _check_wait(limits: list[Limit], left: list[float], max_wait: float) -> float:
    wait, tightest = max(zip(map(wait_for, limits, left), limits, strict=True))
    if wait == math.inf:
        raise ReachError(
            Reason.BUDGET_SPENT, f"Too little of {tightest.label} is left. Ask for a new session."
        )
    if wait > max_wait:
        raise ReachError(
            Reason.QUOTA_EXCEEDED,
            f"All of {tightest.label} is used. There is room again in {roughly(wait)}.",
            retry_after=math.ceil(wait * 1000) / 1000,
        )
    return wait


def _running_out(limits: list[Limit], left: list[float]) -> list[str]:
    return [
        f"{min(1 - tokens / limit.capacity, 1.0):.0%} of {limit.label} is used."
        for limit, tokens in zip(limits, left, strict=True)
        if not _needs_no_warning(limit, tokens)
    ]


def _needs_no_warning(limit: Limit, tokens: float) -> bool:
    return tokens > limit.capacity * _WARN_BELOW
