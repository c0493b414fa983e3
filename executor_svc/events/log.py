"""Events on their way to the database. Recording one never waits."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from time import time

import structlog
from sqlalchemy import Connection

from agent_reach import jsontext
from executor_svc.db.bulk import insert_rows
from executor_svc.db.connections import ConnectionRow
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.events.event import Event
from executor_svc.events.rollup import roll_up
from reach_core.catalog.caller import Caller, names_of

log = structlog.get_logger()

MAX_PENDING_BYTES = 48 * 1024 * 1024
_ROW_BYTES = 450  # a row in memory, its detail aside
_FLUSH_INTERVAL = 0.2
_OUTAGE_INTERVAL = 2.0
# The ledger shares the writer thread, so events are written in batches no larger than this.
_ROWS_AT_ONCE = 512


class EventLog:
    """While the database is down, events wait here. Past `capacity`, new ones are dropped."""

    def __init__(self, database: Database, capacity: int = MAX_PENDING_BYTES) -> None:
        self.dropped = 0
        self._database = database
        self._room = capacity
        self._pending: list[Event] = []
        self._reported = 0
        self._failing = False
        self._writing: asyncio.Task[None] | None = None

    @property
    def backlog(self) -> int:
        return len(self._pending)

    def extend(self, events: list[Event]) -> None:
        for event in events:
            self.append(event)

    def append(self, event: Event) -> None:
        if self._room > 0:
            self._room -= _ROW_BYTES + len(event.detail)
            self._pending.append(event)
        else:
            self.dropped += 1

    def secret_changed(self, caller: Caller, name: str, action: str) -> None:
        detail = jsontext.encode({"name": name, "action": action}).decode()
        who = (caller.workspace, "", "secret", "", "", caller.principal)
        self.append(Event(time(), *who, "", "", "", "", 0.0, 0.0, detail))

    def connection_changed(self, row: ConnectionRow, action: str, actor: str) -> None:
        end_user, principal = names_of(row.person)
        said = {"credential": row.credential, "action": action, "owner": principal}
        said["fault"] = row.fault if action == "refused" else ""
        detail = jsontext.encode({name: value for name, value in said.items() if value}).decode()
        who = (row.workspace, row.env, "connection", "", "", actor, end_user)
        self.append(Event(time(), *who, "", "", "", 0.0, 0.0, detail))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_OUTAGE_INTERVAL if self._failing else _FLUSH_INTERVAL)
            await self.flush()

    async def flush(self) -> None:
        """Write all that was recorded before now, or keep it if the database is down."""
        # Shielded, because a query that is cancelled must neither lose nor repeat a batch.
        if self._writing and not self._writing.done():
            await asyncio.shield(self._writing)
        if self._pending:
            if self._writing is None or self._writing.done():
                self._writing = asyncio.create_task(self._write_pending())
            await asyncio.shield(self._writing)

    async def _write_pending(self) -> None:
        try:
            for _ in range(0, len(self._pending), _ROWS_AT_ONCE):
                batch = self._pending[:_ROWS_AT_ONCE]
                await self._database.write(partial(insert_events, events=batch))
                del self._pending[: len(batch)]
                self._room += _ROW_BYTES * len(batch) + sum([len(each.detail) for each in batch])
        except StoreUnavailable as error:
            if not self._failing:
                log.warning("audit events are waiting in memory", cause=error.message)
            self._failing = True
        else:
            if self._failing:
                log.info("audit events are being written again")
            self._failing = False
        if self.dropped > self._reported:
            log.error("audit events were dropped", count=self.dropped - self._reported)
            self._reported = self.dropped


def insert_events(connection: Connection, events: Sequence[Event]) -> None:
    insert_rows(connection, "events", Event._fields, events)
    roll_up(connection, events)


async def delete_in_batches(database: Database, step: Callable[[int, Connection], int]) -> None:
    """`step` deletes up to so many rows, and says how many it did."""
    deleted = _ROWS_AT_ONCE
    while deleted == _ROWS_AT_ONCE:
        await asyncio.sleep(0.01)  # a backlog must not keep the writer busy
        deleted = await database.write(partial(step, _ROWS_AT_ONCE))
