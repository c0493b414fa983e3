"""When each check runs: one heap of due times, with the clock and the jitter passed in."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from prober_svc.health.track import CONDEMN_AFTER, Finding, Outcome, Track
from prober_svc.probing.lanes import Lanes
from reach_core.catalog.health import State
from reach_core.catalog.model import Target


@dataclass(slots=True, eq=False)
class Check:
    """A ping or a business probe that is run again and again."""

    business: bool
    origin: str
    interval: float
    # The interval while it is condemned or cannot be run.
    retry_interval: float
    track: Track
    # The targets that it speaks for, by key. It is sent in the name of the first.
    targets: dict[str, Target] = field(default_factory=dict)
    # The rest is the schedule's own.
    active: bool = False
    queued: bool = False
    hurried: bool = False
    due: float | None = None
    began: float = -math.inf
    jitter: float = 1.0
    # When its maintenance window ends, and with it any blame.
    closes: float = math.inf


class Attempt(NamedTuple):
    check: Check
    target: Target
    ticket: int


class Schedule:
    def __init__(self, recheck_interval: float, clock: Callable[[], float], rng: Random) -> None:
        self._recheck_interval = recheck_interval
        self._clock = clock
        self._rng = rng
        self._active = 0
        # An entry counts only while its time is still its check's `due`.
        self._heap: list[tuple[float, int, Check]] = []
        self._order = itertools.count()
        # Apart, so that business probes that hang never hold up a ping. A frozen origin keeps
        # two or three pings under way, so some 200 can freeze at once and be found in time.
        self._pings = Lanes[Check](total=512, per_origin=32)
        self._probes = Lanes[Check](total=128, per_origin=16)
        # By target: when a write probe that is gone last began, and when its turn is over.
        self._turns: dict[str, tuple[float, float]] = {}

    def hurry(self, check: Check) -> None:
        """Run it now, and at its intervals from then on."""
        self._active += not check.active
        check.active = check.hurried = True
        self._plan(check)

    def stop(self, check: Check) -> None:
        self._active -= check.active
        check.active, check.due = False, None

    def vouch(self, ping: Check) -> None:
        ping.track.vouch(self._clock())
        self._plan(ping)

    def keep_turn(self, key: str, probe: Check) -> None:
        """So that a write probe that replaces this one is not sent any sooner."""
        if probe.track.sparing and probe.track.last is not Outcome.SKIPPED:
            self._turns[key] = probe.began, probe.began + probe.interval

    def resume_turn(self, key: str, probe: Check) -> None:
        if probe.track.sparing and key in self._turns:
            probe.began, _ = self._turns.pop(key)

    def forget_past_turns(self) -> None:
        now = self._clock()
        self._turns = {key: turn for key, turn in self._turns.items() if turn[1] > now}

    def next_due(self) -> float | None:
        """When to `take` again, if no attempt finishes before."""
        while self._heap and self._heap[0][0] != self._heap[0][2].due:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def take(self) -> list[Attempt]:
        """The attempts to start now. Each must be handed to `finish`."""
        now = self._clock()
        while (due := self.next_due()) is not None and due <= now:
            check = heapq.heappop(self._heap)[2]
            check.due, check.queued = None, True
            self._lanes(check).add(check.origin, check)
        attempts = []
        for lanes in (self._pings, self._probes):
            while ready := lanes.take():
                ready.queued = False
                if ready.active:
                    attempts.append(self._begin(ready, now))
                else:
                    lanes.release(ready.origin)
        return attempts

    def finish(self, attempt: Attempt, finding: Finding, window_left: float | None = None) -> None:
        check = attempt.check
        # A second late, so that the attempt at the end is sure to find the window closed.
        check.closes = math.inf if window_left is None else self._clock() + window_left + 1
        self._lanes(check).release(check.origin)
        check.track.record(attempt.ticket, finding, self._clock())
        self._plan(check)

    def _lanes(self, check: Check) -> Lanes[Check]:
        return self._probes if check.business else self._pings

    def _begin(self, check: Check, now: float) -> Attempt:
        # Jitter only shortens an interval, since the time to find a fault is promised.
        # Checks are hurried in crowds, so the interval after that one is spread widely.
        check.jitter = self._rng.uniform(0.1 if check.hurried else 0.9, 1)
        check.began, check.hurried = now, False
        attempt = Attempt(check, next(iter(check.targets.values())), check.track.begin())
        self._plan(check)
        return attempt

    def _plan(self, check: Check) -> None:
        if check.queued or not check.active:
            return
        gap = self._gap(check)
        check.due = (
            None if gap is None else max(min(check.began + gap, check.closes), self._clock())
        )
        if check.due is not None:
            heapq.heappush(self._heap, (check.due, next(self._order), check))
        if len(self._heap) > 2 * self._active + 64:
            live = {entry[2]: entry for entry in self._heap if entry[0] == entry[2].due}
            self._heap = sorted(live.values())

    def _gap(self, check: Check) -> float | None:
        """The time from its last start to its next, or None to wait for a result."""
        track = check.track
        if track.sparing:
            if track.pending:
                return None
            return check.retry_interval if track.last is Outcome.SKIPPED else check.interval
        if track.pending < (CONDEMN_AFTER if check.hurried else track.doubt):
            return self._recheck_interval
        if track.pending:
            return None
        retrying = (
            track.last in (Outcome.MISSED, Outcome.VOUCHED) or track.state is State.UNREACHABLE
        )
        return check.jitter * (check.retry_interval if retrying else check.interval)
