"""What a server's response means. Free of I/O."""

from hashlib import sha256
from typing import Any

import mcp_types as types

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.results import Delivery
from executor_svc.adapters.base import Answer
from executor_svc.adapters.bodies import json_or_text
from executor_svc.adapters.mcp.wire import Fault, Message, unanswered

# Not INVALID_PARAMS or INVALID_REQUEST: the official SDK also sends those for a tool that ran and
# then raised a validation error, or asked the client for something.
_NEVER_RAN = (
    types.PARSE_ERROR,
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
_REFUSALS = (
    types.INVALID_PARAMS,
    types.INVALID_REQUEST,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.URL_ELICITATION_REQUIRED,
)
_DEFINITION = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")


def digest_of(tool: Message) -> str:
    definition = {field: tool[field] for field in _DEFINITION if tool.get(field)}
    return f"sha256:{sha256(jsontext.canonical(definition)).hexdigest()}"


def error_code(response: Any) -> int | None:
    error = response.get("error") if isinstance(response, dict) else None
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) else None


def result_of(response: Message) -> Message:
    """Raises `Fault` for an error."""
    if (code := error_code(response)) is not None:
        answer = Answer(
            Delivery.ANSWERED,
            Reason.REJECTED if code in _REFUSALS else Reason.UPSTREAM_ERROR,
            f"The MCP server answered with error {code}",
            data=response["error"],
            in_doubt=code not in _NEVER_RAN,
        )
        raise Fault(answer, code)
    if not isinstance(result := response.get("result"), dict):
        raise unanswered("The server's answer is not valid MCP", Reason.UPSTREAM_ERROR)
    return result


def answer_of(result: Message) -> Answer:
    """Of `tools/call`. A tool that fails or stops to ask may have done part of its work."""
    if result.get("resultType") not in (None, "complete"):
        message = "The tool wants more from its client than the call, which Reach declines"
        return Answer(Delivery.ANSWERED, Reason.REJECTED, message, in_doubt=True)
    content, structured = result.get("content"), result.get("structuredContent")
    if result.get("isError"):
        words = _plain(content) if content else structured
        return Answer(
            Delivery.ANSWERED, Reason.REJECTED, "The tool failed", data=words, in_doubt=True
        )
    if structured is not None:
        return Answer(Delivery.ANSWERED, data=structured)
    if not isinstance(content, list):
        message = "The tool's result has no content"
        return Answer(Delivery.ANSWERED, Reason.UPSTREAM_ERROR, message, in_doubt=True)
    return Answer(Delivery.ANSWERED, data=_plain(content))


def _plain(content: Any) -> Any:
    match content:
        case [{"type": "text", "text": str(text)}]:
            return json_or_text(text)
        case [_, _, *_] if all(map(_is_text, content)):
            return [_plain([block]) for block in content]
    return content


def _is_text(block: Any) -> bool:
    return (
        isinstance(block, dict) and block.get("type") == "text" and type(block.get("text")) is str
    )
