"""What each caller has read, in the database, for every executor and across restarts.

A mark says that it has read a labelled capability. It is durable before the answer is given, and is
never dropped to make room. Texts are the calls themselves, encrypted. They are written a little
later, and the oldest make room. A destination in a text that is lost counts as unnamed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter
from time import time
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, and_, delete, func, or_, select

from agent_reach import jsontext
from executor_svc.batching import BatchWriter
from executor_svc.credentials.encryption import Keyring
from executor_svc.db.bulk import insert_rows
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.db.tables import read_marks, read_texts
from executor_svc.events.log import delete_in_batches
from executor_svc.fingerprints import fingerprint
from reach_core.catalog.caller import Caller
from reach_core.guard.flow import WINDOW, Mark, Reading, Seen

FLUSH_INTERVAL = 0.2
# A step of a run is judged by what was read since the run began, however long it has waited.
MARKS_KEPT_FOR = 31 * 86400.0
_MIB = 1024 * 1024
# Of texts: one call's, what is searched for one call, and what is kept for a workspace.
CALL_BYTES, _SEARCHED_BYTES, WORKSPACE_BYTES = _MIB, 4 * _MIB, 256 * _MIB
_PENDING_BYTES = 8 * _MIB
_SEARCHED_ROWS = 5000
# So many readers' texts stay decrypted between their searches.
_MOST_LOADED = 8
# A mark is written as of this much later, so that reads until then need not write it again.
_MARK_LASTS = 30.0
_MOST_RECENT_MARKS = 50_000
_MARK_COLUMNS, _TEXT_COLUMNS = tuple(read_marks.c.keys()), tuple(read_texts.c.keys())[1:]
_RENEW = (
    ' ON CONFLICT (reader, session, capability, label) DO UPDATE SET "last"=excluded."last",'
    " call_id=excluded.call_id, \"first\"=CASE WHEN read_marks.session = '' AND"
    f' read_marks."last" < excluded."first" - {WINDOW} THEN excluded."first"'
    ' ELSE read_marks."first" END'
)
_read_seen = msgspec.json.Decoder(list[Seen]).decode
# By a row's id and time, since SQLite can give a deleted row's id again.
_Rows = dict[tuple[int, float], list[Seen]]
# Keyed by their content, so that a repeated call is kept once.
_Unwritten = dict[tuple[str, bytes, bytes], Seen]


class Reader(NamedTuple):
    workspace: str
    id: str  # of its principal and end user
    session: str
    session_ends: float


@lru_cache(maxsize=4096)
def readers_of(caller: Caller) -> tuple[Reader, ...]:
    """The agents that delegated to it, who have told it what they read, and then itself."""
    session = caller.session
    within = (session.id, session.expires) if session else ("", 0.0)
    return tuple(
        Reader(
            caller.workspace, fingerprint([each.workspace, each.principal, each.end_user]), *within
        )
        for each in caller.lineage
    )


class ReadMemory:
    """The async methods raise `StoreUnavailable`."""

    def __init__(self, database: Database, keyring: Callable[[], Keyring]) -> None:
        self._database, self._keyring = database, keyring
        self._writer = BatchWriter[list[tuple[Any, ...]]](self._write)
        # When each mark that this executor wrote must be written again.
        self._recent: dict[tuple[str, ...], float] = {}
        self._pending: dict[Reader, _Unwritten] = defaultdict(dict)
        self._writing: dict[Reader, _Unwritten] = {}
        self._loaded: dict[Reader, _Rows] = {}  # the least recently used first
        self._pending_bytes: dict[str, int] = defaultdict(int)  # by workspace
        self._written: set[str] = set()

    def now(self) -> float:
        return time() + self._database.skew

    async def mark(
        self, caller: Caller, capability: str, labels: Sequence[str], call_id: str
    ) -> None:
        """For each agent of a delegation, since the answer may be passed back to them."""
        now = self.now()
        keys = [(r.id, r.session, capability, each) for r in readers_of(caller) for each in labels]
        if due := [each for each in keys if not 0 < self._recent.get(each, 0) - now <= _MARK_LASTS]:
            until = now + _MARK_LASTS
            await self._writer.submit([(*each, now, until, call_id) for each in due])
            if len(self._recent) > _MOST_RECENT_MARKS:
                self._recent.clear()
            self._recent |= dict.fromkeys(due, until)

    def keep(self, caller: Caller, seen: Seen, arguments: bytes, answer: bytes) -> None:
        """Never waits. `arguments` and `answer` are those of `seen`."""
        self._keep(readers_of(caller)[0], seen, arguments, answer)

    def _keep(self, reader: Reader, seen: Seen, arguments: bytes, answer: bytes) -> None:
        size = len(arguments) + len(answer)
        # Reads leave room for writes, which tell that an address in a later answer is the agent's.
        room = 2 * _PENDING_BYTES if seen.is_write else _PENDING_BYTES
        if self._pending_bytes[reader.workspace] + size <= room:
            known = self._pending[reader].setdefault((seen.capability, arguments, answer), seen)
            self._pending_bytes[reader.workspace] += size + 200 if known is seen else 0

    async def reading(self, caller: Caller, began: float) -> Reading:
        """As far back as counts for a call, or the run that it is a step of, that `began` then."""
        c, readers = read_marks.c, readers_of(caller)
        session = readers[0].session
        own = c.session == session if session else c.last > began - WINDOW
        query = (
            select(c.capability, c.label, func.min(c.first), func.max(c.call_id))
            .where(c.reader.in_([each.id for each in readers]), own)
            .group_by(c.capability, c.label)
        )
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        return Reading([Mark(*each) for each in rows])

    async def seen(self, caller: Caller) -> list[Seen]:
        """The newest of its calls that are remembered, oldest first."""
        reader = readers_of(caller)[0]
        # Taken first, so that a call which is written meanwhile is found twice and not never.
        seen = [e for at in (self._writing, self._pending) for e in at.get(reader, {}).values()]
        load = partial(self._load, reader, self._keyring(), self._loaded.get(reader, {}))
        rows = await self._database.read(load)
        self._loaded.pop(reader, None)
        self._loaded[reader] = rows
        if len(self._loaded) > _MOST_LOADED:
            del self._loaded[next(iter(self._loaded))]
        return sorted(chain(*rows.values(), seen), key=attrgetter("time"))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_INTERVAL)
            await self.flush()

    async def flush(self) -> None:
        if self._pending:
            with suppress(StoreUnavailable):
                await self._writer.submit([])

    async def forget_old(self) -> None:
        now, (written, self._written) = self.now(), (self._written, set())
        marks, texts = read_marks.c, read_texts.c
        old = [read_texts.c.until < now]
        for workspace in written:
            if over := await self._database.read(partial(_past_the_limit, workspace)):
                old.append(and_(texts.workspace == workspace, texts.time <= over))

        def some_texts(most: int, connection: Connection) -> int:
            ids = select(texts.id).where(or_(*old)).limit(most // 16).correlate(None)
            return 16 * connection.execute(delete(read_texts).where(texts.id.in_(ids))).rowcount

        any_old = select(texts.id).where(or_(*old)).limit(1)
        if await self._database.read(lambda connection: connection.scalar(any_old)):
            await delete_in_batches(self._database, some_texts)
        oldest = select(func.min(marks.last))
        first = await self._database.read(lambda connection: connection.scalar(oldest))
        if first and first < now - MARKS_KEPT_FOR:
            expired = delete(read_marks).where(marks.last < min(first + 600, now - MARKS_KEPT_FOR))
            await self._database.write(lambda connection: connection.execute(expired))

    async def _write(self, marks: list[list[tuple[Any, ...]]]) -> list[None]:
        pending, self._pending = self._pending, defaultdict(dict)
        self._writing = pending
        self._pending_bytes.clear()
        self._written |= {each.workspace for each in pending}
        keyring, now = self._keyring(), self.now()
        rows = {each[:4]: each for group in marks for each in group}

        def write(connection: Connection) -> None:
            texts = []
            for reader, calls in pending.items():
                for text in _in_rows(list(calls.values())):
                    until = max(now + WINDOW, reader.session_ends)
                    body = keyring.encrypt(text.decode(), reader.id)
                    texts.append((*reader[:3], now, until, len(text), body))
            # In one order, so that two executors never wait for each other's rows.
            insert_rows(connection, read_marks.name, _MARK_COLUMNS, sorted(rows.values()), _RENEW)
            insert_rows(connection, read_texts.name, _TEXT_COLUMNS, texts)

        try:
            await self._database.write(write)
        except StoreUnavailable:
            for reader, calls in pending.items():
                for (_, arguments, answer), seen in calls.items():
                    self._keep(reader, seen, arguments, answer)
            raise
        finally:
            self._writing = {}
        return [None] * len(marks)

    def _load(self, reader: Reader, keyring: Keyring, had: _Rows, connection: Connection) -> _Rows:
        """A row never changes, so only those that it has not `had` are read."""
        c = read_texts.c
        own = c.session == reader.session if reader.session else c.time > self.now() - WINDOW
        newest = select(c.id, c.time, c.size).where(c.reader == reader.id, own)
        newest = newest.order_by(c.time.desc()).limit(_SEARCHED_ROWS)
        rows: _Rows = {}
        ids, room = [], _SEARCHED_BYTES
        for row_id, when, size in connection.execute(newest).all():
            if (room := room - size) < 0:
                break
            if (row_id, when) in had:
                rows[row_id, when] = had[row_id, when]
            else:
                ids.append(row_id)
        bodies = select(c.id, c.time, c.body).where(c.id.in_(ids))
        for row_id, when, body in connection.execute(bodies) if ids else ():
            with suppress(ValueError):  # its key is gone
                rows[row_id, when] = _read_seen(keyring.decrypt(body, reader.id))
        return rows


def _in_rows(calls: list[Seen]) -> list[bytes]:
    """JSON lists of about `CALL_BYTES` at most. What no search would reach is left out."""
    rows: list[list[Seen]] = [[]]
    size = 0
    for seen in reversed(calls):
        own = len(seen.arguments) + len(seen.answer)
        if rows[-1] and size + own > CALL_BYTES:
            if len(rows) * CALL_BYTES >= _SEARCHED_BYTES:
                break
            rows.append([])
            size = 0
        rows[-1].append(seen)
        size += own
    return [jsontext.encode(each) for each in rows if each]


def _past_the_limit(workspace: str, connection: Connection) -> float | None:
    """The time of the newest text that no longer fits, if any."""
    c = read_texts.c
    own = c.workspace == workspace
    if (connection.scalar(select(func.sum(c.size)).where(own)) or 0) <= WORKSPACE_BYTES:
        return None
    total = func.sum(c.size).over(order_by=c.time.desc()).label("total")
    running = select(c.time, total).where(own).subquery()
    query = select(func.max(running.c.time)).where(running.c.total > WORKSPACE_BYTES)
    newest: float | None = connection.scalar(query)
    return newest
