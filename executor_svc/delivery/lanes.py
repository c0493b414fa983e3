"""What this executor remembers about each target between calls."""

import asyncio
from weakref import WeakValueDictionary

from executor_svc.delivery.breaker import Breaker
from executor_svc.delivery.retries import RetryBudget
from reach_core.catalog.model import Target

_FORGET_AFTER = 600.0


class Origin:
    """Shared by one workspace's lanes to one host, so that no tenant uses up another's cap."""

    in_flight = 0


class Lane:
    __slots__ = (
        "breaker",
        "budget",
        "fingerprint",
        "in_flight",
        "instance",
        "last_fault",
        "origin",
        "used",
    )

    def __init__(self, target: Target, origin: Origin, now: float) -> None:
        self.origin = origin
        self.fingerprint = target.endpoint.fingerprint
        self.instance = target.instance
        self.breaker = Breaker()
        self.budget = RetryBudget(now)
        self.in_flight = 0
        self.used = 0.0
        self.last_fault = ""


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[str, Lane] = {}
        self._origins: WeakValueDictionary[tuple[str, ...], Origin] = WeakValueDictionary()

    def of(self, target: Target, now: float) -> Lane:
        lane = self._lanes.get(target.key)
        # A mended entrypoint does not inherit the open breaker of the broken one.
        if lane is None or lane.fingerprint != target.endpoint.fingerprint:
            origin = self._origins.setdefault(
                (target.workspace, *target.endpoint.origins), Origin()
            )
            lane = self._lanes[target.key] = Lane(target, origin, now)
        return lane

    def forget_idle(self, now: float) -> None:
        self._lanes = {
            key: lane
            for key, lane in self._lanes.items()
            if lane.in_flight or now - lane.used < _FORGET_AFTER
        }

    async def drained(self, instance: str) -> None:
        for lane in [each for each in self._lanes.values() if each.instance == instance]:
            while lane.in_flight:  # noqa: ASYNC110 (an event would cost every call something)
                await asyncio.sleep(0.01)
