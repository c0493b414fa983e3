"""The clients that agents use."""

import math
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import aclosing
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypedDict, TypeVar, Unpack

from agent_reach import jsontext
from agent_reach.connection import Connection, finish, finish_each
from agent_reach.doing.outcome import Ask, Confirm, Done
from agent_reach.durations import parse_deferral, parse_duration, set_seconds
from agent_reach.errors import ReachError, Reason, did_you_mean
from agent_reach.limits import MAX_ARGUMENT_BYTES, SMALL_ARGUMENT_BYTES
from agent_reach.management import Management
from agent_reach.repeat_keys import repeated_call
from agent_reach.results import (
    Batch,
    CallRecord,
    Failure,
    File,
    Found,
    Outcome,
    Preflight,
    Result,
    plain_health,
)
from agent_reach.tls import Tls
from agent_reach.tools import Replies, Tools, parse_format, read_calls, unpack
from agent_reach.tools.calls import pop_select
from agent_reach.tools.generic import ReadResult, read_arguments
from agent_reach.tools.replies import Reader
from agent_reach.v1 import call_pb2, executor_pb2, prober_pb2, router_pb2

P = ParamSpec("P")
T = TypeVar("T")

# Longer than any card's deadline, so that the executor's own timeout comes first.
_LONGEST_CALL = 610.0
_LONG_POLL = 10.0
_LARGEST_BATCH = 100


class CallOptions(TypedDict, total=False):
    """The fields of `Call` in call.proto. Durations are in seconds."""

    env: str
    idempotency_key: str
    timeout: float | None
    intent: str
    expected_version: str
    wait: float | None
    defer: float | None
    select: str
    for_model: bool
    session: str  # a session's token, in place of the client's; not within a batch


BatchedCall = tuple[str, Mapping[str, Any]] | tuple[str, Mapping[str, Any], CallOptions]


def _as_json(arguments: Mapping[str, Any] | None) -> str:
    try:
        return jsontext.encode_given(arguments or {})
    except ValueError as error:
        message = f"The arguments are not JSON: {error}. Nothing was sent."
        raise ReachError(Reason.INVALID_ARGUMENTS, message) from None


def _call(name: str | None, arguments: str, options: CallOptions) -> call_pb2.Call:
    if not name:
        raise ReachError(
            Reason.INVALID_REQUEST,
            "No capability was named. If this is `find(...).match`, nothing matched.",
        )
    return _with_options(call_pb2.Call(name=name, arguments=arguments), options)


def _with_options(call: call_pb2.Call, options: CallOptions) -> call_pb2.Call:
    call.large_response = True
    for option, value in options.items():
        if option not in CallOptions.__annotations__:
            hint = did_you_mean(option, CallOptions.__annotations__)
            raise TypeError(f"A call has no option {option!r}.{hint}")
        if option in ("timeout", "wait", "defer") and isinstance(value, int | float | str):
            parse = parse_deferral if option == "defer" else parse_duration
            set_seconds(getattr(call, option), value, parse)
        elif value is not None and option != "session":
            setattr(call, option, value)
    return call


def _rpc_timeout(asked: call_pb2.Call | executor_pb2.InvokeBatchRequest) -> float:
    return max(asked.timeout.seconds, 0) + 15 if asked.HasField("timeout") else _LONGEST_CALL


