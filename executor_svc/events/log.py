"""Events on their way to the database. Recording one never waits."""

import asyncio
from contextlib import suppress

from agent_reach.results import Result
from executor_svc.call import Call
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.events.audit import events_of
from executor_svc.events.event import Event, insert_events


class EventLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: list[Event] = []

    def record(self, call: Call, result: Result) -> None:
        self._pending += events_of(call, result)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            await self.flush()

    async def flush(self) -> None:
        events, self._pending = self._pending, []
        if events:
            with suppress(StoreUnavailable):
                await self._database.write(lambda connection: insert_events(connection, events))
