"""What the edge needs of the services, which it may not import."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from agent_reach.resources import Quota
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


class Budget(NamedTuple):
    """A quota in one environment, for one principal unless all share it."""

    env: str
    quota: Quota
    principal: str


class Left(NamedTuple):
    """What could be spent now, and the most that it ever is."""

    amount: float
    capacity: float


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

    async def quotas_left(self, caller: Caller, budgets: Sequence[Budget]) -> list[dict[str, Left]]:
        """For each budget, its limits under "minute" and "day"."""
