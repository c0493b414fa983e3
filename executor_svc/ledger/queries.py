"""Reading the ledger, and forgetting what is old."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, select, text

from executor_svc.db.tables import PARKED, QUEUE, QUEUED, calls
from executor_svc.ledger.pacing import QueueName
from executor_svc.ledger.row import CallState, Row
from reach_core.catalog.programs import PROGRAM

KEPT_FOR = 86400.0
_FORGET_AT_ONCE = 2000
_IDS_AT_ONCE = 1000
_EXPIRE_AT_ONCE = 256

c = calls.c
_QUEUE = ", ".join(QUEUE)
_FIRST = f"SELECT id FROM calls WHERE {QUEUED} {{}} ORDER BY {_QUEUE}, wake_at LIMIT 1"
# Without the '', SQLite would seek by the first of these columns only.
_LAST_QUEUE = ", ".join(f"last.{name} || ''" for name in QUEUE)
_NEXT = _FIRST.format(f"AND ({_QUEUE}, wake_at) > ({_LAST_QUEUE}, 1e15)")
# Steps through the index from each queue to the next, so a queue's length costs nothing.
_QUEUES = text(f"""
WITH RECURSIVE firsts(first_id) AS (
    SELECT ({_FIRST.format("")})
    UNION ALL SELECT (SELECT ({_NEXT}) FROM calls AS last WHERE last.id = first_id)
    FROM firsts WHERE first_id IS NOT NULL
) SELECT first_id FROM firsts WHERE first_id IS NOT NULL""")


def find(
    conditions: Sequence[ColumnElement[bool]],
    limit: int,
    connection: Connection,
    *,
    unsettled: bool = False,
    few: bool = False,
    oldest_first: bool = False,
) -> list[Row]:
    """Newest first. `few` says that the conditions have an index that leaves few rows."""
    # Appending '' keeps the planner off the primary key, and on the small index of open calls.
    order = c.id.concat("") if unsettled or few else c.id
    query = select(calls).where(*conditions).limit(limit)
    query = query.order_by(order if oldest_first else order.desc())
    if unsettled:
        query = query.where(c.settled.is_(None))
    return [Row(*row) for row in connection.execute(query)]


def states(call_ids: Sequence[str], connection: Connection) -> dict[str, tuple[str, str]]:
    found = _by_id(call_ids, ("id", "state", "waiting_for"), connection)
    return {call_id: (state, waiting_for) for call_id, state, waiting_for in found}


def queues(connection: Connection) -> dict[QueueName, float]:
    """Each queue, with when its first row is due."""
    found = _by_id(connection.scalars(_QUEUES).all(), ("wake_at", *QUEUE), connection)
    return {QueueName(*name): wake_at for wake_at, *name in found if wake_at is not None}


def due(queue: QueueName, now: float, limit: int, connection: Connection) -> list[str]:
    own = (c[name] == value for name, value in zip(QUEUE, queue, strict=True))
    query = select(c.id).where(QUEUED, *own, c.wake_at <= now).order_by(c.wake_at)
    return list(connection.scalars(query.limit(limit)))


def expired(now: float, connection: Connection) -> list[str]:
    """Claims and waiting calls whose time is up, wherever they stand in their queues."""
    claims = select(c.id).where(c.settled.is_(None), c.state == CallState.CLAIMED.value)
    both = (
        claims.where(c.wake_at <= now).order_by(c.wake_at),
        select(c.id).where(PARKED, c.until <= now).order_by(c.until),
    )
    return [each for query in both for each in connection.scalars(query.limit(_EXPIRE_AT_ONCE))]


def _by_id(call_ids: Sequence[str], names: Sequence[str], connection: Connection) -> Iterator[Any]:
    for start in range(0, len(call_ids), _IDS_AT_ONCE):
        some = call_ids[start : start + _IDS_AT_ONCE]
        yield from connection.execute(select(*(c[name] for name in names)).where(c.id.in_(some)))


def claims_of(process: str, connection: Connection) -> list[tuple[str, str]]:
    """Its claims, and its leases on programs."""
    own = select(c.id, c.owner).where(c.settled.is_(None), c.owner.startswith(f"{process}:"))
    claims = own.where(c.state == CallState.CLAIMED.value)
    leases = own.where(c.state == CallState.WAITING.value, c.capability == PROGRAM)
    return [(row.id, row.owner) for each in (claims, leases) for row in connection.execute(each)]


def forget_some(now: float, connection: Connection) -> bool:
    """True if more may be left. An unresolved call is never forgotten."""
    run = calls.alias("run")
    its_run_goes_on = exists().where(run.c.id == c.parent, run.c.settled.is_(None))
    old = (
        select(c.id)
        .where(c.settled < now - KEPT_FOR, ~its_run_goes_on)
        .limit(_FORGET_AT_ONCE)
        .correlate(None)
    )
    return connection.execute(delete(calls).where(c.id.in_(old))).rowcount == _FORGET_AT_ONCE
