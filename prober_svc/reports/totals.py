"""Call counts, and the rates and percentiles derived from them. Free of I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agent_reach.errors import Reason
from agent_reach.reasons import meaning_of
from agent_reach.results import Outcome
from agent_reach.v1.report_pb2 import Usage
from reach_core.latency import percentile

K = TypeVar("K", bound=Hashable)

_BAD_ARGUMENTS = (Reason.INVALID_ARGUMENTS, Reason.MISSING_ARGUMENTS)
# With fewer, the p99 is no more than the slowest call or two.
ENOUGH_FOR_P99 = 200
_SHORTEST_TIMEOUT, _LONGEST_TIMEOUT = 0.5, 600.0


@dataclass(slots=True)
class CallTotals:
    ok: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    cost: float = 0.0
    retries: int = 0
    fallbacks: int = 0
    replays: int = 0
    latencies: Counter[int] = field(default_factory=Counter)

    def add(self, usage: Usage) -> None:
        self.cost += usage.cost
        self.retries += usage.retries
        self.fallbacks += usage.fallbacks
        self.replays += usage.replays
        for bucket, count in usage.latencies.items():
            self.latencies[bucket] += count
        for ending in usage.endings:
            if ending.outcome == Outcome.OK:
                self.ok += ending.count
            elif ending.outcome == Outcome.UNKNOWN or meaning_of(ending.reason).is_fault:
                self.faults[ending.reason] += ending.count
            elif ending.outcome != Outcome.PENDING:  # which is counted when it ends
                self.refusals[ending.reason] += ending.count

    @property
    def failed(self) -> int:
        return self.faults.total()

    @property
    def calls(self) -> int:
        return self.ok + self.failed + self.refusals.total()

    @property
    def argument_errors(self) -> int:
        return sum(self.refusals[reason] for reason in _BAD_ARGUMENTS)

    def failure_rate_lower_bound(self) -> float:
        """The lower bound of Wilson's 95% interval for the failure rate.

        Ranking by it puts 400 failures in 1,000 calls ahead of one failure in one call.
        """
        tried, z = self.ok + self.failed, 1.96
        spread = z * math.sqrt(self.failed * self.ok / tried + z * z / 4)
        return (self.failed + z * z / 2 - spread) / (tried + z * z)

    def suggested_timeout(self) -> float | None:
        """Twice the p99, in seconds. If calls often time out, the p99 only echoes the timeout."""
        timed = self.latencies.total()
        if timed < ENOUGH_FOR_P99 or self.faults[Reason.TIMEOUT] > timed / 100:
            return None
        seconds = math.ceil(2 * percentile(self.latencies, 0.99) / 100) / 10
        return min(max(seconds, _SHORTEST_TIMEOUT), _LONGEST_TIMEOUT)

    def summary(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "ok": self.ok,
            "failed": self.failed,
            "refused": self.refusals.total(),
            "success_rate": share(self.ok, self.ok + self.failed),
            "argument_errors": self.argument_errors,
            "argument_error_rate": share(self.argument_errors, self.calls),
            "cost": round(self.cost, 6),
            "retries": self.retries,
            "fallbacks": self.fallbacks,
            "repeats": self.replays + self.refusals[Reason.POSSIBLE_DUPLICATE],
            "failures": dict(self.faults.most_common()),
            **{
                f"p{rank}_ms": round(percentile(self.latencies, rank / 100), 1) or None
                for rank in (50, 95, 99)
            },
        }


def share(part: int, whole: int) -> float | None:
    return round(part / whole, 6) if whole else None


def total(groups: Iterable[Usage]) -> CallTotals:
    totals = CallTotals()
    for usage in groups:
        totals.add(usage)
    return totals


def calls_by_hour(hourly: Iterable[Usage]) -> list[int]:
    """For each hour of the day in UTC, from 0 to 23."""
    totals = totals_by(hourly, lambda usage: usage.time.seconds // 3600 % 24)
    return [totals[hour].calls if hour in totals else 0 for hour in range(24)]


def totals_by(groups: Iterable[Usage], key: Callable[[Usage], K]) -> dict[K, CallTotals]:
    found: dict[K, CallTotals] = defaultdict(CallTotals)
    for usage in groups:
        found[key(usage)].add(usage)
    return dict(found)
