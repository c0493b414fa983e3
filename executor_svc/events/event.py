"""One row of the event log."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from executor_svc.db.bulk import insert_rows
from executor_svc.usage.rollup import roll_up


class Event(NamedTuple):
    time: float
    workspace: str
    env: str
    kind: str  # one of `queries.KINDS`
    call_id: str
    trace_id: str
    principal: str
    end_user: str
    capability: str
    outcome: str
    reason: str
    duration_ms: float
    cost: float
    detail: str  # a JSON object


def insert_events(connection: Connection, events: Sequence[Event]) -> None:
    insert_rows(connection, "events", Event._fields, events)
    roll_up(connection, events)
