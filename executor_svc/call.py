"""One call on its way through the executor."""

import os
import re
import time
from hashlib import sha256

from agent_reach import jsontext
from agent_reach.results import Attempt, Failure, Outcome, Result
from reach_core.access.caller import Caller
from reach_core.ports import Invocation

_traceparent = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-([0-9a-f]{2})(-.*)?"
).fullmatch


class Call:
    __slots__ = (
        "attempts",
        "caller",
        "deadline",
        "env",
        "id",
        "invocation",
        "started",
        "trace_id",
        "traceparent",
        "version",
        "warnings",
    )

    def __init__(self, caller: Caller, invocation: Invocation) -> None:
        self.caller = caller
        self.invocation = invocation
        self.started = self.deadline = time.monotonic()
        self.env = self.version = ""
        self.attempts: list[Attempt] = []
        self.warnings: list[str] = []
        noise = os.urandom(31).hex()
        # Time comes first, so that ids sort as calls began and an index on them grows at its end.
        self.id = f"{time.time_ns() // 1_000_000:011x}{noise[:13]}"
        parent = _traceparent(invocation.traceparent) if invocation.traceparent else None
        self.trace_id, flags = (parent[1], parent[2]) if parent else (noise[14:46], "00")
        self.traceparent = f"00-{self.trace_id}-{noise[46:]}-{flags}"

    def scoped_key(self) -> str:
        """The idempotency key as a provider gets it, so that no two callers' keys can meet."""
        caller, key = self.caller, self.invocation.idempotency_key or self.id
        scope = [caller.workspace, self.env, caller.principal, caller.end_user, key]
        return sha256(jsontext.encode(scope)).hexdigest()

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