class AsyncClient(Management):
    """Talks to Reach. Without arguments it reads REACH_URL and REACH_API_KEY, else REACH_HOME.

    `grpcs://host:port` uses TLS, with the files in `tls`, else those that REACH_CA,
    REACH_CLIENT_CERT and REACH_CLIENT_KEY name.

    A call that fails comes back as a `Result`. `ReachError` means that Reach itself refused the
    request or could not be reached.
    """

    _blocking = False
    _decode: jsontext.Decode = staticmethod(jsontext.read_own)

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        session: str = "",
        workspace: str = "",
        tls: Tls | None = None,
    ) -> None:
        self.connection = Connection(
            url, api_key, session=session, workspace=workspace, tls=tls, blocking=self._blocking
        )

    @classmethod
    def over(cls, connection: Connection) -> Self:
        client = cls.__new__(cls)
        client.connection = connection
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.close()

    async def find(
        self,
        intent: str,
        *,
        env: str = "",
        limit: int = 5,
        known: Iterable[str] | None = None,
        explain: bool = False,
        calibrating: bool = False,
        whole_task: bool = False,
        session: str = "",
    ) -> Found:
        """Rank the capabilities that this caller may use. Nothing is called.

        `known` names the arguments that the agent has values for. With `calibrating`, no
        threshold applies and a miss is left out of reports. With `whole_task`, the candidates also
        serve each step of the intent, and include the reads that supply their ids.
        """
        request = router_pb2.RouteRequest(
            intent=intent,
            env=env,
            limit=limit,
            explain=explain,
            calibrating=calibrating,
            whole_task=whole_task,
        )
        if known is not None:
            request.known.CopyFrom(router_pb2.KnownArguments(names=known))
        return Found.from_proto(
            await self.connection.call(request, router_pb2.RouteResponse, session=session)
        )

    async def call(
        self,
        name: str | None,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Call a capability."""
        text = _as_json(arguments)
        if len(text) > SMALL_ARGUMENT_BYTES:
            # The time that the upload takes is not the call's, so its timeout does not apply.
            result = await self.connection.upload(
                _call(name, "", options),
                text.encode()[: MAX_ARGUMENT_BYTES + 1],
                timeout=2 * _LONGEST_CALL,
                session=options.get("session", ""),
            )
            return Result.from_proto(result, self._decode)
        request = executor_pb2.InvokeRequest(call=_call(name, text, options))
        response = await self.connection.call(
            request,
            executor_pb2.InvokeResponse,
            timeout=_rpc_timeout(request.call),
            session=options.get("session", ""),
        )
        return Result.from_proto(response.result, self._decode)

    async def stream(
        self,
        name: str | None,
        arguments: Mapping[str, Any] | None = None,
        *,
        window: float = 0.0,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Batch, None]:
        """Call a capability whose provider streams. The last batch also has the result."""
        request = executor_pb2.InvokeStreamRequest(call=_call(name, _as_json(arguments), options))
        set_seconds(request.window, window)
        responses = self.connection.stream(
            request, executor_pb2.InvokeStreamResponse, session=options.get("session", "")
        )
        async with aclosing(responses):
            async for each in responses:
                result = (
                    Result.from_proto(each.result, self._decode)
                    if each.HasField("result")
                    else None
                )
                yield Batch([self._decode(item) for item in each.items], result)

    async def batch(
        self, calls: Iterable[BatchedCall], *, timeout: float | None = None, session: str = ""
    ) -> list[Result]:
        """Make up to 100 independent calls at once: `(name, arguments)`, and options if any."""
        results = await self._batch(calls, timeout, session)
        return [Result.from_proto(each, self._decode) for each in results]

    async def _batch(
        self, calls: Iterable[BatchedCall], timeout: float | None, session: str
    ) -> Iterable[call_pb2.Result]:
        request = executor_pb2.InvokeBatchRequest()
        for each in calls:
            options = each[2] if len(each) == 3 else {}
            if "session" in options:
                raise TypeError("A batch has one session: pass it to `batch`.")
            request.calls.append(_call(each[0], _as_json(each[1]), options))
        if timeout is not None:
            set_seconds(request.timeout, timeout)
        response = await self.connection.call(
            request,
            executor_pb2.InvokeBatchResponse,
            timeout=_rpc_timeout(request),
            session=session,
        )
        return response.results

    async def run(
        self, code: str, *, reads_only: bool = False, **options: Unpack[CallOptions]
    ) -> Result:
        """Run a program, in which `await call(name, arguments)` gives a call's data or raises.

        Its last expression is the result's data. After `timeout` (by default 60 s) the result is
        PENDING, and the program goes on.
        """
        request = executor_pb2.RunRequest(code=code, reads_only=reads_only)
        request.options.CopyFrom(_with_options(call_pb2.Call(), options))
        response = await self.connection.call(
            request,
            executor_pb2.RunResponse,
            timeout=_rpc_timeout(request.options),
            session=options.get("session", ""),
        )
        return Result.from_proto(response.result, self._decode)

    async def tools(
        self,
        intent: str = "",
        *,
        format: str = "openai",  # noqa: A002
        env: str = "",
        limit: int = 0,
        known: Iterable[str] = (),
        select: bool = False,
        session: str = "",
    ) -> Tools:
        """Tool definitions to pass to a model: the best 8 to 15 for an intent, or else all.

        `format` is openai, openai-responses, anthropic, gemini or mcp. The tools for an intent
        include the reads that supply their ids, except for the arguments named in `known`.
        With `select`, each tool takes that argument too, and `read_result` is listed.
        """
        form = parse_format(format)
        request = router_pb2.ListToolsRequest(intent=intent, format=form, env=env, limit=limit)
        request.known.names.extend(known)
        found: list[router_pb2.Tool] = []
        message = ""
        while True:
            page = await self.connection.call(
                request, router_pb2.ListToolsResponse, session=session
            )
            found += page.tools
            message = f"{message} {page.message}".strip()
            request.page_token = page.next_page_token
            if not page.next_page_token:
                return Tools(
                    found, form, env=page.env, session=session, message=message, select=select
                )

    async def run_tools(
        self, tools: Tools, reply: Any, *, turn: str = "", timeout: float | None = None
    ) -> Replies:
        """Run the tool calls in a model's reply, and return the messages that answer them.

        `turn` is an id of yours that is unique to this reply; with it, running the reply again
        replays its writes. Tool call ids cannot serve as keys: some servers always say `call_0`.

        Once a result is too long for the model, `tools` also lists `read_result`.
        """
        if not isinstance(tools, Tools):
            raise TypeError("Pass the list that `tools()` returned, then the model's reply.")
        asked = read_calls(reply)
        answers: dict[int, tuple[str, Result]] = {}
        ready: list[tuple[int, BatchedCall]] = []
        for position, each in enumerate(asked):
            try:
                if each.name == tools.reader:
                    answers[position] = each.name, await self._read_for_model(tools, each.arguments)
                    continue
                tool = tools.named(each.name)
                arguments, key = unpack(tool, each.arguments)
                select = pop_select(tool, arguments)
            except ReachError as error:
                answers[position] = "", Result(Outcome.FAILED, error=Failure.of(error))
            else:
                key = f"{turn}#{position}" if turn and not repeated_call(key) else key
                options = CallOptions(
                    env=tools.env, idempotency_key=key, select=select, for_model=True
                )
                ready.append((position, (tool.capability, arguments, options)))
        for start in range(0, len(ready), _LARGEST_BATCH):
            part = dict(ready[start : start + _LARGEST_BATCH])
            results = await self._batch(part.values(), timeout, tools.session)
            for (position, call), result in zip(part.items(), results, strict=True):
                answers[position] = call[0], Result.from_proto(result, jsontext.read_own_data)
        if any(result.more for _, result in answers.values()):
            tools.list_reader()
        answered = [(each, *answers[at]) for at, each in enumerate(asked)]
        return Replies(tools.format, answered, Reader(tools.reader))

    async def _read_for_model(self, tools: Tools, given: Any) -> Result:
        asked = read_arguments(tools.reader, unpack(router_pb2.Tool(), given)[0], ReadResult)
        request = executor_pb2.ReadResultRequest(
            handle=asked.handle, select=asked.select, offset=asked.offset, for_model=True
        )
        return await self._read(request, tools.session, jsontext.read_own_data)

    async def read_result(
        self, handle: str, *, select: str = "", offset: int = 0, session: str = ""
    ) -> Result:
        """A page of the answer behind `result.more.handle`. Its provider is not called again.

        `select` comes first. `offset` then skips items of a list, or characters of a text.
        """
        request = executor_pb2.ReadResultRequest(handle=handle, select=select, offset=offset)
        return await self._read(request, session, self._decode)

    async def _read(
        self, request: executor_pb2.ReadResultRequest, session: str, decode: jsontext.Decode
    ) -> Result:
        request.large_response = True
        response = await self.connection.call(
            request, executor_pb2.ReadResultResponse, session=session
        )
        return Result.from_proto(response.result, decode)

    async def download(self, handle: str, *, session: str = "") -> File:
        """The whole answer behind a handle: its file, else its text, else its data as JSON."""
        request = executor_pb2.DownloadResultRequest(handle=handle)
        parts = self.connection.stream(
            request, executor_pb2.DownloadResultResponse, session=session
        )
        first, *rest = [each async for each in parts]
        body = b"".join(each.data for each in (first, *rest))
        return File(body, first.media_type, first.filename)

    async def do(
        self,
        request: str,
        *,
        model: str,
        arguments: Mapping[str, Any] | None = None,
        ask: Ask | None = None,
        confirm: Confirm | bool = False,
        env: str = "",
        idempotency_key: str = "",
        session: str = "",
    ) -> Done:
        """Find the capability for a request, have the card `model` fill its arguments, and call it.

        `ask` gives an argument that is missing or invalid. A write is made only if `confirm`
        returns True, or is True and nothing was guessed. With `AsyncClient`, both may be async.
        """
        from agent_reach.doing.steps import Steps

        found = await self.find(request, env=env, session=session)
        shared = CallOptions(env=found.env, session=session)
        own = shared | CallOptions(intent=request, idempotency_key=idempotency_key)

        async def preflight(name: str, given: Mapping[str, Any]) -> Preflight:
            return await self.preflight(name, given, **(shared if name == model else own))

        call_model, call = partial(self.call, **shared), partial(self.call, **own)
        steps = Steps(request, model, arguments or {}, ask, confirm, preflight, call_model, call)
        return await steps.run(found)

    async def preflight(
        self,
        name: str | None,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> Preflight:
        """What would stop this call now. Nothing is sent, claimed or charged."""
        request = executor_pb2.PreflightRequest(call=_call(name, _as_json(arguments), options))
        return Preflight.from_proto(
            await self.connection.call(
                request, executor_pb2.PreflightResponse, session=options.get("session", "")
            ),
            self._decode,
        )

    async def wait(
        self, call_id: str, timeout: float | None = None, *, select: str = "", session: str = ""
    ) -> Result:
        """Follow a PENDING call until it ends, or until `timeout` seconds have passed."""
        give_up = math.inf if timeout is None else time.monotonic() + timeout
        request = executor_pb2.GetCallRequest(call_id=call_id, large_response=True, select=select)
        while True:
            set_seconds(request.wait, min(max(give_up - time.monotonic(), 0), _LONG_POLL))
            response = await self.connection.call(
                request, executor_pb2.GetCallResponse, session=session
            )
            result = Result.from_proto(response.call.result, self._decode)
            if result.outcome is not Outcome.PENDING or time.monotonic() >= give_up:
                return result

    async def calls(
        self,
        *,
        state: str = "",
        waiting_for: str = "",
        capability: str = "",
        env: str = "",
        parent: str = "",
        limit: int = 100,
    ) -> list[CallRecord]:
        """Writes and parked calls, or the steps of a run: newest first, without their data."""
        request = executor_pb2.ListCallsRequest(
            state=state, waiting_for=waiting_for, capability=capability, env=env, parent=parent
        )
        found: list[CallRecord] = []
        while len(found) < limit:
            request.page_size = min(limit - len(found), 1000)
            page = await self.connection.call(request, executor_pb2.ListCallsResponse)
            found += [CallRecord.from_proto(each, self._decode) for each in page.calls]
            request.page_token = page.next_page_token
            if not page.next_page_token:
                break
        return found

    async def approve(self, call_id: str, *, note: str = "") -> CallRecord:
        """Approve another's parked call. It has run when this returns, unless it is slow."""
        request = executor_pb2.ApproveRequest(call_id=call_id, approve=True, note=note)
        return CallRecord.from_proto(
            (await self.connection.call(request, executor_pb2.ApproveResponse)).call
        )

    async def deny(self, call_id: str, *, note: str = "") -> CallRecord:
        """Deny a parked call, cancel one's own, or call off a run as a whole."""
        request = executor_pb2.ApproveRequest(call_id=call_id, note=note)
        return CallRecord.from_proto(
            (await self.connection.call(request, executor_pb2.ApproveResponse)).call
        )

    async def resolve(
        self, call_id: str, *, applied: bool, note: str = "", data: Any = None
    ) -> CallRecord:
        """Record whether an UNKNOWN write was applied. If not, its key is free again.

        `data` is the answer that was lost, for a run whose later steps use it.
        """
        outcome = call_pb2.OUTCOME_OK if applied else call_pb2.OUTCOME_FAILED
        request = executor_pb2.ResolveRequest(call_id=call_id, outcome=outcome, note=note)
        if data is not None:
            request.data = jsontext.encode_given(data)
        return CallRecord.from_proto(
            (await self.connection.call(request, executor_pb2.ResolveResponse)).call
        )

    async def health(self, name: str = "", *, env: str = "") -> list[dict[str, Any]]:
        """The health of one capability, or of all that this caller may see."""
        if name:
            one = prober_pb2.GetHealthRequest(name=name, env=env)
            found = [(await self.connection.call(one, prober_pb2.GetHealthResponse)).capability]
        else:
            found, request = [], prober_pb2.ListHealthRequest(env=env)
            while True:
                page = await self.connection.call(request, prober_pb2.ListHealthResponse)
                found += page.capabilities
                request.page_token = page.next_page_token
                if not page.next_page_token:
                    break
        return [plain_health(each) for each in found]


class BlockingClient(AsyncClient):
    """An `AsyncClient` whose coroutines `finish` can run."""

    _blocking = True


def _sync(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._client, *args, **kwargs))

    return run


