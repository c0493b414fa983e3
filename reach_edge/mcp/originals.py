"""Definitions, results and errors in the form that their MCP server gave them. Free of I/O."""

from typing import Any
from weakref import WeakKeyDictionary

from mcp_types.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
)
from msgspec import UNSET, to_builtins

from agent_reach import jsontext
from agent_reach.call_warnings import LEFT_OUT, WarningKind
from agent_reach.content import Part, text_part, whole_data
from agent_reach.errors import Reason
from agent_reach.reasons import Cause, meaning_of
from agent_reach.results import Outcome, Result
from agent_reach.tools import report
from agent_reach.tools.definitions import KEY_SCHEMA
from agent_reach.tools.replies import Reader, how_to_read_on
from reach_core.catalog.card import Card
from reach_core.catalog.mcp_definitions import as_listed
from reach_edge.mcp import fixed
from reach_edge.mcp.protocol import Json, ProtocolError
from reach_edge.mcp.sources import mcp_of
from reach_providers.shared.schemas import mended

# In a result's `_meta`: what Reach knows of the call, for programs.
FACTS = "agent-reach/result"
# The argument by which a tool gives the result of an earlier call of its own.
CALL_ID = "reach_call_id"
_RESOURCE_NOT_FOUND = -32002  # before the current revision
_FOLLOW = (
    " To learn its result later, call this tool with the same arguments and "
    f'"{CALL_ID}": "{{}}". That sends nothing.'
)
_ASK_AGAIN = (
    "It waits for approval, which a person who may approve gives with `reach approve {}` or in "
    "`reach console`. Never run that command yourself. Then send the same request again."
)
_SOON = "Send the same request again in a moment."
# These are for operators and programs, and change nothing that a model should do.
_NOT_FOR_MODELS = (f"{WarningKind.DRIFT}:", f"{WarningKind.NORMALISED}:")
_REPLAYED = "Reach: this is the result of an earlier, identical call. Nothing was sent again."
_MISFIT = (
    "Reach: the call succeeded, so do not repeat it. Its answer does not fit the tool's "
    "outputSchema, and is given here as text only."
)
_PART_ONLY = (
    "Reach: the call succeeded, so do not repeat it. This is marked as an error only because a "
    "part of the answer does not fit the tool's outputSchema."
)
# In the `structuredContent` of a part, since some hosts show a model nothing else.
_MORE = "reach_more"
_portable: WeakKeyDictionary[Card, tuple[Json | None, Json | None]] = WeakKeyDictionary()


def tool_definition(card: Card, name: str, confirmed: frozenset[str], *, current: bool) -> Json:
    """`confirmed` are the arguments that the caller's session fills in."""
    spec, mcp = card.spec, mcp_of(card)
    assert mcp is not None
    if card not in _portable:  # a card may have been written by hand, or imported long ago
        _portable[card] = mended(spec.input_schema), mended(spec.output_schema)
    arguments, output = _portable[card]
    schema = {"type": "object", **(arguments or {})}
    if confirmed or spec.require_key:
        given = schema.get("properties", {})
        schema["properties"] = {key: each for key, each in given.items() if key not in confirmed}
        schema["required"] = [key for key in schema.get("required", ()) if key not in confirmed]
        if spec.require_key and (key := key_argument(card)):
            schema["properties"][key] = KEY_SCHEMA
            schema["required"].append(key)
    definition = as_listed(spec, mcp) | {"name": name, "inputSchema": schema}
    if _promises_structure(card, current=current):
        definition["outputSchema"] = output
    return definition


def key_argument(card: Card) -> str:
    """The argument that is a write's idempotency key. It is never one that the tool may take."""
    schema = card.spec.input_schema or {}
    described = schema.get("properties")
    if card.spec.require_key:
        return f"reach_{fixed.KEY}" if fixed.KEY in (described or ()) else fixed.KEY
    is_taken = described is None or fixed.KEY in described or schema.get("additionalProperties")
    return "" if card.is_read or is_taken else fixed.KEY


def tool_result(
    card: Card, result: Result, reader: Reader, *, current: bool, is_page: bool = False
) -> Json:
    """`CallToolResult`. Raises `ProtocolError` if the server answered with a JSON-RPC error."""
    said = result.mcp or {}
    is_part = _is_part(result)
    read_on = how_to_read_on(result, reader) if is_part and result.more else ""
    if result.outcome is Outcome.FAILED and "error" in said:
        if read_on:
            own = said["error"] | {
                "message": f"{said['error'].get('message', '')} Reach: {read_on}"
            }
            raise own_error(own | {"data": result.data}, current=current)
        raise error_of(card.name, result, current=current)
    parts, notes = result.content, _notes(result) + ([f"Reach: {read_on}"] if read_on else [])
    answer: Json = {"isError": not result.ok}
    if (is_part or is_page) and (result.ok or said.get("isError")):
        parts = [_as_text(result.data), *parts]
        if result.ok and _promises_structure(card, current=current):
            left_out = [each for each in result.warnings if each.startswith(LEFT_OUT)]
            note = " ".join([*left_out, read_on]).strip()
            if (structured := _as_promised(card, result.data, note)) is None:
                answer["isError"], notes = True, [*notes, _PART_ONLY]
            else:
                answer["structuredContent"] = structured
    elif result.ok or (result.outcome is Outcome.FAILED and said.get("isError")):
        data = whole_data(result.data, result.content) if result.content else result.data
        if result.error and not (parts or said.get("structured")):
            parts = [text_part(result.error.message)]
        elif result.ok and not parts and (_is_reshaped(card) or result.mcp is UNSET):
            parts = [_as_text(data)]
        if result.ok and _promises_structure(card, current=current):
            if card.answers.output and card.answers.output.accepts(data):
                answer["structuredContent"] = data
            else:  # a client would throw the whole result away, unless it is an error
                answer["isError"], notes = True, [*notes, _MISFIT]
                parts = parts or [_as_text(data)]
        elif said.get("structured") and (isinstance(data, dict) or (current and data is not None)):
            answer["structuredContent"] = data
        elif said.get("structured") and not parts and data is not None:
            parts = [_as_text(data)]
    else:
        told = report(card.name, result, reader)
        told.pop("content", None)
        if result.outcome is not Outcome.FAILED:
            told["next"] += _FOLLOW.format(result.call_id)
        parts, notes = [_as_text(told), *parts], []
        # A model that sees an error tries again, but only an error may lack promised structure.
        answer["isError"] = result.outcome is not Outcome.PENDING or _promises_structure(
            card, current=current
        )
    answer["content"] = [*parts, *map(text_part, notes)] if notes else parts
    answer["_meta"] = {**said.get("_meta", {}), FACTS: _facts(result)}
    return answer


