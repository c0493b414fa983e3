"""Token buckets."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import msgspec

from agent_reach.errors import ReachError, Reason


class Limit(NamedTuple):
    key: str
    label: str  # for the agent
    cost: float
    capacity: float
    per_second: float = 0.0
    # One that never refills is kept until this time, and no restart may forget what it gave.
    until: float = 0.0


class Counters(Protocol):
    async def take(self, limits: Sequence[Limit], max_wait: float) -> list[float]:
        """What each bucket would hold after its cost; below zero is a debt to wait off.

        All are drawn from if no debt takes longer than `max_wait`, else none. A negative
        `max_wait` only looks.
        """

    async def give_back(self, limits: Sequence[Limit]) -> None: ...


def wait_for(limit: Limit, left: float) -> float:
    if left > -1e-9:
        return 0.0
    return -left / limit.per_second if limit.per_second else math.inf


class MemoryCounters:
    """`saved` is what `write` was last given; `write` blocks, and may raise OSError."""

    def __init__(
        self, saved: str, write: Callable[[str], None], clock: Callable[[], float] = time.time
    ) -> None:
        self._saved, self._write, self._clock = saved, write, clock
        self._saving = asyncio.Lock()
        # Tokens, when they were counted, and when the bucket can be forgotten.
        self._buckets = msgspec.json.decode(saved, type=dict[str, tuple[float, float, float]])

    async def take(self, limits: Sequence[Limit], max_wait: float) -> list[float]:
        now = self._clock()
        left = [self._tokens(limit, now) - limit.cost for limit in limits]
        if max(map(wait_for, limits, left)) <= max_wait:
            for limit, tokens in zip(limits, left, strict=True):
                self._set(limit, tokens, now)
            if any(limit.until for limit in limits) and not await self.save():
                await self.give_back(limits)
                raise ReachError(
                    Reason.UNAVAILABLE, "Reach cannot write its state folder.", retry_after=5.0
                )
        return left

    async def give_back(self, limits: Sequence[Limit]) -> None:
        now = self._clock()
        for limit in limits:
            self._set(limit, min(self._tokens(limit, now) + limit.cost, limit.capacity), now)

    async def save(self) -> bool:
        async with self._saving:
            now = self._clock()
            self._buckets = {key: each for key, each in self._buckets.items() if each[2] > now}
            if (text := msgspec.json.encode(self._buckets).decode()) != self._saved:
                try:
                    await asyncio.to_thread(self._write, text)
                except OSError:
                    return False
                self._saved = text
            return True

    def _tokens(self, limit: Limit, now: float) -> float:
        tokens, counted, _ = self._buckets.get(limit.key, (limit.capacity, now, now))
        return min(tokens + max(now - counted, 0) * limit.per_second, limit.capacity)

    def _set(self, limit: Limit, tokens: float, now: float) -> None:
        until = limit.until or now + (limit.capacity - tokens) / limit.per_second
        self._buckets[limit.key] = tokens, now, until
