"""The JSON API, in plain ASGI: a web framework would cost more than the call itself."""

import math
import re
from urllib.parse import parse_qsl, quote

from msgspec import UNSET
from msgspec.structs import asdict, replace
from starlette.types import Receive, Scope, Send

from agent_reach import jsontext
from agent_reach.durations import parse_deferral, parse_duration
from agent_reach.errors import ReachError, Reason
from agent_reach.limits import MAX_ARGUMENT_BYTES, SMALL_ARGUMENT_BYTES
from agent_reach.reasons import meaning_of
from agent_reach.results import Failure, File, Outcome, Result
from reach_core.access.authenticator import Authenticator
from reach_core.executor_api import Invocation, View
from reach_core.serving.handlers import public_error
from reach_core.telemetry.metrics import CONTENT_TYPE, Metrics
from reach_edge.asgi import login_of, read_body, respond
from reach_edge.bodies import FindRequest, RunRequest, read_request
from reach_edge.context import EdgeContext

_CALL, _CALLS, _RESULTS, _FILE = "/v1/call/", "/v1/calls/", "/v1/results/", "/file"
_NO_ROUTE = (
    "The routes are POST /v1/find, POST /v1/call/NAME, POST /v1/run, "
    "GET and DELETE /v1/calls/CALL_ID, GET /v1/results/HANDLE, GET /v1/results/HANDLE/file and "
    "GET /metrics; /openapi.json describes them."
)
# The bytes are a provider's, and this origin also serves the console.
_NEVER_RENDERED = (
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"sandbox; default-src 'none'"),
    (b"cache-control", b"no-store"),
)
_is_active = re.compile(r"html|xml|script|css|multipart", re.IGNORECASE).search


def status_of(result: Result) -> int:
    if result.outcome is Outcome.OK:
        return 200
    if result.outcome is Outcome.PENDING:
        return 202
    # Not 502, 503 or 504, which clients and proxies take as an invitation to send it again.
    if result.outcome is Outcome.UNKNOWN or result.error is None:
        return 500
    return meaning_of(result.error.reason).http_status


class HttpEdge:
    """Without `context`, it serves only the metrics."""

    def __init__(
        self, authenticator: Authenticator, metrics: Metrics, context: EdgeContext | None = None
    ) -> None:
        self._metrics = metrics
        self._authenticator = authenticator
        self._context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            headers: dict[bytes, bytes] = dict(scope["headers"])
            login = login_of(headers)
            caller = await self._authenticator.identify(*login)
            method, path = scope["method"], scope["path"]
            if path == "/metrics" and method == "GET":
                body = await self._metrics.scrape(caller)
                await respond(send, 200, body, kind=CONTENT_TYPE)
                return
            if self._context is None:
                raise ReachError(Reason.NOT_FOUND, "This port serves only GET /metrics.")
            if method == "POST" and path.startswith(_CALL):
                call = _invocation(scope, headers)
                call.arguments = await read_body(receive, MAX_ARGUMENT_BYTES, caller.workspace)
                call.disconnected = receive
                result = await self._context.calls.invoke(caller, call)
            elif method == "GET" and path.startswith(_CALLS):
                asked_of, call_id = _invocation(scope, {}), path[len(_CALLS) :]
                result = await self._context.calls.result_of(
                    caller, call_id, asked_of.wait, asked_of.view
                )
            elif method == "GET" and path.startswith(_RESULTS):
                results, handle = self._context.calls.results, path[len(_RESULTS) :]
                if handle.endswith(_FILE):
                    _page_asked(scope, takes=())
                    await _send_file(send, await results.download(caller, handle[: -len(_FILE)]))
                    return
                result = await results.read(caller, handle, *_page_asked(scope))
            elif method == "POST" and path == "/v1/run":
                body = await read_body(receive, SMALL_ARGUMENT_BYTES, caller.workspace)
                call, program = _invocation(scope, headers), read_request(body, RunRequest)
                call.make_program(program.code, reads_only=program.reads_only)
                call.disconnected = receive
                result = await self._context.calls.invoke(caller, call)
            elif method == "DELETE" and path.startswith(_CALLS):
                result = await self._context.calls.call_off(caller, path[len(_CALLS) :])
                await _answer(send, result, 202 if result.outcome is Outcome.PENDING else 200)
                return
            elif method == "POST" and path == "/v1/find":
                if scope["query_string"]:
                    raise ReachError(Reason.INVALID_REQUEST, "Give find's options in the body.")
                body = await read_body(receive, SMALL_ARGUMENT_BYTES, caller.workspace)
                asked = read_request(body, FindRequest)
                found = await self._context.client(*login).find(**asdict(asked))
                await respond(send, 200, jsontext.encode(found))
                return
            else:
                raise ReachError(Reason.NOT_FOUND, _NO_ROUTE)
        except Exception as error:
            result = Result(Outcome.FAILED, error=Failure.of(public_error(error)))
        await _answer(send, result)


