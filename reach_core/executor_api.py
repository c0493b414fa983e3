"""The executor's interface for the edge, which calls it in process but may not import it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Capability, Quota
from agent_reach.resources.credential import Secret
from agent_reach.results import File, Result
from reach_core.access.connections import Connections
from reach_core.access.grants import Grants
from reach_core.catalog.caller import Caller
from reach_core.catalog.programs import PROGRAM, ProgramMode
from reach_core.dialogue import Dialogue, Json
from reach_core.providers.listener import Listener
from reach_core.web import Web

# Returns when the caller has hung up, as ASGI's `receive` does once the body is read.
Disconnected = Callable[[], Awaitable[object]]


class View(NamedTuple):
    """How a caller wants a result. It has no bearing on what is sent, cached or recorded."""

    select: str = ""
    for_model: bool = False
    # Set for a login that is limited to the cards `SOURCE.*`.
    source: str = ""


PLAIN = View()


@dataclass(slots=True)
class Invocation:
    """`Call` of call.proto, as gRPC, HTTP and MCP all hand it to the executor."""

    name: str
    arguments: str | bytes = ""
    env: str = ""
    idempotency_key: str = ""
    timeout: float | None = None
    intent: str = ""
    traceparent: str = ""
    expected_version: str = ""
    wait: float = 0.0
    # None takes the card's.
    defer: float | None = None
    # The seconds after which its transport gives up without a result, if that is known.
    transport_timeout: float | None = None
    # The trace to join, for a call that Reach makes on behalf of another.
    trace_id: str = ""
    # Set by transports whose handler is not cancelled when the caller hangs up.
    disconnected: Disconnected | None = None
    # The id by which an MCP client may cancel it.
    request_id: str = ""
    # Set if the caller is an MCP client, which can be told of progress and asked questions.
    dialogue: Dialogue | None = None
    # Set by a call that subscribes to changes.
    listener: Listener | None = None
    view: View = PLAIN
    # Set if it runs a program, whose `code` is its one argument.
    program: ProgramMode | None = None

    def make_program(self, code: str, *, reads_only: bool) -> None:
        if self.wait or self.defer or self.expected_version:
            message = "A program takes no wait, defer or expected version."
            raise ReachError(Reason.INVALID_REQUEST, message)
        self.name, self.arguments = PROGRAM, jsontext.encode({"code": code})
        self.program = ProgramMode.KEYED if self.idempotency_key else ProgramMode.KEYLESS
        if reads_only:
            self.program = ProgramMode.READS


class Budget(NamedTuple):
    """A quota in one environment, for one principal unless all share it."""

    env: str
    quota: Quota
    principal: str


class Remaining(NamedTuple):
    """What is left of a limit now, and its full size."""

    amount: float
    capacity: float


class Logins(Protocol):
    """Open logins and unused codes, the same at every executor. Methods may raise UNAVAILABLE."""

    async def begin(self, digest: str, now: float, until: float) -> None: ...

    async def is_open(self, digest: str) -> bool: ...

    async def end(self, digest: str) -> bool:
        """Whether it was open. Of callers that end it at once, only one gets True."""


class Mail(Protocol):
    """Messages to a request under way at any executor. The async methods may raise UNAVAILABLE."""

    def listening(self, box: str, take: Callable[[Json], None]) -> AbstractContextManager[None]: ...

    def deliver(self, box: str, message: Json) -> bool:
        """Only within this process. False if nobody listens here."""

    async def post(self, box: str, message: Json) -> None:
        """It waits a minute for its listener."""

    async def withdraw(self, box: str) -> bool:
        """Whether a message was still waiting."""

    async def set_log_level(self, session: str, level: str) -> None: ...

    async def log_level(self, session: str) -> str: ...

    async def set_subscribed(self, session: str, uri: str, *, is_subscribed: bool) -> None: ...

    async def subscribed(self, session: str) -> list[str]: ...


class Results(Protocol):
    """Results on their way to a caller, and those that are kept behind handles."""

    async def present(self, caller: Caller, capability: str, result: Result, view: View) -> Result:
        """`capability` is empty for a result that is of no card."""

    async def read(self, caller: Caller, handle: str, offset: int, view: View) -> Result: ...

    async def download(self, caller: Caller, handle: str) -> File: ...


class ExecutorApi(Protocol):
    @property
    def results(self) -> Results: ...

    @property
    def mail(self) -> Mail: ...

    @property
    def logins(self) -> Logins: ...

    @property
    def grants(self) -> Grants: ...

    @property
    def connections(self) -> Connections: ...

    @property
    def web(self) -> Web: ...

    def read_secret(self, workspace: str, secret: Secret) -> str:
        """Raises ValueError, which names where the secret should be."""

    async def invoke(self, caller: Caller, call: Invocation) -> Result: ...

    async def result_of(
        self, caller: Caller, call_id: str, wait: float = 0.0, view: View = PLAIN
    ) -> Result: ...

    async def call_off(self, caller: Caller, call_id: str, view: View = PLAIN) -> Result:
        """The caller's own parked call or run. Returns its result, which may still be PENDING."""

    async def cancel(self, caller: Caller, request_id: str) -> None:
        """The caller will not read that call's result. A write still runs to its end."""

    async def obstacles(
        self, caller: Caller, env: str, names: Sequence[str]
    ) -> dict[str, ReachError]:
        """By name, what would stop a call now: a quota, a breaker or a silent registry."""

    async def quotas_left(
        self, caller: Caller, budgets: Sequence[Budget]
    ) -> list[dict[str, Remaining]]:
        """For each budget, its limits under "minute" and "day"."""

    async def rate_limits_left(
        self, caller: Caller, cards: Sequence[Capability]
    ) -> list[Remaining]:
        """Each card must have a `rate_limit`."""
