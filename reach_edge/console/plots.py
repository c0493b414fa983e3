"""The geometry of plots, in percent of their width and height. Free of I/O."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from agent_reach.v1.report_pb2 import GetUsageResponse
from reach_core.latency import percentile
from reach_core.timeline import Event


class Period(NamedTuple):
    seconds: int
    step: int


PERIODS = {
    "15m": Period(900, 60),
    "1h": Period(3600, 60),
    "6h": Period(6 * 3600, 300),
    "24h": Period(86400, 3600),
    "7d": Period(7 * 86400, 3 * 3600),
    "30d": Period(30 * 86400, 12 * 3600),
}


class Column(NamedTuple):
    x: float
    time: int
    ok: int
    waiting: int
    failed: int
    p50: float
    p95: float


class Traffic(NamedTuple):
    columns: list[Column]
    width: float
    top_calls: int
    top_ms: int
    ticks: list[int]


class Stretch(NamedTuple):
    x: float
    width: float
    state: str
    message: str


def period_of(name: str) -> Period:
    return PERIODS.get(name, PERIODS["1h"])


def traffic(usage: GetUsageResponse, step: int) -> Traffic:
    start = usage.since.seconds // step * step
    steps = max(math.ceil((usage.until.seconds - start) / step), 1)
    columns = []
    for group in usage.groups:
        ok, waiting = (
            sum(each.count for each in group.endings if each.outcome == outcome)
            for outcome in ("OK", "PENDING")
        )
        x = 100 * (group.time.seconds - start) / step / steps
        p50, p95 = (percentile(group.latencies, share) for share in (0.5, 0.95))
        failed = group.count - ok - waiting
        columns.append(Column(x, group.time.seconds, ok, waiting, failed, p50, p95))
    return Traffic(
        columns,
        100 / steps,
        _round_up(max((group.count for group in usage.groups), default=0)),
        _round_up(max((each.p95 for each in columns), default=0)),
        [start + steps * step * quarter // 4 for quarter in range(5)],
    )


def _round_up(value: float) -> int:
    """The top of an axis: round, and even, so that its middle is whole."""
    unit: int = 10 ** max(math.floor(math.log10(value or 1)), 0)
    return next(top for each in (2, 4, 6, 8, 10) if (top := each * unit) >= value)


def health_strips(changes: Sequence[Event], since: float, now: float) -> dict[str, list[Stretch]]:
    """For each entrypoint, its states from left to right. `changes` come newest first."""
    strips: dict[str, list[Stretch]] = {}
    for change in changes:
        strip = strips.setdefault(change["detail"]["entrypoint"], [])
        moment = datetime.fromisoformat(change["time"]).timestamp()
        x, end = max(100 * (moment - since) / (now - since), 0), strip[0].x if strip else 100
        if end > x:
            strip.insert(0, Stretch(x, end - x, change["outcome"], change["detail"]["message"]))
    return dict(sorted(strips.items()))


def states_since(changes: Sequence[Event]) -> dict[tuple[str, str], str]:
    """By entrypoint and its present state, when that began. `changes` come newest first.

    A prober that starts afresh logs the same state again, which is not a new beginning.
    """
    since: dict[tuple[str, str], str] = {}
    present: dict[str, str] = {}
    for change in changes:
        name, state = change["detail"]["entrypoint"], change["outcome"]
        if present.setdefault(name, state) == state:
            since[name, state] = change["time"]
        elif state != "UNCHECKED":
            present[name] = ""  # anything older is of an earlier stretch
    return since
