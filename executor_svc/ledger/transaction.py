"""`rules.Transaction` on SQL. It reads the rows for a batch of steps, and writes them, in bulk."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVarTuple

from msgspec.structs import astuple
from sqlalchemy import (
    Connection,
    Select,
    Text,
    bindparam,
    func,
    literal_column,
    or_,
    select,
    update,
)

from executor_svc.db.bulk import insert_rows
from executor_svc.db.database import Clock
from executor_svc.db.tables import PARKED, UNANSWERED, calls
from executor_svc.events.event import Event
from executor_svc.events.log import insert_events
from executor_svc.ledger import large_arguments
from executor_svc.ledger.lock_queues import LockQueues
from executor_svc.ledger.repeats import REPEAT_WINDOW
from executor_svc.ledger.row import CAPACITY, CallState, LockWaiter, Row
from executor_svc.ledger.rules import MAX_WAITING, Claim, turn_of
from reach_core.catalog.policies import Rule

Columns = TypeVarTuple("Columns")
c = calls.c
_COLUMNS = Row.__struct_fields__
_UPSERT = " ON CONFLICT (id) DO UPDATE SET " + ",".join(
    f"{name}=excluded.{name}" for name in _COLUMNS[_COLUMNS.index("capability") :]
)
_THESE: Any = bindparam("these", expanding=True)
_OPEN = c.settled.is_(None)
_HOLDING = c.state.in_([CallState.CLAIMED.value, CallState.UNKNOWN.value])
# A principal's waiting calls are counted this often. In between, each executor adds its own.
_RECOUNT_AFTER = 1.0
_QUERIES = {
    "ids": select(calls).where(c.id.in_(_THESE)),
    "parents": select(calls).where(c.parent.in_(_THESE)),
    # Leaves out the reads that have ended, whose answers may be large.
    "steps": select(calls).where(c.parent.in_(_THESE), or_(_OPEN, c.is_write == 1)),
    "keys": select(calls).where(c.key.in_(_THESE)),
    "locks": select(calls).where(c.lock.in_(_THESE), _OPEN, _HOLDING),
    # Leaves out live claims under other keys: they block nothing, and there can be many.
    "keyed": select(calls).where(
        c.fingerprint.in_(_THESE),
        _OPEN,
        or_(c.state != CallState.CLAIMED.value, c.deadline <= bindparam("now"), c.result != ""),
    ),
    "open": select(calls).where(c.fingerprint.in_(_THESE), _OPEN),
    "unanswered": select(calls).where(c.fingerprint.in_(_THESE), UNANSWERED, c.replays == 0),
    "ended": select(calls).where(c.fingerprint.in_(_THESE), c.settled > bindparam("since")),
    "recent": select(calls).where(
        c.fingerprint.in_(_THESE),
        or_(_OPEN, c.settled >= bindparam("now") - REPEAT_WINDOW),
        c.state != CallState.FAILED.value,
    ),
}


# By workspace and principal: when its waiting calls were counted, and how many there are.
WaitingCounts = dict[tuple[str, str], tuple[float, int]]


@dataclass(slots=True)
class Needs:
    """The rows that a step will ask for: each of `_QUERIES`, with its value."""

    values: dict[str, str | None] = field(default_factory=dict)
    ended_since: float = math.inf

    @classmethod
    def of_id(cls, call_id: str) -> "Needs":
        return cls({"ids": call_id})

    @classmethod
    def of_run(cls, call_id: str) -> "Needs":
        return cls({"ids": call_id, "parents": call_id})

    @classmethod
    def of_open_run(cls, call_id: str) -> "Needs":
        """The run, and those of its steps that are open or are writes."""
        return cls({"ids": call_id, "steps": call_id})

    @classmethod
    def of_lock(cls, lock: str) -> "Needs":
        return cls({"locks": lock})

    @classmethod
    def of_key(cls, draft: Row) -> "Needs":
        return cls({"keys": draft.key})

    @classmethod
    def of_claim(cls, wanted: Claim) -> "Needs":
        draft = wanted.draft
        if wanted.is_collected:
            return cls({"unanswered": draft.fingerprint, "locks": draft.lock})
        if wanted.of_program and draft.is_write:
            alike = {"open" if wanted.allows_repeats else "recent": draft.fingerprint}
            return cls({"ids": draft.id, "locks": draft.lock, **alike})
        if wanted.resumed or not draft.is_write:
            return cls({"ids": draft.id, "locks": draft.lock})
        # With `repeats: allow` there may be any number of answered ones, and none affects a claim.
        keyless = ("open", "unanswered") if wanted.allows_repeats else ("recent",)
        alike = dict.fromkeys(("keyed",) if draft.key else keyless, draft.fingerprint)
        values = {"keys": draft.key, "ids": wanted.awaited, "locks": draft.lock, **alike}
        if wanted.queued and not draft.key:
            return cls(values | {"ended": draft.fingerprint}, wanted.queued)
        return cls(values)


class SqlTransaction:
    """A `dry` one writes nothing, so that a claim can be tried out."""

    def __init__(
        self,
        connection: Connection,
        clock: Clock,
        needs: Iterable[Needs],
        waiting: WaitingCounts,
        *,
        dry: bool = False,
    ) -> None:
        self.now, self.ahead = clock.now, clock.ahead
        self._waiting, self._dry = waiting, dry
        self._changed_locks: set[str] = set()
        self.changed: set[str] = set()
        self._connection = connection
        self._rows: dict[str, Row] = {}
        # From a key, fingerprint, lock or parent (all distinct) to the ids that have had it.
        self._index: dict[str, set[str]] = defaultdict(set)
        self._unwritten: dict[str, None] = {}
        # Runs with a step that changed after the run itself was last advanced.
        self._runs_to_wake: set[str] = set()
        self._events: list[Event] = []
        self._last_ends: dict[str, float] = {}
        wanted: dict[str, set[str]] = defaultdict(set)
        self._since = math.inf
        for each in needs:
            self._since = min(self._since, each.ended_since)
            for query, value in each.values.items():
                if value:
                    wanted[query].add(value)
        for query, values in wanted.items():
            self._load(query, values)
        locks = wanted["locks"].union(row.lock for row in self._rows.values() if row.lock)
        self._queues = LockQueues(connection, locks, dry=dry)

    def get(self, call_id: str) -> Row | None:
        return self._rows.get(call_id)

    def with_key(self, key: str) -> Row | None:
        return next((each for each in self._having(key) if each.key == key), None)

    def alike(self, fingerprint: str) -> list[Row]:
        return self._having(fingerprint)

    def holders(self, lock: str) -> list[Row]:
        return [each for each in self._having(lock) if each.lock == lock]

    def children(self, run_id: str) -> list[Row]:
        return self._having(run_id)

    def count(self, like: Row, rule: Rule) -> int:
        recent = rule.spec.recent
        assert recent is not None
        name = literal_column("capability || ''", Text)  # or the planner scans to save a sort
        query = select(name, func.count()).where(c.claimed > self.now - recent.within)
        patterns = rule.capabilities.texts
        if not any("*" in pattern for pattern in patterns):
            query = query.where(c.capability.in_(patterns))
        # Calls without an end user are counted by principal, not lumped together.
        if recent.by == "end_user":
            query = query.where(c.end_user == like.end_user)
        if recent.by == "principal" or (recent.by == "end_user" and not like.end_user):
            query = query.where(c.principal == like.principal)
        self._write()
        counts = self._connection.execute(_in_scope(query, like).group_by(name))
        return sum(count for each, count in counts if each in rule.capabilities)

    def first_waiter(self, lock: str) -> LockWaiter | None:
        self._changed_locks.add(lock)  # looking drops the waiters that have given up
        return self._queues.first(lock, self.now)

    def join_queue(self, waiter: LockWaiter) -> None:
        self._queues.add(waiter)
        self._changed_locks.add(waiter.lock)

    def leave_queue(self, lock: str, call_id: str) -> None:
        self._queues.remove(lock, call_id)
        self._changed_locks.add(lock)

    def take_room(self, like: Row) -> bool:
        whose = like.workspace, like.principal
        counted, count = self._waiting.get(whose, (-math.inf, 0))
        if self.now - counted > _RECOUNT_AFTER:
            own = c.workspace == like.workspace, c.principal == like.principal
            self._write()
            query = select(func.count()).where(PARKED, *own)
            counted, count = self.now, self._connection.scalar(query) or 0
        if not self._dry:
            self._waiting[whose] = counted, min(count + 1, MAX_WAITING)
        return count < MAX_WAITING

    def put(self, row: Row) -> None:
        if row.parked_end == self.now:
            row.parked_end = self._next_end(row.workspace)
        self._hold(row)
        self._unwritten[row.id] = None
        self.changed.add(row.id)
        if row.parent:
            self._runs_to_wake.add(row.parent)
        self._runs_to_wake.discard(row.id)
        if row.lock and row.waiting_for == CAPACITY:
            self._changed_locks.add(row.lock)
        elif row.lock:
            self.leave_queue(row.lock, row.id)

    def keep_arguments(self, row: Row, text: bytes) -> None:
        large_arguments.put(row, text, self.now - self.ahead, self._connection)

    def log(self, events: Iterable[Event]) -> None:
        self._events += events

    def close(self) -> None:
        self._write()
        if contended := self._changed_locks & self._queues.contended:
            self._give_turns(contended)
        if self._runs_to_wake:
            waking = update(calls).where(c.id.in_(self._runs_to_wake), _OPEN)
            self._connection.execute(waking.values(wake_at=self.now))
        insert_events(self._connection, self._events)

    def _next_end(self, workspace: str) -> float:
        """Later than every other, though one step ends many calls or the clock has stopped."""
        if (last := self._last_ends.get(workspace)) is None:
            ended = c.workspace == workspace, c.parked_end.is_not(None)
            last = self._connection.scalar(select(func.max(c.parked_end)).where(*ended)) or 0.0
        self._last_ends[workspace] = max(self.now, last + 1e-6)
        return self._last_ends[workspace]

    def _give_turns(self, locks: set[str]) -> None:
        self._load("locks", locks)
        for lock in locks:
            if (first := self.first_waiter(lock)) is None:
                continue
            if (turn_at := turn_of(first, self.holders(lock), self.now)) == first.turn_at:
                continue
            self._queues.set_turn(first.id, turn_at)
            if first.is_parked:
                waking = update(calls).where(c.id == first.id, c.waiting_for == CAPACITY)
                self._connection.execute(waking.values(wake_at=min(turn_at, first.until)))
            elif turn_at <= self.now:
                self.changed.add(first.id)

    def _load(self, query: str, values: Iterable[str]) -> None:
        given = {"these": list(values), "now": self.now, "since": self._since}
        for columns in self._connection.execute(_QUERIES[query], given):
            self._hold(Row(*columns))

    def _hold(self, row: Row) -> None:
        self._rows[row.id] = row
        for value in (row.key, row.fingerprint, row.lock, row.parent):
            if value:
                self._index[value].add(row.id)

    def _having(self, value: str) -> list[Row]:
        return [self._rows[call_id] for call_id in self._index.get(value, ())]

    def _write(self) -> None:
        if self._dry:
            return
        # In the order of first change, so that a key is freed before it is taken again.
        rows = [astuple(self._rows[call_id]) for call_id in self._unwritten]
        insert_rows(self._connection, calls.name, _COLUMNS, rows, _UPSERT)
        self._unwritten.clear()


def _in_scope(query: Select[*Columns], like: Row) -> Select[*Columns]:
    return query.where(c.workspace == like.workspace, c.env == like.env)
