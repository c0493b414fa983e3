"""Token buckets."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import msgspec


class Limit(NamedTuple):
    key: str
    label: str  # for the agent
    per_second: float
    capacity: float


class Counters(Protocol):
    async def take(self, limits: Sequence[Limit], cost: float, max_wait: float) -> list[float]:
        """What each bucket would hold after the cost; below zero is a debt to wait off.

        The cost is drawn from all of them if no debt takes longer than `max_wait`, else from none.
        A negative cost gives tokens back, and a negative `max_wait` only looks.
        """


def wait_for(limit: Limit, left: float) -> float:
    return max(-left - 1e-9, 0.0) / limit.per_second


class MemoryCounters:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        # Tokens, when they were counted, and when the bucket will be full again.
        self._buckets: dict[str, tuple[float, float, float]] = {}

    async def take(self, limits: Sequence[Limit], cost: float, max_wait: float) -> list[float]:
        now, left = self._clock(), []
        for limit in limits:
            tokens, counted, _ = self._buckets.get(limit.key, (limit.capacity, now, now))
            tokens = min(tokens + max(now - counted, 0) * limit.per_second, limit.capacity)
            left.append(min(tokens - cost, limit.capacity))
        if cost < 0 or max(map(wait_for, limits, left)) <= max_wait:
            for limit, tokens in zip(limits, left, strict=True):
                full = now + (limit.capacity - tokens) / limit.per_second
                self._buckets[limit.key] = tokens, now, full
        return left

    def dump(self) -> str:
        """Forget the full buckets, and return the rest for `load`."""
        now = self._clock()
        self._buckets = {key: bucket for key, bucket in self._buckets.items() if bucket[2] > now}
        return msgspec.json.encode(self._buckets).decode()

    def load(self, text: str) -> None:
        self._buckets = msgspec.json.decode(text, type=dict[str, tuple[float, float, float]])
