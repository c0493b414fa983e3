"""What the executor hands an adapter for one attempt, and what it gets back."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from agent_reach import jsontext
from agent_reach.call_warnings import CallWarning
from agent_reach.content import Part
from agent_reach.results import Delivery
from agent_reach.tls import Tls
from reach_core.catalog.caller import Caller
from reach_core.catalog.model import Target
from reach_core.catalog.policies import Rule
from reach_core.dialogue import Asked, Dialogue
from reach_core.providers.listener import Listener
from reach_core.providers.turns import LARGE_BYTES, Turn

T = TypeVar("T")

MAX_ANSWER_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True, slots=True, repr=False)
class Auth:
    """A credential, ready to send."""

    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    tls: ssl.SSLContext | None = None
    # Every spelling in which a provider might echo the secret.
    secrets: tuple[str, ...] = ()
    # What `tls` was made from, for a driver that takes no SSLContext.
    tls_files: Tls | None = None
    # What `{secret}` stands for in the path of an MCP server's URL.
    path: str = ""
    # Set if the token is one person's own. It names their connection, and outlasts a refresh.
    account: str = ""
    # The executor's own record of the person's token.
    login: object = field(default=None, compare=False)


NO_AUTH = Auth()


@dataclass(slots=True)
class Outbound:
    """One attempt. `target.endpoint.plan` is the plan that the adapter's own kind made."""

    target: Target
    arguments: dict[str, Any]
    # In seconds. The adapter enforces it.
    timeout: float
    auth: Auth = NO_AUTH
    # Trace context, environment, idempotency key and expected version.
    headers: Mapping[str, str] = field(default_factory=dict)
    # None for a probe.
    caller: Caller | None = None
    # Set if the caller streams. It takes one item, and says whether to go on.
    sink: Callable[[Any], Awaitable[bool]] | None = None
    turn: Turn | None = None
    # Seconds that an adapter may add to `timeout` once the request is sent.
    extra_time: float = 0.0
    # Set if the caller is an MCP client.
    dialogue: Dialogue | None = None
    # The adapter adds the provider's questions, for the audit log.
    asked: list[Asked] = field(default_factory=list)
    # Moves the call's deadline, and returns by how many seconds it has been moved in all.
    extend: Callable[[float], float] = field(default=lambda _: 0.0)
    # The size of `arguments` if they are an upload, else 0. Encode them through `uploads.work`.
    large: int = 0
    # The policies on its result, which also cover what the provider says meanwhile.
    screens: Sequence[Rule] = ()
    # Set by a call that subscribes to changes.
    listener: Listener | None = None
    # For an attempt of many requests, whose token may expire: a login in place of a refused one.
    renew: Callable[[Auth, float], Awaitable[Auth | None]] | None = None

    async def work(self, size: int, decode: Callable[..., T], *arguments: Any) -> T:
        """`decode(*arguments)`, for an answer of `size` bytes. A large one waits for a thread.

        Call it outside the adapter's timeout, and let `NoTurn` pass.
        """
        if size <= LARGE_BYTES:
            return decode(*arguments)
        if self.turn is None:  # not a call's own answer, but such as a token endpoint's
            return await asyncio.to_thread(decode, *arguments)
        return await self.turn.run(size, decode, *arguments)

    def before_waiting(self) -> None:
        """Gives back the turn that `work` took, so that nobody else waits for this provider."""
        if self.turn:
            self.turn.close()


@dataclass(slots=True)
class Answer:
    """What came of one attempt."""

    delivery: Delivery
    # Empty if the provider did what was asked.
    reason: str = ""
    message: str = ""
    status: int = 0
    data: Any = None
    # The provider did what was asked, but its answer could not be read, for this cause.
    unreadable: str = ""
    # Whether a write may have been applied, although the attempt failed. Set it unless there is
    # proof to the contrary: without it, Reach may send the write again.
    in_doubt: bool = False
    # The provider's handler raised an error. It has stopped, but may have done part of the work.
    is_own_error: bool = False
    # Whether the fault is transient.
    retryable: bool = False
    retry_after: float | None = None
    # With `retry_after`, every caller of the entrypoint waits that long.
    is_rate_limit: bool = False
    # With CONNECTION_REQUIRED, where the person connects.
    url: str = ""
    etag: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    # The answer as it came, where `data` is only a reading of it.
    content: list[Part] = field(default_factory=list)
    # Structured data beside an error, for the caller.
    details: Any = None
    # What an MCP server said besides: `_meta`, `isError`, the code of an `error`, and
    # whether the data was `structured` content.
    mcp: dict[str, Any] | None = None
    # `data` is a list of items, each of which is checked and shaped by itself.
    is_stream: bool = False
    # When the data was last changed, if the adapter knows; RFC 3339.
    as_of: str = ""
    warnings: tuple[CallWarning, ...] = ()
    # The bytes that `data` was read from. Without it, the executor measures `data`.
    size: int | None = None
    # For a metered plan: what the attempt used. None, if that is unknown, costs `most_units`.
    units: float | None = None

    def measured(self) -> int:
        if self.size is None:
            self.size = len(jsontext.encode([self.data, self.content, self.details, self.mcp]))
        return self.size


class Adapter(Protocol):
    """Neither method retries, and neither raises for a fault of the provider or the network."""

    async def send(self, outbound: Outbound) -> Answer: ...

    async def ping(self, outbound: Outbound) -> Answer:
        """Only connects, unless the card asks for more: a provider may count every request.

        Cards with the same origins share it, so it checks only the server.
        """

    async def close(self) -> None: ...
