"""One capability's page."""

import asyncio
from typing import Any

from agent_reach.errors import ReachError
from agent_reach.lessons import list_lessons
from agent_reach.resources import Examples, KeptExamples
from agent_reach.v1.learning_pb2 import LessonFilter
from reach_core.access.rpcs import OPERATORS, RPC_ROLES, require_role
from reach_core.catalog.records import reference
from reach_core.enrichment.state import label_of
from reach_core.latency import percentile
from reach_edge.console import plots
from reach_edge.console.call_log import logged_calls
from reach_edge.console.catalogue import CapabilityRow, named, row_of, traffic
from reach_edge.console.forms import fields_of
from reach_edge.console.page_request import Page, PageRequest, panel


async def show(request: PageRequest) -> Page:
    require_role(request.caller, RPC_ROLES["GetHealth"], "A capability's page")
    row = named(request)
    request = request.with_fields({**request.fields, "env": row.env})
    scope = request.catalog.scope(request.caller.workspace, row.env)
    listing = scope.listings[row.name]
    values: dict[str, Any] = {
        "row": row,
        "health": await panel(request.client.health(request["name"], env=row.env)),
        "inputs": fields_of(row.spec.input_schema if row.spec else None),
        "outputs": fields_of(row.spec.output_schema if row.spec else None),
        "majors": {
            reference(each.name, each.major): row_of(request, scope, each)
            for each in listing.majors.values()
            if each.is_seen_by(request.caller)
        },
        "serving": listing.serving(request.caller).major,
        "unseen": _hidden_capabilities(request, row),
        "since": {},
        "examples": {},
    }
    if request.caller.roles & OPERATORS:
        values |= await _for_operators(request, row)
        if written := scope.resource(Examples, row.name):
            values["examples"][label_of(written)] = written.examples
        if kept := scope.resource(KeptExamples, row.name):
            values["examples"]["Examples kept from calls"] = kept.examples
    return Page("capability.html", values)


async def _for_operators(request: PageRequest, row: CapabilityRow) -> dict[str, Any]:
    about: dict[str, Any] = {"capability": row.name, "env": row.env}
    panels: dict[str, Any] = {
        "traffic": traffic(request, row.name),
        "changes": request.events(500, kind="health", **about),
        "drift": request.events(10, kind="drift", **about),
        "recent": logged_calls(request, 8, **about),
        "versions": request.client.history(reference(row.name, row.entry.major), env=row.env),
        "lessons": list_lessons(request.client, LessonFilter(**about), 20),
        "callers": _callers(request, row),
    }
    values = dict(zip(panels, await asyncio.gather(*map(panel, panels.values())), strict=True))
    if not isinstance(changes := values["changes"], ReachError):
        # Major versions share their entrypoints' ids.
        changes.rows[:] = [
            each
            for each in changes.rows
            if each["detail"].get("version", "").partition(".")[0] in ("", str(row.entry.major))
        ]
        start = request.now - plots.period_of(request["period"]).seconds
        values["strips"] = plots.health_strips(changes.rows, start, request.now)
        values["since"] = plots.states_since(changes.rows)
    return values


def _hidden_capabilities(request: PageRequest, row: CapabilityRow) -> set[str]:
    """The capabilities that a workflow calls, and whose names the user may not learn."""
    if row.spec is None or request.caller.oversees:
        return set()
    scope = request.catalog.scope(request.caller.workspace, row.env)
    called = {part.call for step in row.spec.steps for part in (step, step.compensate) if part}
    return {
        name
        for name in called
        if not ((entry := scope.find(name, request.caller)) and entry.is_seen_by(request.caller))
    }


async def _callers(request: PageRequest, row: CapabilityRow) -> list[dict[str, Any]]:
    seconds = plots.period_of(request["period"]).seconds
    usage = await request.usage(seconds, env=row.env, capability=row.name, by_principal=True)
    return [
        {
            "name": group.principal,
            "calls": group.count,
            "ok": sum(each.count for each in group.endings if each.outcome == "OK"),
            "cost": group.cost,
            "p95": percentile(group.latencies, 0.95),
        }
        for group in sorted(usage.groups, key=lambda group: -group.count)[:20]
    ]