def _is_part(result: Result) -> bool:
    """Whether Reach has cut it. A handle alone does not tell, since every file has one."""
    return any(each.startswith(LEFT_OUT) for each in result.warnings)


def _as_promised(card: Card, data: Any, note: str) -> Json | None:
    """A part in a form that the tool's `outputSchema` accepts, and that says what it lacks."""
    texts = [key for key, each in data.items() if _was_cut(each)] if isinstance(data, dict) else []
    if not isinstance(data, dict):  # many tools wrap a text or a list in one field
        key = next(iter((card.spec.output_schema or {}).get("properties") or ()), "result")
        data, texts = {key: data}, [key] if isinstance(data, str) else []
    forms = [data]
    if note:
        ends = (data | {key: f"{data[key]}\n\nReach: {note}"} for key in texts[:1])
        forms = [data | {_MORE: note}, *ends]
    output = card.answers.output
    return next((each for each in forms if output and output.accepts(each)), None)


def _was_cut(value: Any) -> bool:
    return isinstance(value, str) and value.endswith("…")


def feature_result(name: str, result: Result, *, current: bool) -> tuple[Any, Json]:
    """The data of a prompt, a resource or a list, and its `_meta`. Raises `ProtocolError`."""
    if not result.ok:
        raise error_of(name, result, current=current)
    meta = {**(result.mcp or {}).get("_meta", {}), FACTS: _facts(result)}
    return whole_data(result.data, result.content), meta


def error_of(name: str, result: Result, *, current: bool) -> ProtocolError:
    """The server's own JSON-RPC error, or else one that says what Reach did and what to do."""
    if own := (result.mcp or {}).get("error"):
        return own_error(own | {"data": result.data}, current=current)
    told, error = report(name, result), result.error
    if error is None:
        told["next"] = (
            _ASK_AGAIN.format(result.call_id) if result.waiting_for == "approval" else _SOON
        )
        return ProtocolError(INVALID_REQUEST, f"{result.note} {told['next']}".strip(), 200, told)
    code = INVALID_REQUEST if meaning_of(error.reason).cause is Cause.CALLER else INTERNAL_ERROR
    if error.reason in (Reason.INVALID_ARGUMENTS, Reason.MISSING_ARGUMENTS, Reason.NOT_FOUND):
        code = INVALID_PARAMS
    return ProtocolError(code, error.message, 200, told)


def own_error(error: Json, *, current: bool) -> ProtocolError:
    """A server's error, with the code and HTTP status that the client's revision gives it."""
    code = INVALID_PARAMS if current and error["code"] == _RESOURCE_NOT_FOUND else error["code"]
    status = 400 if current and code == MISSING_REQUIRED_CLIENT_CAPABILITY else 200
    return ProtocolError(code, str(error.get("message", "")), status, error.get("data"))


def _promises_structure(card: Card, *, current: bool) -> bool:
    """The server's `outputSchema` does not describe an answer that the card reshapes."""
    schema = card.spec.output_schema
    if not schema or not (current or schema.get("type") == "object"):  # as earlier revisions need
        return False
    return not _is_reshaped(card)


def _is_reshaped(card: Card) -> bool:
    return any(each.answers.reshapes or each.answers.stated_limit for each in card.endpoints)


def _notes(result: Result) -> list[str]:
    """What a model must know beside the server's own answer."""
    if not (result.warnings or result.note or result.replayed):
        return []
    said = [
        result.note,
        *(each for each in result.warnings if not each.startswith(_NOT_FOR_MODELS)),
    ]
    return [f"Reach: {each}" for each in said if each] + ([_REPLAYED] if result.replayed else [])


def _facts(result: Result) -> Json:
    facts: Json = {"outcome": result.outcome, "call_id": result.call_id}
    if result.error:
        facts["reason"] = result.error.reason
    if result.warnings:
        facts["warnings"] = result.warnings
    if result.more:
        facts["more"] = to_builtins(result.more)
    return facts


def _as_text(data: Any) -> Part:
    return text_part(data if isinstance(data, str) else jsontext.encode(data).decode())
