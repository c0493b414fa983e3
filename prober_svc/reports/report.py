"""The report, from a catalogue and rolled-up calls. Free of I/O."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agent_reach.errors import shorten
from agent_reach.v1.report_pb2 import Usage
from prober_svc.reports.totals import CallTotals, share, total, totals_by
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.entry_health import health_in
from reach_core.catalog.health import State, Verdict
from reach_core.catalog.links import links_of
from reach_core.catalog.model import Scope

WEIGHTS = {"coverage": 30, "success_rate": 50, "in_use": 20}
FORMULA = "30 x coverage + 50 x success rate + 20 x share in use, over the last 24 hours"
DEFAULT_LIMIT, MAX_LIMIT = 10, 200
_MOST_DEPENDENTS = 20

CapabilityKey = tuple[str, str]  # an environment and a capability's name
Row = dict[str, Any]


class Miss(NamedTuple):
    """An intent that found nothing."""

    time: str
    env: str
    principal: str
    intent: str
    nearest: Sequence[str]


@dataclass(frozen=True, slots=True)
class ReportData:
    """A report's input, limited to what its reader may see.

    Usage is grouped by environment, capability and principal.
    """

    scopes: Sequence[Scope]
    verdicts: Mapping[str, Verdict]
    period: Sequence[Usage]
    last_day: Sequence[Usage]
    misses: Sequence[Miss] = ()  # newest first


class _Listed(NamedTuple):
    card: Card | None  # None if it is quarantined
    owner: str
    enabled: bool
    state: State


def build_report(
    data: ReportData, *, owner: str = "", agent: Caller | None = None, limit: int = DEFAULT_LIMIT
) -> Row:
    everything = _catalogue(data)
    listed = {key: each for key, each in everything.items() if _concerns(each, owner, agent)}

    def counts(env: str, principal: str, names: Iterable[str]) -> bool:
        if owner:
            return any((env, name) in listed for name in names)
        return agent is None or principal == agent.principal

    period, last_day = (
        [each for each in groups if counts(each.env, each.principal, [each.capability])]
        for groups in (data.period, data.last_day)
    )
    misses = [each for each in data.misses if counts(each.env, each.principal, each.nearest)]
    used = totals_by((each for each in period if each.capability), _key_of)

    def top(measure: Callable[[CallTotals], float]) -> list[Row]:
        ranked = ((-value, key) for key, totals in used.items() if (value := measure(totals)))
        return [
            _capability(key, everything.get(key), used[key])
            for _, key in heapq.nsmallest(limit, ranked)
        ]

    overall = not (owner or agent)
    return {
        "score": _score(listed, last_day) | {"formula": FORMULA},
        "totals": total(period).summary(),
        "most_called": top(lambda totals: totals.calls),
        "least_reliable": top(lambda totals: totals.failed and totals.failure_rate_lower_bound()),
        "argument_errors": top(lambda totals: totals.argument_errors),
        "most_costly": top(lambda totals: totals.cost),
        "fallbacks": top(lambda totals: totals.fallbacks),
        "timeouts": top(lambda totals: totals.calls if totals.suggested_timeout() else 0),
        "dependencies": _dependencies(everything, listed, period, limit),
        "missed_intents": _missed(misses, limit),
        "owners": _owners(listed, period, last_day) if overall else [],
        "agents": [] if agent else _agents(period),
    }


def _key_of(usage: Usage) -> CapabilityKey:
    return usage.env, usage.capability


def _catalogue(data: ReportData) -> dict[CapabilityKey, _Listed]:
    found = {}
    for scope in data.scopes:
        for name, listing in scope.listings.items():
            entry = listing.default
            owner = entry.card.spec.owner if entry.card else ""
            state = health_in(scope, entry, data.verdicts).state
            found[scope.env, name] = _Listed(entry.card, owner, entry.enabled, state)
    return found


def _concerns(listed: _Listed, owner: str, agent: Caller | None) -> bool:
    if agent:
        card = listed.card
        return card is not None and agent.reaches(card.spec.env) and agent.may_call(card)
    return owner in ("", listed.owner)


def _score(listed: Mapping[CapabilityKey, _Listed], last_day: Sequence[Usage]) -> Row:
    """A part that has nothing to be measured on is left out, and the others share its weight."""
    states = {
        key: each.state
        for key, each in listed.items()
        # A workflow has no health of its own, and its steps are counted already.
        if each.enabled and not (each.card and each.card.flow)
    }
    covered = sum(state in (State.HEALTHY, State.DEGRADED) for state in states.values())
    used = len(states.keys() & set(map(_key_of, last_day)))
    day = total(last_day)
    parts = {
        "coverage": share(covered, len(states)),
        "success_rate": share(day.ok, day.ok + day.failed),
        "in_use": share(used, len(states)),
    }
    known = [(WEIGHTS[name], part) for name, part in parts.items() if part is not None]
    weight = sum(weight for weight, _ in known)
    value = round(100 * sum(w * part for w, part in known) / weight) if states else None
    return {"value": value, **parts, "capabilities": len(states), "covered": covered, "used": used}


def _capability(key: CapabilityKey, listed: _Listed | None, totals: CallTotals) -> Row:
    card = listed.card if listed else None
    return {
        "name": key[1],
        "env": key[0],
        "owner": shorten(listed.owner) if listed else "",
        "state": listed.state.value if listed else None,
        **totals.summary(),
        "timeout_seconds": card.endpoints[0].timeout if card and card.endpoints else None,
        "suggested_timeout_seconds": totals.suggested_timeout(),
    }


def _dependencies(
    everything: Mapping[CapabilityKey, _Listed],
    listed: Mapping[CapabilityKey, _Listed],
    period: Sequence[Usage],
    limit: int,
) -> list[Row]:
    """The agents and cards that depend on each capability. Either end of a link may be listed."""
    agents: dict[CapabilityKey, Counter[str]] = defaultdict(Counter)
    for usage in period:
        if usage.capability and (calls := total([usage]).calls):
            agents[_key_of(usage)][usage.principal] += calls
    cards: dict[CapabilityKey, list[tuple[str, str]]] = defaultdict(list)
    for (env, name), each in everything.items():
        for field, needed in links_of(each.card) if each.card and each.enabled else ():
            if field != "successor" and ((env, name) in listed or (env, needed) in listed):
                cards[env, needed].append((name, field))
    ranked = ((-len(agents[at]) - len(cards[at]), at) for at in agents.keys() | cards.keys())
    return [
        {
            "name": key[1],
            "env": key[0],
            "dependents": -count,
            "agents": dict(agents[key].most_common(_MOST_DEPENDENTS)),
            "cards": [
                {"name": name, "by": field} for name, field in sorted(cards[key])[:_MOST_DEPENDENTS]
            ],
        }
        for count, key in heapq.nsmallest(limit, ranked)
    ]


def _missed(misses: Sequence[Miss], limit: int) -> list[Row]:
    alike: dict[str, list[Miss]] = defaultdict(list)
    for miss in misses:
        alike[" ".join(miss.intent.casefold().split()).strip(" .?!\u3002\uff1f\uff01")].append(miss)
    return [
        {
            "intent": group[0].intent,
            "count": len(group),
            "last_time": group[0].time,
            "agents": sorted({each.principal for each in group})[:_MOST_DEPENDENTS],
            "nearest": list(group[0].nearest),
        }
        for group in heapq.nlargest(limit, alike.values(), key=len)
    ]


def _owners(
    listed: Mapping[CapabilityKey, _Listed], period: Sequence[Usage], last_day: Sequence[Usage]
) -> list[Row]:
    owned: dict[str, dict[CapabilityKey, _Listed]] = defaultdict(dict)
    for key, each in listed.items():
        owned[each.owner][key] = each

    def by_owner(groups: Sequence[Usage]) -> dict[str, list[Usage]]:
        found = defaultdict(list)
        for usage in groups:
            if each := listed.get(_key_of(usage)):
                found[each.owner].append(usage)
        return found

    periods, days = by_owner(period), by_owner(last_day)
    return _busiest(
        {
            "name": shorten(owner),
            "capabilities": len(cards),
            "score": _score(cards, days[owner])["value"],
            **total(periods[owner]).summary(),
        }
        for owner, cards in owned.items()
    )


def _agents(period: Sequence[Usage]) -> list[Row]:
    breadth = Counter(usage.principal for usage in period if usage.capability)
    return _busiest(
        {"name": name, "capabilities": breadth[name], **totals.summary()}
        for name, totals in totals_by(period, lambda usage: usage.principal).items()
    )


def _busiest(rows: Iterable[Row]) -> list[Row]:
    return heapq.nsmallest(MAX_LIMIT, rows, key=lambda row: (-row["calls"], row["name"]))
