"""The record of one repeated check, and what it adds up to.

Checks overlap, so results arrive in any order, while "in a row" means the order in which they
began. A failure therefore waits for the checks begun before it. A pass does not: whatever those
find is older news, and a recovery should not wait for them to time out.
"""

from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from agent_reach.errors import Reason
from reach_core.catalog.health import State

DEGRADE_AFTER = 3
CONDEMN_AFTER = 6
_WINDOW = 20
# Scores are rounded up to this, so that a blip is no change and writes nothing.
_BAND = 20


class Outcome(Enum):
    PASSED = auto()
    SLOW = auto()  # passed, but later than the card promises
    VOUCHED = auto()  # a ping that failed, while a real call or a read probe has just succeeded
    FAILED = auto()
    SKIPPED = auto()  # outside its maintenance window
    MISSED = auto()  # the executor did not run it, which says nothing about the provider


class Finding(NamedTuple):
    outcome: Outcome
    cause: str = ""
    message: str = ""

    @property
    def is_excusable(self) -> bool:
        """Whether, as a ping's finding, it is a failure that a working call outweighs."""
        return self.outcome is Outcome.FAILED and self.cause != Reason.CREDENTIAL_FAILED


class Standing(NamedTuple):
    state: State
    score: int
    cause: str = ""


_PENALTY = {Outcome.PASSED: 0.0, Outcome.VOUCHED: 0.0, Outcome.SLOW: 0.5, Outcome.FAILED: 1.0}


class Track:
    """`patience` is how many seconds checks may be missed before nothing is known any more.

    A check that writes is `sparing`: it is never repeated to confirm a suspicion.
    """

    def __init__(self, patience: float, *, sparing: bool = False) -> None:
        self.sparing = sparing
        self.last: Outcome | None = None
        self.standing: Standing | None = None  # None until there is enough to go by
        self.message = ""  # the words for a standing other than healthy
        self.failures = 0  # in a row
        self.excusable = False  # of the last finding
        self.has_passed = False
        self.begun = 0  # the newest ticket
        self.heard = 0  # the newest ticket whose finding has been counted
        self._patience = patience
        self._poor = 0  # failed or slow, in a row
        self._missed_since: float | None = None
        self._open: dict[int, Finding | None] = {}
        self._penalties: deque[float] = deque(maxlen=_WINDOW)

    @property
    def state(self) -> State | None:
        return self.standing.state if self.standing else None

    @property
    def pending(self) -> int:
        return len(self._open)

    @property
    def is_missing(self) -> bool:
        return self._missed_since is not None

    @property
    def doubt(self) -> int:
        """How many more bad results would confirm a suspicion; zero if there is none."""
        if self.is_missing or not self._poor:
            return 0
        return max(
            0, CONDEMN_AFTER - self.failures if self.failures else DEGRADE_AFTER - self._poor
        )

    def begin(self) -> int:
        """Note that a check starts, and return the ticket to `record` it under."""
        self.begun += 1
        self._open[self.begun] = None
        return self.begun

    def record(self, ticket: int, finding: Finding, now: float) -> None:
        if ticket not in self._open:
            return
        self._open[ticket] = finding
        overtakes = finding.outcome in (Outcome.PASSED, Outcome.VOUCHED, Outcome.SLOW)
        for earliest, found in list(self._open.items()):
            if found is None and not (overtakes and earliest < ticket):
                break
            del self._open[earliest]
            if found is not None:
                self.heard = earliest
                self._count(found, now)

    def vouch(self, now: float) -> None:
        """The provider works, so the failures in a row cost nothing unless they were an outage."""
        if self.failures < CONDEMN_AFTER:
            for _ in range(self.failures):
                self._penalties.pop()
        self.record(self.begin(), Finding(Outcome.VOUCHED), now)

    def _count(self, finding: Finding, now: float) -> None:
        self.last, self.excusable = finding.outcome, finding.is_excusable
        if finding.outcome is Outcome.MISSED:
            if self._missed_since is None:
                self._missed_since = now
            if now - self._missed_since >= self._patience:
                self.standing, self.message = Standing(State.UNCHECKED, 0), finding.message
            return
        self._missed_since = None
        if finding.outcome is Outcome.SKIPPED:
            self.standing, self.message, self.failures, self._poor = None, "", 0, 0
            self._penalties.clear()
            return
        failed = finding.outcome is Outcome.FAILED
        self.failures = self.failures + 1 if failed else 0
        self._poor = self._poor + 1 if _PENALTY[finding.outcome] else 0
        self.has_passed |= not failed
        # An outage counts the same however long it lasts, so that the score recovers soon after.
        if self.failures <= CONDEMN_AFTER:
            self._penalties.append(_PENALTY[finding.outcome])
        score = 100 - int(100 * sum(self._penalties) / _WINDOW) // _BAND * _BAND
        # With no pass to go by and no recheck to come, one failure is all that is known.
        if self._poor >= DEGRADE_AFTER or (self.sparing and not self.has_passed):
            state = State.UNREACHABLE if self.failures >= CONDEMN_AFTER else State.DEGRADED
            self.standing, self.message = Standing(state, score, finding.cause), finding.message
        elif self.has_passed:
            self.standing, self.message = Standing(State.HEALTHY, score), ""
