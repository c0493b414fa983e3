"""From a request's `Authorization` to a `Caller`, the same at every door."""

import asyncio
from hmac import compare_digest

from agent_reach.errors import ReachError, Reason
from reach_core.access.api_keys import key_digest, key_id
from reach_core.access.caller import Caller
from reach_core.catalog.mirror import Mirror

_RECHECK = 0.5


class Gate:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror

    async def identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if not token or scheme.lower() != "bearer":
            raise ReachError(Reason.UNAUTHENTICATED, "Send `Authorization: Bearer API_KEY`.")
        token = token.strip()
        catalog = self.mirror.catalog
        if known := catalog.api_keys.get(key_id(token)):
            workspace, key = known
            caller = catalog.principals.get((workspace, key.principal))
            if caller and compare_digest(key.digest, key_digest(token)):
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
