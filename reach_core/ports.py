"""What the edge needs of the services, which it may not import."""

from dataclasses import dataclass
from typing import Protocol

from agent_reach.results import Result
from reach_core.access.caller import Caller

MAX_ARGUMENT_BYTES = 1024 * 1024


@dataclass(slots=True)
class Invocation:
    """`Call` of call.proto, as any door hands it to the executor."""

    name: str
    arguments: str | bytes = ""
    env: str = ""
    idempotency_key: str = ""
    timeout: float | None = None
    intent: str = ""
    traceparent: str = ""
    expected_version: str = ""
    wait: float = 0.0
    defer: float = 0.0


class Logins(Protocol):
    """The console's open logins, the same at every executor. Each method may raise UNAVAILABLE."""

    async def begin(self, digest: str, now: float, until: float) -> None: ...

    async def is_open(self, digest: str) -> bool: ...

    async def end(self, digest: str) -> None: ...


class Calls(Protocol):
    @property
    def logins(self) -> Logins: ...

    async def invoke(self, caller: Caller, call: Invocation) -> Result: ...

    async def result_of(self, caller: Caller, call_id: str, wait: float = 0.0) -> Result: ...
