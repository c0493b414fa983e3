"""The sandbox's processes, and whose turn it is to have one. None runs until a program needs it."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pydantic_monty import Monty

from agent_reach.errors import ReachError, Reason
from reach_core.threads import run_on

T = TypeVar("T")

# Programs that are executed at once. Others wait, so that no one caller keeps the rest out.
_IN_ALL, _PER_WORKSPACE, _PER_PRINCIPAL = 16, 12, 8
_MAX_WAITING = 256
_IDLE_SECONDS = 60.0
# A worker that the CPU limit does not stop is killed after this long without a word.
_SILENT_SECONDS = 120.0
# A worker keeps the memory that its largest program took, so it is replaced now and then.
_PROGRAMS_PER_WORKER = 50


class Workers:
    def __init__(self) -> None:
        self._pool: Monty | None = None
        self._threads = ThreadPoolExecutor(_IN_ALL, thread_name_prefix="programs")
        self._turns: WeakValueDictionary[tuple[str, ...], asyncio.Semaphore] = WeakValueDictionary()
        self._present: Counter[tuple[str, str]] = Counter()
        self._running = 0
        self._last_used = 0.0

    @property
    def has_queue(self) -> bool:
        return self._present.total() > self._running

    def check_room(self, workspace: str, principal: str) -> None:
        if self._present[workspace, principal] >= _PER_PRINCIPAL + _MAX_WAITING:
            message = f"{principal!r} already has {_MAX_WAITING} programs waiting to start."
            raise ReachError(Reason.OVERLOADED, message, retry_after=5.0)

    @asynccontextmanager
    async def turn(self, workspace: str, principal: str) -> AsyncIterator[None]:
        def share(size: int, *whose: str) -> asyncio.Semaphore:
            return self._turns.setdefault(whose, asyncio.Semaphore(size))

        self._present[workspace, principal] += 1
        try:
            async with (
                share(_PER_PRINCIPAL, workspace, principal),
                share(_PER_WORKSPACE, workspace),
                share(_IN_ALL),
            ):
                self._running += 1
                try:
                    yield
                finally:
                    self._running -= 1
        finally:
            self._present -= Counter([(workspace, principal)])
            self._last_used = monotonic()

    @property
    def pool(self) -> Monty:
        """For whoever has a turn."""
        self._pool = (
            self._pool
            or Monty(
                min_processes=0,
                max_processes=_IN_ALL,
                request_timeout=_SILENT_SECONDS,
                execution_clock="cpu" if sys.platform == "linux" else "wall",
                max_checkouts_per_worker=_PROGRAMS_PER_WORKER,
            ).__enter__()
        )
        return self._pool

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await run_on(self._threads, work, *arguments)

    async def stop_if_idle(self, seconds: float = _IDLE_SECONDS) -> None:
        if self._pool and not self._present and monotonic() - self._last_used >= seconds:
            pool, self._pool = self._pool, None
            await self.run(pool.__exit__, None, None, None)
