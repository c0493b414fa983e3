"""The results behind handles. They are in the database, so that every executor has them.

A result is written in parts, and this process queues one part at a time, so a ledger transaction
waits for one part at most. Room is made by dropping the oldest results of the caller itself, and
then of whoever holds most in its workspace. Another workspace's are never dropped.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, Select, delete, func, insert, select, tuple_

from agent_reach.errors import ReachError, Reason
from executor_svc.db.bulk import insert_rows
from executor_svc.db.database import Database
from executor_svc.db.tables import result_parts, results

KEPT_FOR = 3600.0
_MIB = 1024 * 1024
_PART_BYTES = _MIB
# What a smaller result counts as, which bounds their number too.
_LEAST_SIZE = 64 * 1024
_FORGET_AT_ONCE = 8
_PART_COLUMNS = tuple(result_parts.c.keys())

r, p = results.c, result_parts.c


@dataclass(slots=True)
class Bounds:
    """In bytes."""

    caller: int = 256 * _MIB
    workspace: int = 1024 * _MIB
    total: int = 4096 * _MIB


class Kept(NamedTuple):
    """A row of `results`."""

    id: str
    workspace: str
    owner: str  # a hash of its caller
    env: str
    capability: str  # empty if it is of no card
    size: int = 0
    until: float = 0.0
    labels: str = ""  # its `returns`, between spaces


class ResultStore:
    """Each method may raise `StoreUnavailable`."""

    def __init__(self, database: Database) -> None:
        self.bounds = Bounds()
        self._database = database
        self._admitting, self._writing = asyncio.Lock(), asyncio.Lock()

    async def put(self, kept: Kept, packed: bytes) -> None:
        """Raises OVERLOADED if there is no room."""
        kept = kept._replace(
            size=max(len(packed), _LEAST_SIZE), until=await self._database.now() + KEPT_FOR
        )
        async with self._admitting:
            for result_id in await self._database.read(partial(_in_the_way, kept, self.bounds)):
                await self._forget(result_id)
            await self._write(partial(_put_part, kept, packed, 0))
        for start in range(_PART_BYTES, len(packed) + 1, _PART_BYTES):
            await self._write(partial(_put_part, kept, packed, start))

    async def find(self, result_id: str, owner: str) -> Kept | None:
        now = await self._database.now()
        query = select(results).where(r.id == result_id, r.owner == owner, r.until > now)
        row = await self._database.read(lambda connection: connection.execute(query).first())
        return Kept(*row) if row else None

    async def load(self, kept: Kept) -> bytes | None:
        """None if it has been dropped since it was found."""
        return await self._database.read(partial(_load, kept.id))

    async def forget_expired(self) -> None:
        now = await self._database.now()
        rows = select(r.id).where(r.until <= now)
        parts = select(p.result_id, p.position).where(p.until <= now)
        # Looking first keeps an idle executor from writing.
        if await self._database.read(lambda c: c.scalar(select(rows.exists() | parts.exists()))):
            await self._write(partial(_forget_rows, rows))
            while await self._write(partial(_forget_some_parts, parts)):
                pass

    async def _forget(self, result_id: str) -> None:
        """The row goes first, and parts that a crash leaves behind expire by themselves."""
        await self._write(partial(_forget_rows, select(r.id).where(r.id == result_id)))
        parts = select(p.result_id, p.position).where(p.result_id == result_id)
        while await self._write(partial(_forget_some_parts, parts)):
            pass

    async def _write(self, work: partial[bool]) -> bool:
        async with self._writing:
            return await self._database.write(work)


def _in_the_way(new: Kept, bounds: Bounds, connection: Connection) -> list[str]:
    """The results to drop for a new one. Raises OVERLOADED if that would not be enough."""
    is_live = r.until > new.until - KEPT_FOR
    own = r.workspace == new.workspace
    sums = select(r.owner, func.sum(r.size)).where(own, is_live).group_by(r.owner)
    held = {owner: int(size) for owner, size in connection.execute(sums)}
    others = int(connection.scalar(select(func.sum(r.size)).where(~own, is_live)) or 0)
    room = min(bounds.workspace, bounds.total - others)
    if new.size > min(room, bounds.caller):
        raise ReachError(Reason.OVERLOADED, "The store of results has no room for it.")
    held[new.owner] = held.get(new.owner, 0) + new.size
    dropped: list[str] = []
    oldest: dict[str, list[tuple[str, int]]] = {}
    while (is_over := held.get(new.owner, 0) > bounds.caller) or sum(held.values()) > room:
        owner = new.owner if is_over else max(held, key=held.__getitem__)
        if owner not in oldest:
            query = select(r.id, r.size).where(own, r.owner == owner, is_live)
            query = query.order_by(r.until.desc())
            oldest[owner] = [(id_, size) for id_, size in connection.execute(query)]
        if oldest[owner]:
            result_id, size = oldest[owner].pop()
            dropped.append(result_id)
            held[owner] -= size
        else:  # all that it holds is the new one, which stays
            room -= held.pop(owner)
            if room < 0:
                break
    return dropped


def _put_part(kept: Kept, packed: bytes, start: int, connection: Connection) -> bool:
    if not start:
        connection.execute(insert(results).values(kept._asdict()))
    part = kept.id, start // _PART_BYTES, kept.until, packed[start : start + _PART_BYTES]
    insert_rows(connection, result_parts.name, _PART_COLUMNS, [part])
    return True


def _load(result_id: str, connection: Connection) -> bytes | None:
    """The last part is the first that is not full."""
    parts: list[bytes] = []
    own = select(p.data).where(p.result_id == result_id)
    while not parts or len(parts[-1]) == _PART_BYTES:
        if (part := connection.scalar(own.where(p.position == len(parts)))) is None:
            return None
        parts.append(part)
    return b"".join(parts)


def _forget_rows(ids: Select[tuple[str]], connection: Connection) -> bool:
    return connection.execute(delete(results).where(r.id.in_(ids.correlate(None)))).rowcount > 0


def _forget_some_parts(parts: Select[tuple[str, int]], connection: Connection) -> bool:
    """Whether more may be left."""
    some = tuple_(p.result_id, p.position).in_(parts.limit(_FORGET_AT_ONCE).correlate(None))
    return connection.execute(delete(result_parts).where(some)).rowcount == _FORGET_AT_ONCE
