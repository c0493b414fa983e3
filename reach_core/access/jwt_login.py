"""Logging in with a JWT of an `Issuer`."""

from agent_reach.errors import ReachError, Reason
from reach_core.access.caller import Origin
from reach_core.catalog.model import Catalog


class JwtLogin:
    async def verify(self, token: str, catalog: Catalog, now: float) -> Origin:
        raise ReachError(Reason.UNAUTHENTICATED, "No Issuer accepts this token.")
