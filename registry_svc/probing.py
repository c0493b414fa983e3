"""Has an executor check the cards of a plan before they are stored.

The registry asks, and not the client, so that only what its author may apply is ever sent.
"""

import asyncio
from collections.abc import Sequence

from agent_reach.connection import Connection
from agent_reach.errors import ReachError, Reason, Violation
from agent_reach.resources import Capability, parse_card
from agent_reach.v1.executor_pb2 import ProbeDraftRequest, ProbeDraftResponse
from reach_core.catalog.card import LONGEST_DEADLINE
from reach_core.catalog.records import Key, Kind
from registry_svc.apply import ChangePlan

_AT_ONCE = 16
_NOTHING_APPLIED = "Nothing was applied."


async def probe_plan(
    connection: Connection, plan: ChangePlan, revision: int, submitted: Sequence[Key]
) -> None:
    """Raises INVALID_RESOURCE, with a violation at each document that did not pass."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def faults_of(key: Key) -> Sequence[str]:
        if (stored := plan.writes.get(key)) is None or stored.deleted:
            return ()
        if key.kind == Kind.SOURCE:
            return ["A Source has no cards to probe until it is read; apply it without `--probe`."]
        if key.kind != Kind.CAPABILITY:
            return ()
        request = _request(plan, key, parse_card(stored.fields()), revision)
        try:
            async with turns:
                found = await connection.call(request, ProbeDraftResponse, timeout=LONGEST_DEADLINE)
        except ReachError as error:
            return [f"No executor probed it. {error.message}"]
        return found.faults

    found = await asyncio.gather(*map(faults_of, submitted))
    violations = [
        Violation(f"/{position}", f"{fault} {_NOTHING_APPLIED}")
        for position, faults in enumerate(found)
        for fault in faults
    ]
    if violations:
        raise ReachError(
            Reason.INVALID_RESOURCE, violations[0].message, violations=violations[:100]
        )


def _request(plan: ChangePlan, key: Key, card: Capability, revision: int) -> ProbeDraftRequest:
    request = ProbeDraftRequest(revision=revision)
    named = {each.credential for each in card.entrypoints if each.credential}
    for each in (key, *(key._replace(kind=Kind.CREDENTIAL, name=name) for name in named)):
        if (stored := plan.writes.get(each)) and not stored.deleted:
            request.records.add(key=str(each), json=stored.encode())
    return request
