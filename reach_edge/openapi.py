"""The OpenAPI document. Schemas and statuses come from the code that answers requests."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import ASGIApp

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.login import SESSION, WORKSPACE
from agent_reach.results import Failure, Found, More, Outcome, Result
from reach_edge.bodies import FindRequest, RunRequest
from reach_edge.context import EdgeContext
from reach_edge.http import status_of

Json = dict[str, Any]

_ABOUT = (
    "Find a capability for an intent, and call it. Every failure is a Result: branch on its "
    "`outcome` and `error.reason`, which say more than the status. New reasons may appear."
)
_TEXT = {"type": "string"}
_SELECT = "JMESPath that picks from the data, after the card's own shaping."
_HANDLE = "From a result's `more`."
_SCHEMAS = "#/components/schemas/{name}"
# Statuses that any request can get before it reaches a capability.
_REFUSALS = (400, 401, 403, 404, 429, 500, 503, 504)


def make_app(context: EdgeContext) -> ASGIApp:
    return Response(jsontext.encode(document()), media_type="application/json")


def document() -> Json:
    """It is the same for every caller and names no capability, so it needs no login."""
    return {
        "openapi": "3.1.0",
        "info": {"title": "Agent-Reach", "version": version("agent-reach"), "description": _ABOUT},
        "servers": [{"url": "/"}],
        "security": [{"bearer": []}],
        "paths": {
            "/v1/find": _path("post", _find()),
            "/v1/call/{name}": _path("post", _call()),
            "/v1/calls/{call_id}": _path("get", _get_call()) | {"delete": _call_off()},
            "/v1/run": _path("post", _run()),
            "/v1/results/{handle}": _path("get", _read_result()),
            "/v1/results/{handle}/file": _path("get", _download()),
            "/metrics": _path("get", _metrics()),
        },
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "description": "An API key or JWT."}
            },
            "schemas": _schemas(),
            "responses": _results(),
        },
    }


def _path(method: str, operation: Json) -> Json:
    login = [
        _parameter("header", SESSION, "A session's token."),
        _parameter("header", WORKSPACE, "A workspace other than the key's own."),
    ]
    return {"parameters": login, method: operation}


def _find() -> Json:
    found = {"description": "The candidates, best first.", "content": _json("Found")}
    return {
        "operationId": "find",
        "summary": "Rank the capabilities that the caller may use. Nothing is called.",
        "requestBody": {"required": True, "content": _json("FindRequest")},
        "responses": {"200": found, **_answers(*_REFUSALS)},
    }


def _call() -> Json:
    return {
        "operationId": "call",
        "summary": "Call a capability.",
        "parameters": [
            _parameter("path", "name", "The capability, or NAME@2 to pin a major version."),
            _parameter("query", "env", "Needed if the caller can reach several environments."),
            _parameter("query", "intent", "What the agent was trying to do, for the record."),
            _parameter("query", "select", _SELECT),
            _parameter("query", "timeout", "Shortens the card's deadline, as in 1.5s."),
            _parameter("query", "wait", "How long to wait for a spent quota, as in 5s."),
            _parameter("query", "defer", "How long to park a call that must wait, as in 2h, or 0."),
            _parameter("header", "Idempotency-Key", "Names one write. Reuse it to repeat that."),
            _parameter("header", "If-Match", "The `etag` that this call assumes."),
            _parameter("header", "traceparent", "A W3C trace to join."),
        ],
        "requestBody": {
            "description": "The arguments, as the capability's `input_schema` says; up to 36 MiB.",
            "content": {
                "application/json": {"schema": {"type": "object", "additionalProperties": True}}
            },
        },
        "responses": _answers(*_meanings()),
    }


def _run() -> Json:
    return {
        "operationId": "run",
        "summary": "Run a program, which makes calls with the caller's rights.",
        "parameters": [
            _parameter("query", "env", "Needed if the caller can reach several environments."),
            _parameter("query", "intent", "What the agent was trying to do, for the record."),
            _parameter("query", "select", _SELECT),
            _parameter("query", "timeout", "When to answer PENDING. Default: after 60s."),
            _parameter("header", "Idempotency-Key", "Names one run. Reuse it to get its result."),
            _parameter("header", "traceparent", "A W3C trace to join."),
        ],
        "requestBody": {"required": True, "content": _json("RunRequest")},
        "responses": _answers(*_meanings()),
    }


def _call_off() -> Json:
    ended = {"description": "Its result, now that it has ended.", "content": _json("Result")}
    return {
        "operationId": "callOff",
        "summary": "Call off one's own parked call or run. A workflow is compensated.",
        "parameters": [_parameter("path", "call_id", "From the call's result.")],
        "responses": {"200": ended, **_answers(202, 409, *_REFUSALS)},
    }


def _get_call() -> Json:
    return {
        "operationId": "getCall",
        "summary": "The result of a write or a parked call, under that result's own status.",
        "parameters": [
            _parameter("path", "call_id", "From the call's result."),
            _parameter("query", "wait", "How long to wait while it is PENDING; at most 60s."),
            _parameter("query", "select", _SELECT),
        ],
        "responses": _answers(*_meanings()),
    }


def _read_result() -> Json:
    offset = _parameter("query", "offset", "Items of a list, or characters of a text, to skip.")
    return {
        "operationId": "readResult",
        "summary": "A page of a result that has `more`. Its provider is not called again.",
        "parameters": [
            _parameter("path", "handle", _HANDLE),
            _parameter("query", "select", f"{_SELECT} It comes before the offset."),
            offset | {"schema": {"type": "integer", "minimum": 0}},
        ],
        "responses": _answers(200, *_REFUSALS),
    }


def _download() -> Json:
    return {
        "operationId": "downloadResult",
        "summary": "The whole of such a result: its file, else its text, else its data as JSON.",
        "parameters": [_parameter("path", "handle", _HANDLE)],
        "responses": {
            "200": {"description": "An attachment.", "content": {"*/*": {}}},
            **_answers(*_REFUSALS),
        },
    }


def _metrics() -> Json:
    text = {"description": "Prometheus text.", "content": {"text/plain": {"schema": _TEXT}}}
    return {
        "operationId": "metrics",
        "summary": "This process's metrics, for operators.",
        "responses": {"200": text, **_answers(*_REFUSALS)},
    }


def _schemas() -> Json:
    _, schemas = msgspec.json.schema_components(
        [Result, Found, FindRequest, RunRequest], ref_template=_SCHEMAS
    )
    del schemas["Result"]["properties"]["mcp"]
    for name, schema in schemas.items():
        if "enum" in schema:
            schema["type"] = "string"
        elif name not in ("FindRequest", "RunRequest", More.__name__):  # they have all their fields
            schema["required"] = list(schema["properties"])
            for field in schema["properties"].values():
                field.pop("default", None)
    return schemas


def _meanings() -> dict[int, list[str]]:
    """The outcomes and reasons behind each status."""
    meanings: dict[int, list[str]] = defaultdict(list)
    for outcome in (Outcome.OK, Outcome.PENDING, Outcome.UNKNOWN):
        meanings[status_of(Result(outcome))].append(f"the outcome {outcome}")
    for reason in Reason:
        meanings[status_of(Result(Outcome.FAILED, error=Failure(reason, "")))].append(reason)
    return dict(sorted(meanings.items()))


def _results() -> Json:
    retry = {"description": "`error.retry_after`, rounded up.", "schema": {"type": "integer"}}
    location = {"description": "Where to follow the call.", "required": True, "schema": _TEXT}
    headers: dict[int, Json] = {
        200: {},
        202: {"Location": location},
        401: {"WWW-Authenticate": {"required": True, "schema": _TEXT}},
    }
    return {
        f"Status{status}": {
            "description": f"For {', '.join(meanings)}.",
            "headers": headers.get(status, {"Retry-After": retry}),
            "content": _json("Result"),
        }
        for status, meanings in _meanings().items()
    }


def _answers(*statuses: int) -> Json:
    return {str(each): {"$ref": f"#/components/responses/Status{each}"} for each in statuses}


def _json(schema: str) -> Json:
    return {"application/json": {"schema": {"$ref": _SCHEMAS.format(name=schema)}}}


def _parameter(place: str, name: str, description: str) -> Json:
    required = place == "path"
    return {
        "in": place,
        "name": name,
        "description": description,
        "required": required,
        "schema": _TEXT,
    }
