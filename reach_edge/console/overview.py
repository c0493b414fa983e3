"""The first page, and the quotas."""

import asyncio
from collections import Counter
from typing import Any, NamedTuple

from agent_reach.errors import Reason
from agent_reach.resources import Capability
from agent_reach.v1.report_pb2 import GetUsageResponse, Usage
from reach_core.access.scopes import reachable_scopes
from reach_core.catalog.model import CompiledQuota
from reach_core.executor_api import Budget
from reach_edge.console.catalogue import CapabilityRow, listed, traffic
from reach_edge.console.page_request import Page, PageRequest, panel
from reach_edge.console.plots import period_of

_MAX_ROWS = 200


async def overview(request: PageRequest) -> Page:
    report, plot, rows = await asyncio.gather(
        panel(request.report(period_of(request["period"]).seconds)),
        panel(traffic(request)),
        panel(listed(request)),
    )
    values: dict[str, Any] = {"report": report, "traffic": plot, "rows": rows}
    if isinstance(rows, list):
        values["states"] = Counter(row.state for row in rows)
        values["troubles"] = _troubles(rows)
    return Page("overview.html", values)


def _troubles(rows: list[CapabilityRow]) -> list[list[CapabilityRow]]:
    """Those with the same trouble together, so that one dead provider hides no other."""
    groups: dict[tuple[str, ...], list[CapabilityRow]] = {}
    for row in rows:
        if row.state in ("UNREACHABLE", "DEGRADED"):
            family = row.name.partition(".")[0]
            groups.setdefault((row.env, family, row.state, row.reason), []).append(row)
    return list(groups.values())


class Spending(NamedTuple):
    budget: Budget
    day: float
    refused: float


class LimitedCard(NamedTuple):
    spec: Capability
    refused: int


async def quotas(request: PageRequest) -> Page:
    grouping = dict.fromkeys(("by_env", "by_capability", "by_principal", "without_latencies"), True)
    day = await request.usage(86400, env=request["env"], **grouping)
    values = await asyncio.to_thread(_limits, request, day)
    budgets = [row.budget for row in values["rows"][:_MAX_ROWS]]
    left = await panel(request.executor.quotas_left(request.caller, budgets))
    limited = [row.spec for row in values["cards"][:_MAX_ROWS]]
    values["cards_left"] = await panel(request.executor.rate_limits_left(request.caller, limited))
    return Page("quotas.html", values | {"left": left, "partial": bool(day.next_page_token)})


def _limits(request: PageRequest, day: GetUsageResponse) -> dict[str, Any]:
    rows, cards = [], []
    refusals: Counter[tuple[str, str]] = Counter()
    for group in day.groups:
        refusals[group.env, group.capability] += _refused(group)
    for scope in reachable_scopes(request.catalog, request.caller, request["env"]):
        for allowance in request.catalog.all_quotas(scope):
            daily, refused = _spent(allowance, scope.env, day)
            rows += [
                Spending(Budget(scope.env, allowance.spec, who), daily[who], refused[who])
                for who in sorted(daily) or [""]
            ]
        cards += [
            LimitedCard(each.card.spec, refusals[scope.env, each.name])
            for each in scope.entries()
            if each.card and each.card.spec.rate_limit
        ]
    cards.sort(key=lambda row: (-row.refused, row.spec.name))
    rows.sort(key=lambda row: (-row.refused, -row.day))
    return {"rows": rows, "cards": cards, "most": _MAX_ROWS}


def _spent(allowance: CompiledQuota, env: str, usage: GetUsageResponse) -> tuple[Any, Counter[str]]:
    """Cost and refused calls, by principal; under "" if all share the quota."""
    cost: Any = Counter()
    refused: Counter[str] = Counter()
    for group in usage.groups:
        if group.env == env and allowance.covers(group.principal, group.capability):
            who = "" if allowance.principals is None else group.principal
            cost[who] += group.cost
            refused[who] += _refused(group)
    return cost, refused


def _refused(group: Usage) -> int:
    return sum(each.count for each in group.endings if each.reason == Reason.QUOTA_EXCEEDED)
