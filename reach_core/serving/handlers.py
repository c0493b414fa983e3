"""What every RPC handler does around its own work: identify the caller, and translate errors."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import grpc
import structlog

from agent_reach.connection import SESSION, WORKSPACE
from agent_reach.errors import ReachError, Reason
from agent_reach.status import to_status
from reach_core.access.caller import Caller
from reach_core.access.gate import Gate

log = structlog.get_logger()

Context = grpc.aio.ServicerContext[Any, Any]
S = TypeVar("S", bound="Servicer")
Request = TypeVar("Request")
Response = TypeVar("Response")


class Servicer:
    """The base of each `rpc.py`."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self._streams: set[asyncio.Task[Any]] = set()
        self._stopping = False

    def end_streams(self) -> None:
        """Streams never end by themselves, so a graceful stop would wait for them in vain."""
        self._stopping = True
        for stream in self._streams:
            stream.cancel()


def metadata(context: Context, name: str) -> str:
    for key, value in context.invocation_metadata() or ():
        if key == name:
            return str(value)
    return ""


def _presented(context: Context) -> tuple[str, str, str]:
    given: dict[str, Any] = dict(context.invocation_metadata() or ())
    return given.get("authorization", ""), given.get(SESSION, ""), given.get(WORKSPACE, "")


def unary(
    method: Callable[[S, Caller, Request, Context], Awaitable[Response]],
) -> Callable[[S, Request, Context], Coroutine[Any, Any, Response]]:
    @wraps(method)
    async def handle(self: S, request: Request, context: Context) -> Response:
        try:
            caller = await self.gate.identify(*_presented(context))
            return await method(self, caller, request, context)
        except Exception as error:
            await context.abort(*to_status(presentable(error)))

    return handle


def streaming(
    method: Callable[[S, Caller, Request], AsyncIterator[Any]],
) -> Callable[[S, Request, Context], Coroutine[Any, Any, None]]:
    """The stream also ends when the server stops, and when its caller's rights change."""

    @wraps(method)
    async def handle(self: S, request: Request, context: Context) -> None:
        presented = _presented(context)

        async def send(caller: Caller) -> None:
            async with aclosing(method(self, caller, request)) as responses:  # type: ignore[type-var]
                async for response in responses:
                    await context.write(response)

        tasks: list[asyncio.Task[None]] = []
        try:
            caller = await self.gate.identify(*presented)
            sending = asyncio.create_task(send(replace(caller, peer=context.peer())))
            tasks = [sending, asyncio.create_task(self.gate.until_changed(caller, *presented))]
            self._streams.add(sending)
            if self._stopping:
                sending.cancel()
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if sending.cancelled():
                raise ReachError(Reason.UNAVAILABLE, "This server is stopping. Connect again.")
            done.pop().result()
        except Exception as error:
            await context.abort(*to_status(presentable(error)))
        finally:
            self._streams.difference_update(tasks)
            for task in tasks:
                task.cancel()

    return handle


def presentable(error: Exception) -> ReachError:
    """The text of an unexpected error may hold anything, so it goes to the log alone."""
    if isinstance(error, ReachError):
        return error
    if not isinstance(error, grpc.aio.BaseError | asyncio.InvalidStateError):  # a client that left
        log.error("unexpected error", exc_info=error)
    return ReachError(Reason.INTERNAL, "Reach met an internal error; its log has the details.")