class Client:
    """`AsyncClient` without `await`. Threads may share one."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        session: str = "",
        workspace: str = "",
        tls: Tls | None = None,
    ) -> None:
        self._client = BlockingClient(url, api_key, session=session, workspace=workspace, tls=tls)

    @classmethod
    def over(cls, connection: Connection) -> Self:
        """The connection must be `blocking`."""
        client = cls.__new__(cls)
        client._client = BlockingClient.over(connection)
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stream(
        self,
        name: str | None,
        arguments: Mapping[str, Any] | None = None,
        *,
        window: float = 0.0,
        **options: Unpack[CallOptions],
    ) -> Iterator[Batch]:
        return finish_each(self._client.stream(name, arguments, window=window, **options))

    close = _sync(AsyncClient.close)
    find = _sync(AsyncClient.find)
    call = _sync(AsyncClient.call)
    batch = _sync(AsyncClient.batch)
    run = _sync(AsyncClient.run)
    tools = _sync(AsyncClient.tools)
    run_tools = _sync(AsyncClient.run_tools)
    read_result = _sync(AsyncClient.read_result)
    download = _sync(AsyncClient.download)
    do = _sync(AsyncClient.do)
    preflight = _sync(AsyncClient.preflight)
    wait = _sync(AsyncClient.wait)
    calls = _sync(AsyncClient.calls)
    approve = _sync(AsyncClient.approve)
    deny = _sync(AsyncClient.deny)
    resolve = _sync(AsyncClient.resolve)
    health = _sync(AsyncClient.health)
    apply = _sync(AsyncClient.apply)
    delete = _sync(AsyncClient.delete)
    create_api_key = _sync(AsyncClient.create_api_key)
    rotate_api_key = _sync(AsyncClient.rotate_api_key)
    set_secret = _sync(AsyncClient.set_secret)
    delete_secret = _sync(AsyncClient.delete_secret)
    secrets = _sync(AsyncClient.secrets)
    connect = _sync(AsyncClient.connect)
    connections = _sync(AsyncClient.connections)
    disconnect = _sync(AsyncClient.disconnect)
    open_session = _sync(AsyncClient.open_session)
    get = _sync(AsyncClient.get)
    history = _sync(AsyncClient.history)
    diff = _sync(AsyncClient.diff)
    rollback = _sync(AsyncClient.rollback)
    promote = _sync(AsyncClient.promote)
    sync = _sync(AsyncClient.sync)
