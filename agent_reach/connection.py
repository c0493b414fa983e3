"""One address in, any RPC out: discovery, failover and error translation."""

import os
import time
from collections.abc import AsyncGenerator, Coroutine, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from agent_reach.channels import Channels, choose_tls
from agent_reach.errors import ReachError, Reason
from agent_reach.home import Home
from agent_reach.login import SESSION, WORKSPACE, choose_key, current_traceparent, sendable
from agent_reach.routes import Routes
from agent_reach.status import from_status
from agent_reach.tls import Tls, handshake_failure
from agent_reach.v1 import call_pb2, executor_pb2, prober_pb2, registry_pb2, router_pb2

M = TypeVar("M", bound=Message)
T = TypeVar("T")

MAX_MESSAGE_BYTES = 72 * 1024 * 1024
DEFAULT_TIMEOUT = 30.0
_REFRESH_TIMEOUT = 0.5
_PART_BYTES = 256 * 1024
# These RPCs are never resent after a lost answer. Others are; for calls, the ledger makes it safe.
_UNREPEATABLE = {
    "CreateApiKey",
    "RotateApiKey",
    "Rollback",
    "Delete",
    "DeleteSecret",
    "ForgetLessons",
    "Approve",
    "Resolve",
    "Probe",
    "Notify",
    "SyncSource",
}

CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Pings find a server that is frozen or cut off; both timeouts are needed for that.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Else a new client inherits another's backoff, and fails though the server is back.
    ("grpc.use_local_subchannel_pool", 1),
]

SERVICES = {
    "registry": registry_pb2.DESCRIPTOR.services_by_name["RegistryService"],
    "router": router_pb2.DESCRIPTOR.services_by_name["RouterService"],
    "executor": executor_pb2.DESCRIPTOR.services_by_name["ExecutorService"],
    "prober": prober_pb2.DESCRIPTOR.services_by_name["ProberService"],
}
# Every RPC has a request type of its own, so the request says where it goes.
_RPCS = {
    method.input_type.full_name: (name, f"/{service.full_name}/{method.name}")
    for name, service in SERVICES.items()
    for method in service.methods
}


