"""Sources: listing them, adding one, and reviewing and adopting their changes."""

import asyncio
from hashlib import sha256
from typing import Any
from urllib.parse import urlencode

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.resources import Source
from agent_reach.v1.registry_pb2 import GetRequest, GetResponse, SourceStatus
from reach_core.access.scopes import reachable_scopes
from reach_edge.console.page_request import Page, PageRequest, panel

# Only those that an address describes. A file or a command is for `reach add`.
_KINDS = {"openapi": "OpenAPI", "mcp": "MCP", "grpc": "gRPC", "a2a": "A2A"}


async def show(request: PageRequest, refusal: ReachError | None = None) -> Page:
    sources = [
        each
        for scope in reachable_scopes(request.catalog, request.caller, request["env"])
        for each in scope.resources.values()
        if isinstance(each, Source)
    ]
    sources.sort(key=lambda each: (each.name, each.env))
    states = await asyncio.gather(*(panel(_status(request, each)) for each in sources))
    rows = list(zip(sources, states, strict=True))
    return Page("sources.html", {"rows": rows, "kinds": _KINDS, "refusal": refusal})


async def _status(request: PageRequest, source: Source) -> SourceStatus:
    asked = GetRequest(kind="Source", name=source.name, env=source.env)
    return (await request.client.connection.call(asked, GetResponse)).resource.source


async def add(request: PageRequest) -> Page | str:
    name, env, kind = request["name"].strip(), request["in_env"].strip(), request["kind"]
    source = {"kind": "Source", "name": name, "env": env}
    document: dict[str, Any] = source | {"credential": request["credential"].strip() or None}
    try:
        if kind not in _KINDS:
            raise ReachError(Reason.INVALID_REQUEST, f"A kind is one of {', '.join(_KINDS)}.")
        scope = request.catalog.scope(request.caller.workspace, env)
        if request.caller.reaches(env) and scope.resource(Source, name):
            message = f"There is already a source {shorten(name)} in {env}. Choose another name."
            raise ReachError(Reason.CONFLICT, message)
        await request.client.apply([document | {kind: {"url": request["url"].strip()}}])
    except ReachError as error:
        return await show(request, error)  # with the form as it was filled
    return f"/catalogue?{urlencode({'env': env, 'q': f'{name}.'})}"


async def review(request: PageRequest) -> Page:
    """Reads the description now. With `adopt`, it takes the changes if they are those shown."""
    name, env = request["name"], request["env"]
    found = await request.client.sync(name, env=env)
    # The registry adopts what it last showed to anyone, which may be more than this person read.
    is_outdated = bool(request["adopt"]) and request["adopt"] != _digest(found)
    if request["adopt"] and not is_outdated:
        found = await request.client.sync(name, env=env, adopt=True)
    values = {"found": found, "digest": _digest(found), "is_outdated": is_outdated}
    return Page("review.html", values)


def _digest(found: dict[str, Any]) -> str:
    return sha256(jsontext.canonical(found["pending"])).hexdigest()
