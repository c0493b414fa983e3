"""From a request's `Authorization` to a `Caller`, the same at every door."""

import asyncio
from dataclasses import replace
from functools import lru_cache
from hmac import compare_digest

from agent_reach.errors import ReachError, Reason
from reach_core.access.api_keys import key_digest, key_id
from reach_core.access.caller import Caller
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Catalog

_RECHECK = 0.5


def holder_of(catalog: Catalog, api_key_id: str) -> Caller | None:
    """The caller that a key stands for now, if it still stands."""
    if known := catalog.api_keys.get(api_key_id):
        workspace, key = known
        if principal := catalog.principals.get((workspace, key.principal)):
            return _with_key(principal, api_key_id)
    return None


@lru_cache(maxsize=16384)
def _with_key(principal: Caller, api_key_id: str) -> Caller:
    return replace(principal, key_id=api_key_id)


class Gate:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror

    async def identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if not token or scheme.lower() != "bearer":
            raise ReachError(Reason.UNAUTHENTICATED, "Send `Authorization: Bearer API_KEY`.")
        token = token.strip()
        catalog = self.mirror.catalog
        known = catalog.api_keys.get(key_id(token))
        genuine = known and compare_digest(known[1].digest, key_digest(token))
        if genuine and (caller := holder_of(catalog, key_id(token))):
            return caller
        raise ReachError(
            Reason.UNAUTHENTICATED,
            "The API key is unknown or revoked. An admin makes one with `reach api-key create`.",
        )

    async def until_changed(self, caller: Caller, authorization: str) -> None:
        """Raise once the caller's key or rights are no longer those that it came in with."""
        while True:
            # Polled, since waking every open stream for every change would cost far more.
            await asyncio.sleep(_RECHECK)
            if await self.identify(authorization) is not caller:
                raise ReachError(Reason.UNAVAILABLE, "The caller's rights changed. Connect again.")
