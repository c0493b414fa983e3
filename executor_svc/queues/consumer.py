"""Serves one Queue over one connection: pull, call, publish the result, acknowledge."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import time
from typing import Protocol

import structlog

from agent_reach.errors import ReachError
from agent_reach.resources import Queue
from agent_reach.results import Failure, Outcome, Result
from agent_reach.v1.executor_pb2 import PreflightResponse
from executor_svc.queues import rules
from executor_svc.queues.jetstream import JetStream, QueueFault
from executor_svc.queues.rules import Message
from executor_svc.results.service import ResultService
from reach_core.catalog.caller import Caller
from reach_core.executor_api import Invocation, View
from reach_core.serving.handlers import public_error

log = structlog.get_logger()

# How long calls under way get to end, before their messages go to another executor.
_GRACE = 5.0
_LONG_POLL = 30.0
_PAUSE = 1.0


class Calls(Protocol):
    @property
    def results(self) -> ResultService: ...

    async def invoke(self, caller: Caller, call: Invocation) -> Result: ...

    async def preflight(self, caller: Caller, call: Invocation) -> PreflightResponse: ...

    async def result_of(self, caller: Caller, call_id: str, wait: float, view: View) -> Result: ...


class Consumer:
    def __init__(
        self, queue: Queue, stream: JetStream, calls: Calls, caller: Callable[[], Caller]
    ) -> None:
        self._queue = queue
        self._stream = stream
        self._calls = calls
        # The principal's rights as they are now. Raises `QueueFault`.
        self._caller = caller
        self._held: dict[asyncio.Task[None], Message] = {}
        # Those that count against `concurrency`. A parked call does not.
        self._active: set[asyncio.Task[None]] = set()
        self._freed = asyncio.Event()
        self._is_closed = False

    async def run(self, may_go_on: Callable[[], Awaitable[bool]]) -> None:
        """Raises `QueueFault`."""
        keeping = asyncio.create_task(self._keep_held())
        try:
            while await may_go_on():
                if not self._stream.is_connected:
                    raise QueueFault("The connection to NATS was lost.")
                if (room := self._queue.concurrency - len(self._active)) > 0:
                    async for message, body in self._stream.pull(room):
                        self._start(message, body)
                else:
                    self._freed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_PAUSE):
                            await self._freed.wait()
        finally:
            try:
                if self._active:
                    await asyncio.wait(self._active, timeout=_GRACE)
            finally:
                keeping.cancel()
                await self._give_back_held()

    def _start(self, message: Message, body: bytes) -> None:
        task = asyncio.create_task(self._serve(message, body))
        self._held[task] = message
        self._active.add(task)
        task.add_done_callback(self._held.pop)
        task.add_done_callback(self._free)

    def _free(self, task: asyncio.Task[None]) -> None:
        self._active.discard(task)
        self._freed.set()

    async def _keep_held(self) -> None:
        while True:
            await asyncio.sleep(self._queue.ack_wait / 3)
            for task, message in list(self._held.items()):
                if not task.done():
                    await self._stream.keep(message)

    async def _give_back_held(self) -> None:
        """A write that was sent goes on, and the next delivery gets its result."""
        self._is_closed = True
        held = {task: message for task, message in self._held.items() if task.cancel()}
        await asyncio.gather(*held, return_exceptions=True)
        for message in held.values():
            await self._stream.give_back(message)

    async def _serve(self, message: Message, body: bytes) -> None:
        try:
            name, view, result = await self._call(message, body)
            del body  # a parked call may be held for days
            was_parked = bool(result.waiting_for)
            if result.outcome is Outcome.PENDING:
                if was_parked:
                    await self._publish(message, name, result, is_last=False)
                result = await self._follow(result.call_id, view)
            pause = rules.retry_pause(result, message.deliveries, self._queue.retries)
            if pause and not was_parked:
                await self._stream.give_back(message, pause)
                return
            await self._publish(message, name, result, is_last=True)
            await self._stream.acknowledge(message)
        except Exception as error:  # the outcome is not known, so none is published
            cause = str(error) if isinstance(error, QueueFault) else public_error(error).message
            log.warning("a message must wait", queue=self._queue.name, cause=cause)
            await self._stream.give_back(message, self._queue.ack_wait)

    async def _call(self, message: Message, body: bytes) -> tuple[str, View, Result]:
        caller = self._caller()
        try:
            call = rules.invocation_of(message, body, self._queue.env)
        except ReachError as error:
            return "", View(), rules.failed(error)
        if rules.may_be_forgotten(message, self._stream.consumer_created, time()):
            result = await self._without_writing(caller, call)
        else:
            result = await self._calls.invoke(caller, call)
        return call.name, call.view, result

    async def _without_writing(self, caller: Caller, call: Invocation) -> Result:
        foreseen = await self._calls.preflight(caller, call)
        if foreseen.replays:
            return await self._calls.result_of(caller, foreseen.replays, 0.0, call.view)
        if foreseen.is_read:
            return await self._calls.invoke(caller, call)
        if foreseen.error.reason in rules.UNASKED:
            return Result(Outcome.FAILED, error=Failure.from_proto(foreseen.error))
        return Result(Outcome.UNKNOWN, error=rules.FORGOTTEN)

    async def _follow(self, call_id: str, view: View) -> Result:
        """By its id: a denial frees its key, so another delivery would ask for approval again."""
        task = asyncio.current_task()
        assert task is not None
        self._free(task)
        while True:
            try:
                result = await self._calls.result_of(self._caller(), call_id, _LONG_POLL, view)
                if result.outcome is not Outcome.PENDING:
                    return result
            except ReachError as error:
                if not error.retry_after:
                    raise
            await asyncio.sleep(_PAUSE)

    async def _publish(self, message: Message, name: str, result: Result, *, is_last: bool) -> None:
        """Tries until it is stored. The call keeps its place meanwhile, so few others start."""
        if result.replayed and not is_last:  # an earlier delivery has said so
            return None
        headers, whole, said = rules.result_headers(message, result), rules.encode(result), ""
        while True:
            try:
                if said:
                    await self._stream.read_result_limit()
                body = whole
                if len(body) > (room := self._stream.room_beside(headers)):
                    result = await self._calls.results.with_handle(self._caller(), name, result)
                    body = rules.abridged(result, room)
                return await self._stream.publish_result(headers, body)
            except QueueFault as fault:
                if self._is_closed or not self._stream.is_connected:
                    raise
                if said != (said := str(fault)):
                    log.warning("a result cannot be published", queue=self._queue.name, cause=said)
            await asyncio.sleep(_PAUSE)
