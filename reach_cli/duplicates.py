"""Warning of applied cards that read almost like others. The router has the model for that."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agent_reach import jsontext
from agent_reach.connection import Connection
from agent_reach.errors import ReachError
from agent_reach.v1.router_pb2 import FindDuplicatesRequest, FindDuplicatesResponse

_TIMEOUT = 5.0
# More than this is an import, which the router is busy embedding. `reach lint` takes any number.
_MOST_CARDS = 100


async def warn_of_duplicates(
    connection: Connection, documents: Iterable[Any], changes: list[dict[str, Any]]
) -> None:
    """Adds to the warnings of `changes`. It is only advice, so without a router it adds none."""
    changed = {
        (each["env"], each["name"].partition("@")[0]): each
        for each in changes
        if each["kind"] == "Capability" and each["action"] in ("created", "updated")
    }
    cards = [each for each in documents if (each.get("env"), each.get("name")) in changed]
    if not 0 < len(cards) <= _MOST_CARDS:
        return
    request = FindDuplicatesRequest(cards=[jsontext.encode(each).decode() for each in cards])
    with suppress(ReachError):
        found = await connection.call(request, FindDuplicatesResponse, timeout=_TIMEOUT)
        for each in found.duplicates:
            changed[each.env, each.name]["warnings"].append(each.warning)
