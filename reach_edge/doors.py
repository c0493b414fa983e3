"""What every door has to work with."""

import asyncio
from dataclasses import dataclass, field

from agent_reach.client import AsyncClient
from agent_reach.connection import Connection
from agent_reach.results import Result
from reach_core.access.caller import Caller
from reach_core.access.gate import Gate
from reach_core.ports import Calls


@dataclass(frozen=True, slots=True)
class Doors:
    gate: Gate
    # The executor, in this process.
    calls: Calls
    # This port as others reach it, such as https://reach.example.com:7471.
    url: str
    # Whether it listens on loopback alone.
    loopback_only: bool
    _connection: Connection
    # Set before the port waits for its open requests, so that streams and long polls can end.
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def client(self, authorization: str, session: str = "", workspace: str = "") -> AsyncClient:
        """Any service, with the rights of whoever presented these. It needs no closing."""
        return AsyncClient.over(self._connection.presenting(authorization, session, workspace))

    async def result_of(self, caller: Caller, call_id: str, wait: float) -> Result:
        """A long poll. A stop cuts it short, and it answers with the call as it stands."""
        if wait:
            polling = asyncio.create_task(self.calls.result_of(caller, call_id, wait))
            stop = asyncio.create_task(self.stopping.wait())
            try:
                await asyncio.wait((polling, stop), return_when=asyncio.FIRST_COMPLETED)
                if polling.done():
                    return polling.result()
            finally:
                polling.cancel()
                stop.cancel()
        return await self.calls.result_of(caller, call_id)