async def _answer(send: Send, result: Result, status: int = 0) -> None:
    body = jsontext.encode(result if result.mcp is UNSET else replace(result, mcp=UNSET))
    headers = []
    if result.error and result.error.retry_after:
        headers.append((b"retry-after", b"%d" % math.ceil(result.error.retry_after)))
    if (status := status or status_of(result)) == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    elif status == 202:
        headers.append((b"location", f"{_CALLS}{result.call_id}".encode()))
    await respond(send, status, body, *headers)


async def _send_file(send: Send, file: File) -> None:
    kind = "application/octet-stream" if _is_active(file.media_type) else file.media_type
    disposition = f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}".encode()
    headers = (b"content-disposition", disposition), *_NEVER_RENDERED
    await respond(send, 200, file.body, *headers, kind=kind.encode())


def _page_asked(scope: Scope, takes: tuple[str, ...] = ("select", "offset")) -> tuple[int, View]:
    query = dict(parse_qsl(scope["query_string"].decode(errors="replace")))
    if not query.keys() <= {*takes}:
        raise ReachError(
            Reason.INVALID_REQUEST, f"The query takes {' and '.join(takes) or 'nothing'}."
        )
    if not ((offset := query.get("offset", "0")).isdecimal() and len(offset) < 16):
        raise ReachError(Reason.INVALID_REQUEST, "In the query, offset is a whole number from 0.")
    return int(offset), View(query.get("select", ""))


def _invocation(scope: Scope, headers: dict[bytes, bytes]) -> Invocation:
    call = Invocation(scope["path"][len(_CALL) :])
    if key := headers.get(b"idempotency-key"):
        try:  # strictly, since replacing bad bytes would make two keys one
            call.idempotency_key = key.decode().removeprefix('"').removesuffix('"')
        except UnicodeDecodeError:
            raise ReachError(Reason.INVALID_REQUEST, "Send Idempotency-Key as UTF-8.") from None
    if traceparent := headers.get(b"traceparent"):
        call.traceparent = traceparent.decode("latin-1")
    if version := headers.get(b"if-match"):
        call.expected_version = version.decode("latin-1")
    if scope["query_string"]:
        _read_options(call, scope["query_string"].decode(errors="replace"))
    return call


def _read_options(call: Invocation, query: str) -> None:
    try:
        for name, value in parse_qsl(query):
            if name in ("env", "intent"):
                setattr(call, name, value)
            elif name == "select":
                call.view = View(value)
            elif name == "defer":
                call.defer = parse_deferral(value)
            elif name in ("timeout", "wait"):
                setattr(call, name, parse_duration(value))
            else:
                raise ValueError(
                    f"{name[:40]!r} is not env, intent, select, timeout, wait or defer; "
                    "arguments go in the body"
                )
    except ValueError as error:
        raise ReachError(Reason.INVALID_REQUEST, f"In the query, {error}.") from None
