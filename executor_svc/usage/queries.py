"""Reading the rollups, and forgetting the old ones."""

import math
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    and_,
    delete,
    false,
    func,
    literal_column,
    or_,
    select,
)
from sqlalchemy import tuple_ as row_of

from executor_svc.db.tables import rollups
from executor_svc.events.queries import Conditions
from executor_svc.events.rollup import HOUR, KEPT_FOR, UNTIMED

c = rollups.c
Columns = Sequence[ColumnElement[Any]]


def down(time: float, span: int) -> int:
    return math.floor(time / span) * span


def up(time: float, span: int) -> int:
    return math.ceil(time / span) * span


def between(since: int, until: int, step: int) -> ColumnElement[bool]:
    """Selects rows of the longest span that fits a step, and shorter spans at both ends."""
    parts = _parts(since, until, [span for span in KEPT_FOR if not step % span])
    return or_(false(), *(and_(c.span == span, c.start >= a, c.start < b) for span, a, b in parts))


def _parts(since: int, until: int, spans: list[int]) -> list[tuple[int, int, int]]:
    *shorter, span = spans
    if not shorter:
        return [(span, since, until)] if since < until else []
    first, last = up(since, span), down(until, span)
    if first >= last:
        return _parts(since, until, shorter)
    return [*_parts(since, first, shorter), (span, first, last), *_parts(last, until, shorter)]


def step_of(seconds: int) -> ColumnElement[int]:
    # Not a parameter: PostgreSQL must see the same expression in SELECT and in GROUP BY.
    return c.start - c.start % literal_column(str(seconds))


def sums(
    conditions: Conditions, keys: Columns, timed: bool, limit: int, connection: Connection
) -> Sequence[Any]:
    """Rows of the keys, outcome, reason, bucket and the sums, in the order of the keys."""
    grouped = [*keys, c.outcome, c.reason]
    bucket = c.bucket if timed else literal_column(str(UNTIMED))
    added = map(func.sum, (c.calls, c.cost, c.retries, c.fallbacks, c.replays))
    query = select(*grouped, bucket, *added).where(*conditions)
    grouped += [c.bucket] if timed else []
    return connection.execute(query.group_by(*grouped).order_by(*grouped).limit(limit)).all()


def forget(span: int, now: float, limit: int, connection: Connection) -> int:
    # An hour late, so that a range which has just been rounded is still whole.
    before = down(now - KEPT_FOR[span] - HOUR, min(span, HOUR))
    key = list(rollups.primary_key.columns)
    old = select(*key).where(c.span == span, c.start < before).limit(limit)
    return connection.execute(delete(rollups).where(row_of(*key).in_(old))).rowcount