class Connection:
    """Sends requests to whichever process serves them.

    It starts from one address or several, learns the members, spreads requests over them and fails
    over. What was learnt is kept, so calls go on while the registry is down.

    TLS is chosen once, for the given address and every member found through it. `local` describes
    the server on this machine, in place of `Home.addresses()`. `environ` has the default
    session and workspace.

    With `blocking`, no coroutine of this class ever suspends, and `finish` runs one without an
    event loop. The sync client and the CLI are built on that, so each operation is written once.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        session: str = "",
        workspace: str = "",
        tls: Tls | None = None,
        blocking: bool = False,
        local: Mapping[str, str] | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        home = Home()
        local = home.addresses() if local is None else local
        url = url or os.environ.get("REACH_URL") or local.get("grpc", "")
        scheme = url.partition("://")[0] if "://" in url else ""
        seeds = [each.strip().rpartition("://")[2] for each in url.split(",")]
        address = seeds[0]
        if not address:
            raise ReachError(
                Reason.UNAVAILABLE,
                f"No Reach server has run from {home.path}. "
                "Start one with `reach up`, or set REACH_URL and REACH_API_KEY.",
            )
        if scheme not in ("", "grpc", "grpcs"):
            raise ReachError(
                Reason.INVALID_REQUEST,
                f"{url} is not a gRPC address. Give host:port, as `reach status` prints it, "
                "or grpcs://host:port for TLS.",
            )
        self.tls = choose_tls(scheme, address, tls, local)
        self._metadata = sendable(
            {
                "authorization": f"Bearer {choose_key(api_key, address, home, local)}",
                SESSION: session or environ.get("REACH_SESSION", ""),
                WORKSPACE: workspace or environ.get("REACH_WORKSPACE", ""),
            }
        )
        self._blocking = blocking
        self._routes = Routes(seeds, time.monotonic())
        self._channels = Channels(CHANNEL_OPTIONS, self.tls, local, blocking=blocking)

    @property
    def address(self) -> str:
        """The registry in use."""
        return self._routes.pick("registry", time.monotonic()) or self._routes.seeds[0]

    @property
    def login(self) -> dict[str, str]:
        """The key, session and workspace that it presents, as HTTP headers."""
        return dict(self._metadata)

    def presenting(self, authorization: str, session: str = "", workspace: str = "") -> Self:
        """The same channels, under another's login. Only the original is closed."""
        other = copy(self)
        presented = {"authorization": authorization, SESSION: session, WORKSPACE: workspace}
        other._metadata = sendable(presented)
        return other

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channels.close()

    async def call(
        self,
        request: Message,
        response: type[M],
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        session: str = "",
        workspace: str = "",
        traceparent: str = "",
        address: str | None = None,
    ) -> M:
        """One unary RPC. `address` picks a member instead of letting discovery choose."""
        service, path = _RPCS[request.DESCRIPTOR.full_name]
        metadata = self._presenting(session, workspace, traceparent)
        tried: dict[str, ReachError | None] = {}
        target = address or await self._first(service)
        while True:
            method = self._channels.method(target, "unary_unary", path, response)
            try:
                answer = method(request, timeout=timeout, metadata=metadata)
                result: M = answer if self._blocking else await answer
                return result
            except grpc.RpcError as error:
                if address:
                    raise self.explain(error, target) from None
                again = path.rpartition("/")[2] not in _UNREPEATABLE
                target = await self._next(service, target, error, tried, again)

    async def upload(
        self, call: call_pb2.Call, arguments: bytes, *, timeout: float, session: str = ""
    ) -> call_pb2.Result:
        """`Invoke`, with the arguments in parts."""

        def parts() -> Iterator[executor_pb2.UploadRequest]:
            yield executor_pb2.UploadRequest(call=call)
            for start in range(0, len(arguments), _PART_BYTES):
                yield executor_pb2.UploadRequest(arguments=arguments[start : start + _PART_BYTES])

        service, path = _RPCS[executor_pb2.UploadRequest.DESCRIPTOR.full_name]
        tried: dict[str, ReachError | None] = {}
        target = await self._first(service)
        while True:
            send = self._channels.method(target, "stream_unary", path, executor_pb2.UploadResponse)
            begin = partial(send, timeout=timeout, metadata=self._presenting(session))
            try:
                answer = begin(parts()) if self._blocking else await _send_parts(begin(), parts())
                result: call_pb2.Result = answer.result
                return result
            except grpc.RpcError as error:
                target = await self._next(service, target, error, tried, again=True)

    async def stream(
        self, request: Message, response: type[M], *, session: str = ""
    ) -> AsyncGenerator[M, None]:
        """One server stream."""
        service, path = _RPCS[request.DESCRIPTOR.full_name]
        tried: dict[str, ReachError | None] = {}
        target = await self._first(service)
        while True:
            method = self._channels.method(target, "unary_stream", path, response)
            call = method(request, metadata=self._presenting(session))
            try:
                if self._blocking:
                    for message in call:
                        yield message
                else:
                    async for message in call:
                        yield message
                return
            except grpc.RpcError as error:
                target = await self._next(service, target, error, tried, again=False)
            finally:
                call.cancel()

    def register(self) -> Any:
        """Open a `Register` stream."""
        self._channels.notice_renewal()
        _, path = _RPCS[registry_pb2.RegisterRequest.DESCRIPTOR.full_name]
        method = self._channels.method(
            self.address, "stream_stream", path, registry_pb2.RegisterResponse
        )
        return method(metadata=self._metadata)

    async def members(self, timeout: float = 5.0) -> list[registry_pb2.Member]:
        request = registry_pb2.ListMembersRequest()
        listed = await self.call(request, registry_pb2.ListMembersResponse, timeout=timeout)
        self._routes.learn(listed.members)
        return list(listed.members)

    async def settle(self, revision: int, *, drain_instance: str = "") -> list[str]:
        """Wait until every executor and router has a revision; return those that did not say so."""
        lagging: list[str] = []
        try:
            members = await self.members()
        except ReachError as error:
            if error.reason != Reason.UNAUTHENTICATED:
                raise
            return lagging  # the change revoked this very key
        for member in members:
            try:
                if "executor" in member.services:
                    await self.call(
                        executor_pb2.AwaitRevisionRequest(
                            revision=revision, drain_instance=drain_instance
                        ),
                        executor_pb2.AwaitRevisionResponse,
                        address=member.address,
                    )
                if "router" in member.services and not drain_instance:
                    await self.call(
                        router_pb2.AwaitIndexRequest(revision=revision),
                        router_pb2.AwaitIndexResponse,
                        address=member.address,
                    )
            except ReachError:
                lagging.append(member.address)
        return lagging

    def avoid(self, address: str) -> None:
        self._routes.avoid(address, time.monotonic())

    def explain(self, error: Any, address: str) -> ReachError:
        if error.code() is grpc.StatusCode.UNAVAILABLE:
            self._channels.notice_renewal()
            secure = self.tls is not None
            if failure := handshake_failure(error.details() or "", address, secure=secure):
                return failure
        return from_status(error, address)

    def _presenting(
        self, session: str = "", workspace: str = "", traceparent: str = ""
    ) -> tuple[tuple[str, str], ...]:
        traceparent = traceparent or current_traceparent()
        if not (session or workspace or traceparent):
            return self._metadata
        extra = sendable({SESSION: session, WORKSPACE: workspace, "traceparent": traceparent})
        return tuple(dict(self._metadata + extra).items())

    async def _first(self, service: str) -> str:
        if service != "registry" and self._routes.wants_members(time.monotonic()):
            with suppress(ReachError):
                await self.members(_REFRESH_TIMEOUT)
        target = self._routes.pick(service, time.monotonic())
        if target is None and service != "registry":
            await self.members()
        return target or self._routes.pick(service, time.monotonic()) or self._routes.seeds[0]

    async def _next(
        self,
        service: str,
        target: str,
        error: Any,
        tried: dict[str, ReachError | None],
        again: bool,
    ) -> str:
        """Another address for a request that never ran or may be sent `again`; else raises."""
        code, failure = error.code(), self.explain(error, target)
        tried[target] = None if code is grpc.StatusCode.UNIMPLEMENTED else failure
        # A server that is stopping cancels the requests that it has not begun.
        lost = code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        unsent = lost and "failed to connect" in (error.details() or "")
        if unsent:
            # Drop the channel: during its backoff it fails calls even if the server is back.
            self._channels.forget(target)
        if lost or code is grpc.StatusCode.DEADLINE_EXCEEDED:
            self.avoid(target)
        if code is grpc.StatusCode.UNIMPLEMENTED:
            self._routes.absent(service, target)
            advice = f"Start one with `reach serve {service}`."
            failure = ReachError(Reason.UNAVAILABLE, f"No {service} is running there. {advice}")
        elif not (unsent or (lost and again)):
            raise failure from None
        if self._routes.pick(service, time.monotonic(), tried) is None and service != "registry":
            with suppress(ReachError):
                await self.members(_REFRESH_TIMEOUT if lost else 5.0)
        if following := self._routes.pick(service, time.monotonic(), tried):
            return following
        # Prefer a member's real failure to "no such service there".
        raise next(filter(None, tried.values()), failure) from None


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that uses only a blocking `Connection`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("A blocking client's operation waited on an event loop.")


def finish_each(stream: AsyncGenerator[T, None]) -> Iterator[T]:
    """`finish`, for a stream."""
    try:
        while True:
            yield finish(stream.asend(None))
    except StopAsyncIteration:
        pass
    finally:
        finish(stream.aclose())


async def _send_parts(call: Any, parts: Iterator[Message]) -> Any:
    """Stops once the call has ended: a write that fails would replace its status with INTERNAL."""
    import asyncio  # the blocking client does without it

    async def write() -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            for part in parts:
                await call.write(part)
            await call.done_writing()

    writing = asyncio.create_task(write())
    call.add_done_callback(lambda _: writing.cancel())
    return await call
