"""The parked calls that have ended, for each webhook in turn.

The ledger's own rows are the queue: the step that ends a call gives it its place, so no end is lost
or told without having happened. A webhook has a cursor, which moves only when the prober says so.
"""

from functools import partial

from sqlalchemy import Connection, select

from agent_reach.v1 import alert_pb2 as pb
from executor_svc.db.bulk import insert_rows
from executor_svc.db.database import Database
from executor_svc.db.tables import calls, result_cursors
from executor_svc.ledger.row import Row
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller

_PAGE_SIZE = 50
_COLUMNS = tuple(result_cursors.c.keys())
_ONLY_FORWARD = (
    " ON CONFLICT (workspace, webhook) DO UPDATE SET position = excluded.position"
    " WHERE result_cursors.position < excluded.position"
)


class EndedCalls:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def next(
        self, caller: Caller, request: pb.NextEndedCallsRequest
    ) -> pb.NextEndedCallsResponse:
        require(caller, "NextEndedCalls")
        whose, database = (caller.workspace, request.webhook), self._database
        stored = await database.read(partial(_cursor, *whose))
        since = request.since.ToMicroseconds() / 1e6 + database.ahead
        position = max(since if stored is None else stored, request.through)
        if position != stored:
            await database.write(partial(_move_cursor, *whose, position))
        rows = await database.read(partial(_ended_after, caller.workspace, position))
        return pb.NextEndedCallsResponse(calls=[_ended(row, database.ahead) for row in rows])


def _cursor(workspace: str, webhook: str, connection: Connection) -> float | None:
    c = result_cursors.c
    query = select(c.position).where(c.workspace == workspace, c.webhook == webhook)
    position: float | None = connection.scalar(query)
    return position


def _move_cursor(workspace: str, webhook: str, position: float, connection: Connection) -> None:
    row = workspace, webhook, position
    insert_rows(connection, result_cursors.name, _COLUMNS, [row], _ONLY_FORWARD)


def _ended_after(workspace: str, position: float, connection: Connection) -> list[Row]:
    c = calls.c
    query = select(calls).where(c.workspace == workspace, c.parked_end > position)
    return [Row(*row) for row in connection.execute(query.order_by(c.parked_end).limit(_PAGE_SIZE))]


def _ended(row: Row, ahead: float) -> pb.EndedCall:
    """No data and no message: a receiver has no rights, and Reach cannot note what it has read."""
    result, position = row.read_result(), row.parked_end or 0.0
    ended = pb.EndedCall(
        position=position,
        call_id=row.id,
        trace_id=result.trace_id,
        capability=row.capability,
        env=row.env,
        principal=row.principal,
        end_user=row.end_user,
        outcome=row.state,
        reason=result.error.reason if result.error else "",
        decided_by=row.decided_by,
    )
    ended.time.FromMicroseconds(round((position - ahead) * 1e6))
    return ended
