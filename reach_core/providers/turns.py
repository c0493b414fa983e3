"""Large answers take turns to be decoded and shaped, on threads. Small ones never come here.

A decoded answer takes some ten times its size in memory, and seconds of CPU if it is XML. So an
attempt holds its turn from decoding until its answer is cut to size, and turns are few: one for an
answer over 2 MiB, and two for smaller ones, which thus never wait for the largest. A workspace's
reads queue for a turn one at a time, and so do its writes, so workspaces are served in rotation.
"""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from reach_core.threads import run_on

T = TypeVar("T")

# Up to here, the slowest format takes about 10 ms on the event loop.
LARGE_BYTES = 64 * 1024
HUGE_BYTES = 2 * 1024 * 1024


class NoTurn(Exception):
    """A read's deadline passed while its answer waited."""


class _Lane:
    def __init__(self, turns: int) -> None:
        self.turns = asyncio.Semaphore(turns)
        self.queues: WeakValueDictionary[tuple[str, bool], asyncio.Lock] = WeakValueDictionary()
        # No more than turns, since the work of a cancelled call runs to its end.
        self.threads = ThreadPoolExecutor(turns, thread_name_prefix="answers")


class AnswerBudget:
    """The turns of one executor."""

    def __init__(self) -> None:
        self.large, self.huge = _Lane(2), _Lane(1)

    def close(self) -> None:
        for lane in (self.large, self.huge):
            lane.threads.shutdown(wait=False, cancel_futures=True)


class Turn:
    """One attempt's place in the budget. It takes none until `run`, and keeps it until `close`."""

    __slots__ = ("_budget", "_queue", "deadline", "held", "seconds")

    def __init__(self, budget: AnswerBudget, workspace: str, is_read: bool, deadline: float):
        self._budget, self._queue = budget, (workspace, is_read)
        # A write never gives up: its answer may be the only proof that it was applied.
        self.deadline = deadline if is_read else math.inf
        self.held: tuple[_Lane, asyncio.Lock] | None = None
        # Spent on waiting and working, which is Reach's time and not the provider's.
        self.seconds = 0.0

    async def run(self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        """`work(*arguments)` on an answer of `size` bytes. Raises `NoTurn` only if not `held`."""
        began = monotonic()
        try:
            return await run_on((await self.take(size)).threads, work, *arguments)
        finally:
            self.seconds += monotonic() - began

    async def take(self, size: int) -> _Lane:
        """Ahead of `run`, for an answer that has yet to be loaded."""
        budget = self._budget
        if size > HUGE_BYTES and self.held and self.held[0] is budget.large:
            self.close()
        if self.held is None:
            self.held = await self._take(budget.huge if size > HUGE_BYTES else budget.large)
        return self.held[0]

    def close(self) -> None:
        if self.held:
            (lane, queue), self.held = self.held, None
            lane.turns.release()
            queue.release()

    async def _take(self, lane: _Lane) -> tuple[_Lane, asyncio.Lock]:
        queue, left = (
            lane.queues.setdefault(self._queue, asyncio.Lock()),
            self.deadline - monotonic(),
        )
        try:
            async with asyncio.timeout(None if left == math.inf else left):
                await queue.acquire()
                try:
                    await lane.turns.acquire()
                except BaseException:
                    queue.release()
                    raise
        except TimeoutError:
            raise NoTurn from None
        return lane, queue
