"""For an agent that Reach calls over A2A, and that calls Reach in turn."""

from collections.abc import Mapping
from typing import Any

from agent_reach.errors import ReachError, Reason

# A header, because A2A servers log, store and return messages.
DELEGATION_HEADER = "x-reach-delegation"


def delegation(request: Any) -> str:
    """What to pass as `session`, to act for the callers of this request.

    `request` is the A2A SDK's `RequestContext`, or the request's headers. It raises if there is no
    token, so that an agent never falls back on its own wider rights unawares.
    """
    is_headers = isinstance(request, Mapping)
    headers = request if is_headers else request.call_context.state.get("headers", {})
    for name, value in headers.items():
        if name.lower() == DELEGATION_HEADER and value:
            return str(value)
    raise ReachError(
        Reason.UNAUTHENTICATED,
        "This request carries no delegation. It must come through Reach, from a card whose "
        "`a2a.principal` names this agent.",
    )
