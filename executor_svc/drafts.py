"""Checking a card before it goes live, for `reach apply --probe`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from agent_reach.errors import ReachError, shorten
from agent_reach.v1.executor_pb2 import ProbeResponse
from reach_core.catalog.builder import CatalogBuilder
from reach_core.catalog.model import Catalog, Scope, Target

Check = Callable[[Scope, Target], Awaitable[ProbeResponse]]


async def faults_of_draft(live: Catalog, records: Mapping[str, str], check: Check) -> list[str]:
    """The draft is compiled apart, so no caller can reach it."""
    faults: list[str] = []
    for draft in CatalogBuilder().apply(1, records).all_scopes():
        scope = live.scope(draft.workspace, draft.env)
        scope = replace(scope, credentials={**scope.credentials, **draft.credentials})
        for entry in draft.entries():
            if entry.quarantined:
                faults.append(f"The executor cannot read it: {entry.quarantined}")
            found = await asyncio.gather(*(_fault(scope, each, check) for each in entry.targets))
            faults += filter(None, found)
    return faults


async def _fault(scope: Scope, target: Target, check: Check) -> str:
    try:
        found = await check(scope, target)
    except ReachError as error:
        return f"Its entrypoint {target.id} could not be probed. {error.message}"
    said = shorten(found.message, 500).rstrip(".")
    return found.reason and f"Its entrypoint {target.id} failed its probe ({found.reason}): {said}."
