"""One call on its way through the executor."""

import os
import re
import time
from collections.abc import Awaitable, Callable, Container, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from agent_reach.call_warnings import CallWarning
from agent_reach.errors import ReachError
from agent_reach.limits import SMALL_ARGUMENT_BYTES
from agent_reach.results import Attempt, Failure, Outcome, Result
from executor_svc.fingerprints import fingerprint
from executor_svc.meter import Meter
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.model import Target
from reach_core.catalog.policies import Rule
from reach_core.catalog.programs import ProgramMode
from reach_core.dialogue import Asked
from reach_core.executor_api import Invocation
from reach_core.guard.flow import GuardFacts
from reach_core.providers.adapter import Answer

_traceparent = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-([0-9a-f]{2})(-.*)?"
).fullmatch


class Mode(Enum):
    """Why a call is going through the pipeline."""

    DIRECT = auto()
    RESUMED = auto()  # it was parked, and its caller is no longer waiting
    DRY = auto()  # a preflight: nothing is claimed, charged, sent or logged
    VERIFYING = auto()  # Reach's own read of whether a write was applied
    GUARDING = auto()  # Reach's own read of what a policy's guard says


class Exchange(NamedTuple):
    """What the audit log adds to an `Attempt`."""

    target: Target
    answer: Answer


class Call:
    __slots__ = (
        "accounts",
        "answer_warnings",
        "arguments",
        "asked",
        "attempts",
        "batch",
        "began",
        "caller",
        "card",
        "cost",
        "deadline",
        "denial",
        "depth",
        "detecting",
        "emit",
        "emitted",
        "env",
        "exchanges",
        "extended",
        "given",
        "guard_facts",
        "hung_up",
        "id",
        "invocation",
        "is_seen",
        "key",
        "large",
        "logs_answers",
        "meter",
        "mode",
        "named",
        "of_program",
        "on_extend",
        "on_hang_up",
        "sensitive",
        "started",
        "trace_id",
        "traceparent",
        "undetected",
        "unresolved",
        "version",
        "warnings",
        "was_declined",
    )

    def __init__(self, caller: Caller, invocation: Invocation, mode: Mode = Mode.DIRECT) -> None:
        self.mode = mode
        self.caller = caller
        self.invocation = invocation
        self.started = self.deadline = time.monotonic()
        # These are filled in as far as admission gets.
        self.env = self.version = ""
        self.card: Card | None = None
        # The arguments as the caller gave them, and as they are sent.
        self.given: dict[str, Any] | None = None
        self.arguments: dict[str, Any] | None = None
        # `given` before the handles in it were replaced by their files, if it has any.
        self.unresolved: dict[str, Any] | None = None
        # The size of arguments that make it an upload (`reach_core/uploads.py`), else 0.
        size = len(invocation.arguments)
        self.large = size if size > SMALL_ARGUMENT_BYTES else 0
        # The fields that are sensitive to the capabilities that its card calls, or that call it.
        self.sensitive: frozenset[str] = frozenset()
        # The idempotency key, hashed with its scope so that two callers' keys never collide.
        self.key = ""
        # Names the person's connections that it may use. Cached answers are tied to them.
        self.accounts = ""
        self.cost = 0.0
        # Set from the quota stage on, if its card is metered.
        self.meter: Meter | None = None
        # How many calls this one is nested in, as a step or a prerequisite.
        self.depth = 0
        # False for Reach's own reads, whose answers reach no agent.
        self.is_seen = mode is Mode.DIRECT or mode is Mode.RESUMED
        self.guard_facts: GuardFacts | None = None
        # The policies on it that detect. The audit log keeps nothing that they find.
        self.detecting: Sequence[Rule] = ()
        self.undetected: dict[str, Any] | None = None  # its arguments without that
        self.logs_answers = mode is not Mode.GUARDING
        # Set once a policy has denied an item of its stream.
        self.denial: ReachError | None = None
        # The texts that its workflow spells out in its arguments.
        self.named: Sequence[str] = ()
        # Set if a program makes it.
        self.of_program: ProgramMode | None = None
        # Set if the caller streams. It takes an item, and the size that an item may have.
        self.emit: Callable[[Any, int], Awaitable[None]] | None = None
        self.emitted = 0
        # The ids of the calls that came in the same request.
        self.batch: Container[str] = ()
        self.hung_up = False
        # Tells the ledger that this caller will not get the result.
        self.on_hang_up: Callable[[], None] | None = None
        # Seconds by which its deadline has moved, and what tells the ledger the time left.
        self.extended = 0.0
        self.on_extend: Callable[[float], None] | None = None
        # What its provider asked of the caller.
        self.asked: list[Asked] = []
        # Its own person was asked to confirm it, and did not.
        self.was_declined = False
        self.attempts: list[Attempt] = []
        self.exchanges: list[Exchange] = []
        self.warnings: list[str] = []
        # Those of the warnings that are about the data, and so stay with it in the cache.
        self.answer_warnings: list[CallWarning] = []
        # By the wall clock: when it came, or the run that it is a step of.
        self.began = time.time()
        random_hex, now = os.urandom(25).hex(), f"{int(self.began * 1000):011x}"
        # Time comes first, so that an index on either id grows at its end, whatever its size.
        self.id = now + random_hex[:13]
        parent = _traceparent(invocation.traceparent) if invocation.traceparent else None
        self.trace_id = parent[1] if parent else invocation.trace_id or now + random_hex[13:34]
        # Without the caller's, none is sent: its flags would decide whether the provider samples.
        self.traceparent = f"00-{parent[1]}-{random_hex[34:]}-{parent[2]}" if parent else ""

    @property
    def is_confidential(self) -> bool:
        """Reach's own read, whose answer is not screened, so nothing may keep or quote it."""
        return not (self.is_seen or self.logs_answers)

    def scoped(self, *parts: Any) -> str:
        """A hash of `parts` together with this caller, end user and environment."""
        caller = self.caller
        return fingerprint([caller.workspace, self.env, caller.principal, caller.end_user, *parts])

    def extend(self, seconds: float) -> float:
        """Moves its deadline, as while a person answers. Returns how far it has moved in all."""
        self.deadline += seconds
        self.extended += seconds
        if seconds and self.on_extend:
            self.on_extend(self.deadline - time.monotonic())
        return self.extended

    def refused(self, error: ReachError) -> Result:
        return self.result(Outcome.FAILED, Failure.of(error))

    def failed(self, error: ReachError) -> Result:
        """For a fault that may have come after the provider was reached."""
        in_doubt = self.attempts and self.card and not self.card.is_read
        return self.result(Outcome.UNKNOWN if in_doubt else Outcome.FAILED, Failure.of(error))

    def result(self, outcome: Outcome, error: Failure | None = None) -> Result:
        return Result(
            outcome,
            error=error,
            call_id=self.id,
            trace_id=self.trace_id,
            env=self.env,
            version=self.version,
            warnings=self.warnings,
            attempts=self.attempts,
        )


def began_at(call_id: str) -> float:
    """A step's id starts with its run's time."""
    return int(call_id[:11], 16) / 1000


# Takes a call through the pipeline. A stage that makes a call of its own is handed this.
RunCall = Callable[[Call], Awaitable[Result]]
