"""What a server's response means. Free of I/O."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any

import mcp_types as types
import msgspec

from agent_reach import jsontext
from agent_reach.content import parts_in
from agent_reach.errors import Reason
from agent_reach.resources.policy import Ruling
from agent_reach.results import Delivery
from reach_core.detection import Detector
from reach_core.providers.adapter import Answer, Outbound
from reach_core.providers.evidence import in_doubt
from reach_core.providers.masking import mask_secrets
from reach_core.value_count import (
    MAX_ANSWER_VALUES,
    check_values,
    count_values,
    has_more_values,
    too_many_values,
)
from reach_providers.mcp.transport import McpFault, Message, unanswered
from reach_providers.shared.bodies import json_or_text
from reach_providers.shared.spool import Spool

_REFUSALS = (
    types.INVALID_PARAMS,
    types.INVALID_REQUEST,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.URL_ELICITATION_REQUIRED,
)
_DEFINITION = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
_WORDS = ("message", "messages", "systemPrompt", "data", "_meta")
_OF_THE_HOP = {types.SERVER_INFO_META_KEY}
# For what is decoded on the event loop, such as a page of tools.
_MAX_LISTED_VALUES = 1_000_000


class _Verdict(msgspec.Struct, rename="camel"):
    is_error: bool | None = None
    result_type: str | None = None


def digest_of(tool: Message) -> str:
    definition = {field: tool[field] for field in _DEFINITION if tool.get(field)}
    return f"sha256:{sha256(jsontext.canonical(definition)).hexdigest()}"


def for_caller(said: Message, outbound: Outbound) -> Message:
    """Progress, a log message or a question, without secrets or what its card and policies hide."""
    shown: Message = mask_secrets(said, outbound.auth.secrets)
    hidden = outbound.target.endpoint.answers.hidden
    shown = _without(hidden.in_error, shown) if hidden else shown
    for rule in (each for each in outbound.screens if each.spec.then is not Ruling.WARN):
        if rule.hidden:
            shown = _without(rule.hidden.in_error, shown)
        if rule.detector:
            shown = _without(partial(_redacted, rule.detector), shown)
    return shown


def _redacted(detector: Detector, words: Any) -> Any:
    return detector.redact(words)[0]


def _without(remove: Callable[[Any], Any], said: Message) -> Message:
    """A form may still ask the person for such a field."""
    shown = dict(said)
    for key, value in said.items():
        if key in _WORDS:
            shown[key] = remove(value)
        elif isinstance(value, dict) and key != "requestedSchema":
            shown[key] = _without(remove, value)
    return shown


def error_code(response: Any) -> int | None:
    error = response.get("error") if isinstance(response, dict) else None
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) else None


def own_error(response: Message, code: int, status: int = 0) -> McpFault:
    """A JSON-RPC error, which a handler may have raised after its work, whatever the code."""
    answer = Answer(
        Delivery.ANSWERED,
        Reason.REJECTED if code in _REFUSALS else Reason.UPSTREAM_ERROR,
        f"The MCP server answered with error {code}",
        status,
        data=response["error"],
        in_doubt=in_doubt("mcp", code),
        is_own_error=True,
        details=response["error"].get("data") or None,
        mcp={"error": {"code": code}},
    )
    return McpFault(answer, code)


def result_of(response: Message, most_values: int = _MAX_LISTED_VALUES) -> Message:
    """Raises `McpFault` for an error."""
    if (code := error_code(response)) is not None:
        raise own_error(response, code)
    if isinstance(result := response.get("result"), Spool):
        try:
            check_values(text := result.read(), most_values)
            result = jsontext.decode_data(text)
        except ValueError as error:
            raise _not_mcp(error) from None
    if not isinstance(result, dict):
        raise unanswered("The server's answer is not valid MCP", Reason.UPSTREAM_ERROR)
    return result


def _not_mcp(error: Exception) -> McpFault:
    return unanswered(f"The server's answer cannot be read as MCP: {error}", Reason.UPSTREAM_ERROR)


def read_call(response: Message) -> Answer:
    """A result with too many values still says whether the tool did its work. Raises `McpFault`."""
    try:
        return answer_of(result_of(response, MAX_ANSWER_VALUES))
    except McpFault as fault:
        result = response.get("result")
        if fault.code is not None or not isinstance(result, Spool):
            raise
        if not has_more_values(text := result.read(), MAX_ANSWER_VALUES):
            raise
    try:
        said = msgspec.json.decode(text, type=_Verdict)
    except (ValueError, RecursionError) as error:
        raise _not_mcp(error) from None
    answer = answer_of({"isError": said.is_error, "resultType": said.result_type, "content": []})
    answer.unreadable = too_many_values()
    return answer


def questions_in(result: Spool) -> Any:
    """A large result, decoded only if it is of the type `input_required`."""
    with suppress(ValueError, RecursionError):
        said = b"input_required" in (text := result.read()) and msgspec.json.decode(
            text, type=_Verdict
        )
        if said and said.result_type == "input_required":
            return result_of({"result": result})
    return None


def answer_of(result: Message) -> Answer:
    """Of `tools/call`. A tool that fails or stops to ask may have done part of its work."""
    if result.get("resultType") not in (None, "complete"):
        message = "The tool wants more from its client than the call, which Reach declines"
        return Answer(Delivery.ANSWERED, Reason.REJECTED, message, in_doubt=True, is_own_error=True)
    content, structured = result.get("content"), result.get("structuredContent")
    parts, said = parts_in(content), own_meta(result)
    if structured is not None:
        said["structured"] = True
    if result.get("isError"):
        words = [part for part in parts if _is_text(part)]
        return Answer(
            Delivery.ANSWERED,
            Reason.REJECTED,
            "The tool failed",
            data=_plain(words) if words else structured,
            in_doubt=in_doubt("mcp", "isError"),
            is_own_error=True,
            content=parts,
            details=structured,
            mcp=said | {"isError": True},
        )
    if structured is None and not isinstance(content, list):
        message = "The tool's result has no content"
        return Answer(Delivery.ANSWERED, Reason.UPSTREAM_ERROR, message, in_doubt=True)
    data = _plain(content) if structured is None else structured
    return Answer(Delivery.ANSWERED, data=data, content=parts, mcp=said)


def own_meta(result: Message) -> Message:
    """For `Answer.mcp`: a result's `_meta`, without the server's name, which is of this hop."""
    meta = result.get("_meta")
    if not isinstance(meta, dict) or not (meta.keys() - _OF_THE_HOP):
        return {}
    return {"_meta": {key: each for key, each in meta.items() if key not in _OF_THE_HOP}}


def _plain(content: Any) -> Any:
    match content:
        case [{"type": "text", "text": str(text)}]:
            return json_or_text(text)
        case [_, _, *_] if all(map(_is_text, content)):
            texts = [block["text"] for block in content]
            # Each is counted by itself, or a stray quote in one would hide the values of the next.
            is_much = sum(map(len, texts)) * 3 > MAX_ANSWER_VALUES
            if is_much and sum(map(count_values, texts)) > MAX_ANSWER_VALUES:
                return texts
            return list(map(json_or_text, texts))
    return content


def _is_text(block: Any) -> bool:
    return (
        isinstance(block, dict) and block.get("type") == "text" and type(block.get("text")) is str
    )
