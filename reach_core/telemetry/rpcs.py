"""Counts of the RPCs that a process serves."""

from collections import defaultdict

from prometheus_client import Metric

from agent_reach.v1.router_pb2 import Fit, RouteResponse
from reach_core.telemetry.metrics import Durations, Labels, counters, histograms


class MethodMeter:
    __slots__ = ("codes", "durations")

    def __init__(self) -> None:
        self.codes: dict[str, int] = defaultdict(int)
        self.durations = Durations()


class RpcMeter:
    def __init__(self) -> None:
        self.methods: dict[str, MethodMeter] = defaultdict(MethodMeter)
        self._routes: dict[Labels, int] = defaultdict(int)

    def routed(self, response: RouteResponse) -> None:
        self._routes[Fit.Name(response.fit).removeprefix("FIT_"), response.router] += 1

    async def read(self) -> list[Metric]:
        methods = self.methods.items()
        return [
            counters(
                "reach_rpcs",
                "RPCs that have ended.",
                ["method", "code"],
                {(name, code): n for name, each in methods for code, n in each.codes.items()},
            ),
            histograms(
                "reach_rpc_duration_seconds",
                "Time taken by RPCs other than streams.",
                ["method"],
                {(name,): each.durations for name, each in methods if any(each.durations.buckets)},
            ),
            counters("reach_routes", "Intents that were routed.", ["fit", "router"], self._routes),
        ]
