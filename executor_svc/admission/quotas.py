"""Which limits a call draws from, and what it is told about them."""

import asyncio
import math
from time import monotonic

from agent_reach.durations import parse_duration, roughly
from agent_reach.errors import ReachError, Reason
from executor_svc.admission.counters import Counters, Limit, wait_for
from executor_svc.call import Call
from reach_core.access.caller import Caller
from reach_core.access.decision import Decision
from reach_core.catalog.model import Catalog

WARN_FROM = 0.7


def limits_on(catalog: Catalog, caller: Caller, decision: Decision) -> list[Limit]:
    scope, spec = decision.scope, decision.card.spec
    allowances = catalog.allowances(scope)
    if not (spec.cost and (spec.rate_limit or allowances)):
        return []
    place, limits = f"{scope.workspace}/{scope.env}", []
    if spec.rate_limit:
        count, _, unit = spec.rate_limit.partition("/")
        label = f"the rate limit of {spec.name} ({spec.rate_limit})"
        rate = int(count) / parse_duration(f"1{unit}")
        limits.append(
            Limit(
                f"{place}/card/{spec.name}", label, rate, spec.burst or max(int(count), spec.cost)
            )
        )
    for allowance in allowances:
        quota, principals = allowance.spec, allowance.principals
        if spec.name not in allowance.capabilities:
            continue
        if principals is not None and caller.principal not in principals:
            continue
        key = f"{place}/quota/{quota.env}/{quota.name}/{caller.principal if principals else ''}"
        if rate := quota.per_minute or 0:
            label = f"quota {quota.name!r} ({rate:g} a minute)"
            limits.append(Limit(f"{key}/m", label, rate / 60, quota.burst or rate))
        if rate := quota.per_day or 0:
            limits.append(
                Limit(f"{key}/d", f"quota {quota.name!r} ({rate:g} a day)", rate / 86400, rate)
            )
    return limits


async def charge(
    counters: Counters, call: Call, limits: list[Limit], cost: float, *, dry: bool = False
) -> None:
    """Draw the cost, waiting for it if the caller asked to. Raises QUOTA_EXCEEDED."""
    for limit in limits:
        if cost > limit.capacity:
            raise ReachError(
                Reason.QUOTA_EXCEEDED,
                f"One call costs {cost:g}, which is more than {limit.label} ever holds.",
            )
    # Half of the time is kept for the call itself.
    patience = max(min(call.invocation.wait, (call.deadline - monotonic()) / 2), 0.0)
    left = await counters.take(limits, cost, -1 if dry else patience)
    wait, tightest = max(zip(map(wait_for, limits, left), limits, strict=True))
    if wait > patience:
        raise ReachError(
            Reason.QUOTA_EXCEEDED,
            f"All of {tightest.label} is used. There is room again in {roughly(wait)}.",
            retry_after=math.ceil(wait * 1000) / 1000,
        )
    for limit, tokens in zip(limits, left, strict=True):
        if (used := min(1 - tokens / limit.capacity, 1.0)) >= WARN_FROM - 1e-3:
            call.warnings.append(f"{used:.0%} of {limit.label} is used.")
    if wait and not dry:
        await asyncio.sleep(wait)
