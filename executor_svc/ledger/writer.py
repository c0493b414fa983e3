"""The ledger's one writer. It commits all the steps that are queued in a single transaction."""

import asyncio
from collections import deque
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection

from agent_reach.errors import ReachError
from executor_svc.batching import BatchWriter, finish
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.ledger.large_arguments import LargeArguments
from executor_svc.ledger.row import Row
from executor_svc.ledger.rules import Transaction, leave_queue
from executor_svc.ledger.transaction import Needs, SqlTransaction, WaitingCounts
from executor_svc.ledger.watching import Watches

log = structlog.get_logger()
T = TypeVar("T")

_BATCH = 256
_MAX_QUEUED = 10_000
_TIMEOUT = 5.0
# Under load, wait 3 ms for more writes to share the transaction. That is longer than
# `admission/gate.py` holds requests, so that a gap between its groups does not end the wait.
_PAUSE = 0.003

_Step = tuple[Needs, Callable[[Transaction], Any]]


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._writer = BatchWriter(self._write, most=_BATCH, pause=_PAUSE)
        self._retries: deque[_Step] = deque(maxlen=_MAX_QUEUED)
        self._waiting: WaitingCounts = {}
        self.watches = Watches(database)
        self.large_arguments = LargeArguments(database)

    @property
    def backlog(self) -> int:
        return len(self._writer) + len(self._retries)

    async def run(self, needs: Needs, step: Callable[[Transaction], T]) -> T:
        """Returns once the step is durable. After `StoreUnavailable` it may be, or not."""
        if len(self._writer) >= _MAX_QUEUED:
            raise StoreUnavailable("too many calls are waiting for it")
        done: asyncio.Future[T] = self._writer.submit((needs, step))
        timer = asyncio.get_running_loop().call_later(
            _TIMEOUT, finish, done, StoreUnavailable("it does not answer")
        )
        try:
            return await done
        finally:
            timer.cancel()

    async def rehearse(self, needs: Needs, step: Callable[[Transaction], T]) -> T:
        """What the step would return now. Nothing is written."""

        def read(reader: Connection) -> T:
            clock = self.database.read_clock(reader)
            return step(SqlTransaction(reader, clock, [needs], self._waiting, dry=True))

        return await self.database.read(read)

    async def on(self, call_id: str, step: Callable[..., T], *arguments: Any) -> T:
        """Run one of the rules that take a call's id first."""
        return await self.run(Needs.of_id(call_id), partial(step, call_id, *arguments))

    def soon(self, call_id: str, step: Callable[..., Any], *arguments: Any) -> None:
        """Like `on`, without waiting. It runs before any step that is asked for later."""

        def keep_if_failed(done: asyncio.Future[Any]) -> None:
            if done.exception():
                self.queue_retry(call_id, step, *arguments)

        done = self._writer.submit((Needs.of_id(call_id), partial(step, call_id, *arguments)))
        done.add_done_callback(keep_if_failed)

    def leave_queue(self, lock: str, call_id: str) -> None:
        """Without waiting. If it fails, the resumer drops the waiter when its turn has passed."""
        done = self._writer.submit((Needs.of_lock(lock), partial(leave_queue, lock, call_id)))
        done.add_done_callback(asyncio.Future.exception)

    def queue_retry(self, call_id: str, step: Callable[..., Any], *arguments: Any) -> None:
        """Keep a failed step for `flush_retries`. If it is lost, its claim expires as UNKNOWN."""
        self._retries.append((Needs.of_id(call_id), partial(step, call_id, *arguments)))
        self.watches.wake([call_id])

    async def flush_retries(self) -> None:
        while self._retries:
            retries = [self._retries.popleft() for _ in range(min(len(self._retries), _BATCH))]
            outcomes = await asyncio.gather(
                *(self.run(*each) for each in retries), return_exceptions=True
            )
            pairs = zip(retries, outcomes, strict=True)
            if failed := [each for each, outcome in pairs if isinstance(outcome, StoreUnavailable)]:
                self._retries.extend(failed)
                return

    async def _write(self, steps: list[_Step]) -> list[Any]:
        try:
            outcomes, changed = await self.database.write(partial(self._commit, steps))
        except ReachError:
            raise
        except Exception:
            log.exception("a ledger transaction failed")
            raise StoreUnavailable("a fault") from None
        # Scheduled, so that the steps' own callers resume before those who watch the rows.
        asyncio.get_running_loop().call_soon(self.watches.wake, changed)
        return outcomes

    def _commit(self, steps: list[_Step], connection: Connection) -> tuple[list[Any], set[str]]:
        clock = self.database.lock_and_read_clock(connection)
        transaction = SqlTransaction(
            connection, clock, (needs for needs, _ in steps), self._waiting
        )
        outcomes: list[Any] = []
        for _, step in steps:
            transaction.now += 1e-6  # keeps their order
            try:
                outcomes.append(_detached(step(transaction)))
            except ReachError as refusal:
                outcomes.append(refusal)
        transaction.close()
        return outcomes, transaction.changed


def _detached(outcome: Any) -> Any:
    """A later step of the same batch may change the row that an earlier one returned."""
    if isinstance(outcome, tuple | list):
        make = getattr(outcome, "_make", type(outcome))  # a named tuple has the first
        return make(map(_detached, outcome))
    return copy(outcome) if isinstance(outcome, Row) else outcome
