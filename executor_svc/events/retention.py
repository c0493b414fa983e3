"""Deleting the events that are older than their workspace keeps them.

The log has no index by workspace, which every call would pay for. So it is walked by time, a window
at once, and a later walk begins near where the last one ended.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection, delete, select

from agent_reach.resources import Workspace
from agent_reach.resources.workspace import DEFAULT_RETENTION
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.db.tables import events
from executor_svc.events.log import delete_in_batches
from executor_svc.events.queries import Conditions
from reach_core.access.decision import WRITE_WINDOW
from reach_core.catalog.mirror import Mirror

_INTERVAL = 60.0
_WINDOW_ROWS = 5000
# Each walk goes over this many seconds again, for events that waited out an outage.
_OVERLAP = 600.0
# A new leading prober reads these back for four weeks. They hold nothing of a call's content.
_PROBERS_OWN = ("alert", "health")

c = events.c


class Retention:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept_for: Mapping[str, float] = {}
        # By retention: the time before which nothing is left to delete.
        self._walked: dict[float, float] = {}

    async def run(self, mirror: Mirror) -> None:
        while True:
            await asyncio.sleep(_INTERVAL)
            if mirror.silence() <= WRITE_WINDOW:  # else it may not know of a longer retention
                with suppress(StoreUnavailable):
                    await self.forget_old(mirror.catalog.workspaces)

    async def forget_old(self, workspaces: Mapping[str, Workspace]) -> None:
        kept_for = {name: each.audit_retention for name, each in workspaces.items()}
        if kept_for != self._kept_for:
            self._kept_for, self._walked = kept_for, {}
        now = await self._database.now()
        for seconds in sorted({DEFAULT_RETENTION, *kept_for.values()}, reverse=True):
            expired, start = _expired_after(seconds, kept_for), self._walked.get(seconds, 0.0)
            while start < now - seconds:
                end = await self._database.read(partial(_window_end, start, now - seconds))
                window = [c.time >= start, c.time < end, *expired]
                await delete_in_batches(self._database, partial(_delete, window))
                start = end
            self._walked[seconds] = start - _OVERLAP


def _expired_after(seconds: float, kept_for: Mapping[str, float]) -> Conditions:
    if seconds >= DEFAULT_RETENTION:  # which is also that of a deleted workspace
        return [c.workspace.not_in([name for name in kept_for if kept_for[name] > seconds])]
    own = [name for name in kept_for if kept_for[name] <= seconds]
    return [c.workspace.in_(own), c.kind.not_in(_PROBERS_OWN)]


def _window_end(start: float, limit: float, connection: Connection) -> float:
    later = select(c.time).where(c.time > start, c.time < limit).order_by(c.time)
    return float(connection.scalar(later.offset(_WINDOW_ROWS).limit(1)) or limit)


def _delete(conditions: Conditions, limit: int, connection: Connection) -> int:
    old = select(c.id).where(*conditions).order_by(c.time).limit(limit)
    return connection.execute(delete(events).where(c.id.in_(old))).rowcount
