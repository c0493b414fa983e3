"""Providers that misbehave, and their own log of what they applied."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from random import Random

from aiohttp import web

from tests.chaos.faults import ANSWER_FAULTS, ATTEMPT_TIMEOUT, reset


@dataclass
class Arrival:
    """One request, as the provider saw it."""

    write: int
    trace_id: str
    entrypoint: str
    fault: str = "none"
    applied: bool = False


class ProviderLog:
    """Shared by all entrypoints, as replicas share their data.

    Each entrypoint honours only the idempotency keys that it has seen itself.
    """

    def __init__(self, seed, rarity=1):
        """Faults come `rarity` times less often, roughly."""
        self._weights = [e.weight * (rarity if e.name == "none" else 1) for e in ANSWER_FAULTS]
        self.arrivals = []
        # The trace ids of the requests that are being kept waiting.
        self.held = set()
        self._seed = seed
        self._keys = set()
        self._requests = Counter()

    def serve(self, provider, entrypoint):
        provider.default = lambda request: self._answer(request, provider.received[-1], entrypoint)

    async def _answer(self, request, received, entrypoint):
        write = received.json["write"]
        self._requests[write] += 1
        # Drawn per request, so that a seed's faults do not depend on the order of arrival.
        random = Random(f"{self._seed}/{write}/{self._requests[write]}")
        (fault,) = random.choices(ANSWER_FAULTS, self._weights)
        trace_id = received.headers["traceparent"].split("-")[1]
        arrival = Arrival(write, trace_id, entrypoint, fault.name)
        self.arrivals.append(arrival)

        await self._hold(trace_id, fault.before * ATTEMPT_TIMEOUT)
        key = received.headers.get("idempotency-key")
        if fault.applies and (entrypoint, key) not in self._keys:
            arrival.applied = True
            if key:
                self._keys.add((entrypoint, key))
        await self._hold(trace_id, fault.after * ATTEMPT_TIMEOUT)
        if fault.status is None:
            reset(request)
        return web.json_response({"write": write}, status=fault.status or 500)

    async def _hold(self, trace_id, seconds):
        if seconds:
            self.held.add(trace_id)
            await asyncio.sleep(seconds)
            self.held.discard(trace_id)
