"""Servers compared in interleaved rounds.

A machine's speed drifts, so a ratio is taken within each round and only then is its median taken.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from benchmarks.load import Load
from benchmarks.machine import tree_usage
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig, progress
from benchmarks.stock import Provider

IN_FLIGHT = 32
_WARM_UP_REQUESTS = 8 * IN_FLIGHT
# The share of a round's length that is added for measuring latency.
_LATENCY_SHARE = 0.2
# Durable writes also wait for the disk, so they never fill a core.
_SATURATED = 0.6
_COLUMNS = [
    Column("name", ""),
    Column("calls_per_cpu_second", "calls per\nCPU-second", "{:,.0f}"),
    Column("cpu_us_per_call", "CPU µs\nper call", "{:,.0f}"),
    Column("ratio", "ratio", "{:.2f}×"),
    Column("target", "target", "{:g}×"),
    Column("p50_ms", "p50 ms,\n1 in flight", "{:.2f}"),
    Column("p50_share", "p50's\nshare", "{:.2f}"),
    Column("rss_mib", "RSS\nMiB", "{:.0f}"),
    Column("busy", "core\nbusy", "{:.0%}"),
]


@dataclass(frozen=True)
class Contender:
    name: str
    pid: int
    load: Load
    # The ratio to the peer that it should reach.
    target: float | None = None
    calls_per_request: int = 1

    @property
    def in_flight(self) -> int:
        """The requests that keep `IN_FLIGHT` calls under way."""
        return max(IN_FLIGHT // self.calls_per_request, 1)


@dataclass(frozen=True)
class Sample:
    calls_per_cpu_second: float
    p50_ms: float
    rss_mib: float
    busy: float


def compare(
    rig: Rig, provider: Provider, what: str, peer: Contender, ours: Sequence[Contender]
) -> Report:
    contenders = [peer, *ours]
    rates = {each.name: _warm_up(rig, provider, each) for each in contenders}
    samples: dict[str, list[Sample]] = {each.name: [] for each in contenders}
    for number in range(rig.rounds):
        progress(f"Round {number + 1} of {rig.rounds}")
        # Alternate the order, so that a steady drift favours nobody.
        for each in reversed(contenders) if number % 2 else contenders:
            samples[each.name].append(_sample(rig, provider, each, rates[each.name]))
    rows = [_row(each, samples[each.name], samples[peer.name]) for each in contenders]
    method = (
        f"{what}, {IN_FLIGHT} calls in flight. Medians of {rig.rounds} interleaved rounds of about "
        f"{rig.seconds:g} s. CPU and RSS are those of the server's whole process tree, on one core."
    )
    warnings = [
        f"{row['name']} used only {row['busy']:.0%} of its core. "
        "Stop other work on this machine, or raise --seconds."
        for row in rows
        if row["busy"] < _SATURATED
    ]
    return Report(method, _COLUMNS, rows, warnings)


def _warm_up(rig: Rig, provider: Provider, contender: Contender) -> float:
    """Return the requests a second that it serves once warm, which sizes the rounds."""
    _send(rig, provider, contender, contender.in_flight, contender.in_flight)
    started = time.perf_counter()
    _send(rig, provider, contender, _WARM_UP_REQUESTS, contender.in_flight)
    return _WARM_UP_REQUESTS / (time.perf_counter() - started)


def _sample(rig: Rig, provider: Provider, contender: Contender, rate: float) -> Sample:
    requests = max(_WARM_UP_REQUESTS, round(rate * rig.seconds))
    before, started = tree_usage(contender.pid), time.perf_counter()
    _send(rig, provider, contender, requests, contender.in_flight)
    elapsed, after = time.perf_counter() - started, tree_usage(contender.pid)
    cpu = after.cpu_seconds - before.cpu_seconds
    latencies = _send(rig, provider, contender, round(requests * _LATENCY_SHARE), 1)
    return Sample(
        calls_per_cpu_second=requests * contender.calls_per_request / cpu,
        p50_ms=median(latencies) / 1000,
        rss_mib=after.rss_mib,
        busy=cpu / elapsed,
    )


def _send(
    rig: Rig, provider: Provider, contender: Contender, requests: int, in_flight: int
) -> list[float]:
    before = provider.served()
    latencies = contender.load.send(rig, requests, in_flight)
    calls, served = requests * contender.calls_per_request, provider.served() - before
    if served < calls:
        raise BenchmarkError(
            f"{contender.name} answered {calls} calls, but only {served} reached the provider."
        )
    return latencies


def _row(contender: Contender, own: list[Sample], peer: list[Sample]) -> dict[str, Any]:
    speed = median(each.calls_per_cpu_second for each in own)
    pairs = list(zip(own, peer, strict=True))
    ratios = [ours.calls_per_cpu_second / theirs.calls_per_cpu_second for ours, theirs in pairs]
    return {
        "name": contender.name,
        "calls_per_cpu_second": speed,
        "cpu_us_per_call": 1e6 / speed,
        "ratio": median(ratios),
        "target": contender.target,
        "p50_ms": median(each.p50_ms for each in own),
        "p50_share": median(ours.p50_ms / theirs.p50_ms for ours, theirs in pairs),
        "rss_mib": median(each.rss_mib for each in own),
        "busy": median(each.busy for each in own),
        "rounds": [asdict(each) for each in own],
    }
