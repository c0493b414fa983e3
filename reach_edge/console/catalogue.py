"""The catalogue: listing it, searching it, and finding one capability in it."""

import asyncio
import re
from collections import Counter
from typing import NamedTuple

from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.resources import Capability
from reach_core.access.scopes import choose_scope, find_entry, reachable_scopes
from reach_core.catalog.entry_health import health_in
from reach_core.catalog.model import Entry, Scope
from reach_edge.console import plots
from reach_edge.console.page_request import Page, PageRequest

_PAGE_SIZE = 50
_WORST_FIRST = {"UNREACHABLE": 0, "DEGRADED": 1}
_words_of_name = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+").findall


class CapabilityRow(NamedTuple):
    name: str
    env: str
    spec: Capability | None  # None while it is quarantined
    state: str
    score: int
    reason: str
    entry: Entry


def row_of(request: PageRequest, scope: Scope, entry: Entry) -> CapabilityRow:
    health = health_in(scope, entry, request.catalog.verdicts)
    card = entry.card_for(request.caller) or entry.card
    state = health.state.value if entry.enabled else "DISABLED"
    spec = card.spec if card else None
    return CapabilityRow(entry.name, scope.env, spec, state, health.score, health.reason, entry)


async def listed(request: PageRequest, search: str = "") -> list[CapabilityRow]:
    """What `ListHealth` would show: the best matches first, and then the worst in health.

    It is read from the mirror, to avoid paging.
    """
    words = search.casefold().split()[:20]

    def gather() -> list[CapabilityRow]:
        rows = [
            row_of(request, scope, entry)
            for scope in reachable_scopes(request.catalog, request.caller, request["env"])
            for listing in scope.listings.values()
            if (entry := listing.serving(request.caller)).is_seen_by(request.caller)
        ]
        rows.sort(key=lambda row: (_WORST_FIRST.get(row.state, 2), row.name, row.env))
        if not words:
            return rows
        scored = [(score, row) for row in rows if (score := _relevance(row, words))]
        return [row for _, row in sorted(scored, key=lambda pair: -pair[0])]

    return await asyncio.to_thread(gather)  # so that calls go on meanwhile


def _relevance(row: CapabilityRow, words: list[str]) -> float:
    """Zero unless every word occurs. A word counts most in the name, and more in a short one."""
    spec, name = row.spec, row.name.casefold()
    title = f"{spec.display_name} {spec.description[:200]}".casefold() if spec else ""
    rest = " ".join([spec.description, spec.owner, *spec.examples]).casefold() if spec else ""
    if not all(word in name or word in title or word in rest for word in words):
        return 0
    parts = [each.casefold().removesuffix("s") for each in _words_of_name(row.name)]
    score = 100.0 * (words == [name])
    for word in words:
        if word.removesuffix("s") in parts:
            score += 8 + 4 / len(parts)
        else:
            score += 4 + len(word) / len(name) if word in name else 2 if word in title else 1
    return score


async def catalogue(request: PageRequest) -> Page:
    rows = await listed(request, request["q"])
    states = Counter(row.state for row in rows)
    rows = [row for row in rows if request["state"] in ("", row.state)]
    pages = max(-(-len(rows) // _PAGE_SIZE), 1)
    asked = request["page"][:9]
    page = min(max(int(asked), 1), pages) if asked.isdecimal() else 1
    shown = rows[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE]
    values = {"rows": shown, "count": len(rows), "states": states, "page": page, "pages": pages}
    return Page("catalogue.html", values)


def named(request: PageRequest) -> CapabilityRow:
    """The capability that the fields `name` and `env` name."""
    scope = choose_scope(request.catalog, request.caller, request["env"] or _env_of(request))
    entry = find_entry(scope, request.caller, request["name"])
    if not entry.is_seen_by(request.caller):
        message = f"{request.caller.principal!r} is not granted {shorten(entry.name)}."
        raise ReachError(Reason.PERMISSION_DENIED, message)
    return row_of(request, scope, entry)


def _env_of(request: PageRequest) -> str:
    """For a link that names no environment, the only one that has the capability."""
    having = [env for env in request.envs if request.may_open(request["name"], env)]
    if len(having) > 1:
        message = (
            f"{shorten(request['name'])} is in {' and '.join(having)}. Open it from the catalogue."
        )
        raise ReachError(Reason.ENV_REQUIRED, message)
    return next(iter(having or request.envs), "")


async def traffic(request: PageRequest, name: str = "") -> plots.Traffic:
    seconds, step = plots.period_of(request["period"])
    usage = await request.usage(seconds, env=request["env"], capability=name, step_seconds=step)
    return plots.traffic(usage, step)
