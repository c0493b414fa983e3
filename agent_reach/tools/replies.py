"""From results to the messages that a model reads."""

from collections.abc import Sequence
from typing import Any

import msgspec

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.results import Outcome, Result
from agent_reach.tools.calls import ToolCall
from agent_reach.tools.definitions import Format
from agent_reach.tools.names import alias
from agent_reach.tools.schemas import Json

_NEXT_BY_OUTCOME = {
    Outcome.UNKNOWN: "This may or may not have happened. Do not repeat it. Tell the user that it "
    "must be checked, and give the call_id.",
    Outcome.PENDING: "This has not happened yet. Do not repeat it. Tell the user that it is "
    "waiting, and give the call_id.",
}
_NEXT_BY_REASON: dict[str, str] = {
    Reason.INVALID_ARGUMENTS: "Correct the arguments and call again. Ask the user for any value "
    "that you do not know.",
    Reason.NOT_FOUND: "Use one of the tools that you were given, or tell the user that none fits.",
    Reason.POSSIBLE_DUPLICATE: "Do not repeat it. Tell the user about the earlier call.",
}


def report(capability: str, result: Result) -> Json:
    """A result for a model: the data with its source and time, or the failure and what to do."""
    told: Json = {"outcome": str(result.outcome)}
    if result.ok:
        told["data"] = result.data
        told["source"] = f"{capability} ({result.entrypoint})" if result.entrypoint else capability
    else:
        if result.error:
            error = msgspec.to_builtins(result.error)
            error["alternatives"] = [alias(name) for name in result.error.alternatives]
            told["error"] = {key: value for key, value in error.items() if value}
        told["next"] = _next_step(result)
    details = ("as_of", "note", "warnings", "used_fallback", "cached", "replayed", "etag")
    for name in (*details, "waiting_for", "call_id"):
        if value := getattr(result, name):
            told[name] = value
    return told


def _next_step(result: Result) -> str:
    error = result.error
    if step := _NEXT_BY_OUTCOME.get(result.outcome) or (
        error and _NEXT_BY_REASON.get(error.reason)
    ):
        return step
    step = "Tell the user that it failed, and why. Do not make up a result."
    if error and error.alternatives:
        step = f"Use one of the alternatives if it is among your tools. Otherwise: {step}"
    if error and error.retry_after:
        step += f" It may work again in {error.retry_after:.3g} s."
    return step


def mcp_result(told: Json) -> Json:
    """A report as MCP's `CallToolResult`."""
    return {
        "content": [{"type": "text", "text": _text(told)}],
        "structuredContent": told,
        "isError": _is_error(told),
    }


def messages(form: Format, answers: Sequence[tuple[ToolCall, Json]]) -> list[Any]:
    """What to append to the conversation after the model's own message."""
    parts = [_part(form, call, told) for call, told in answers]
    if parts and form is Format.ANTHROPIC:
        return [{"role": "user", "content": parts}]
    if parts and form is Format.GEMINI:
        return [{"role": "user", "parts": parts}]
    return parts


def _part(form: Format, call: ToolCall, told: Json) -> Json:
    match form:
        case Format.OPENAI:
            return {"role": "tool", "tool_call_id": call.id, "content": _text(told)}
        case Format.OPENAI_RESPONSES:
            return {"type": "function_call_output", "call_id": call.id, "output": _text(told)}
        case Format.ANTHROPIC:
            block = {"type": "tool_result", "tool_use_id": call.id, "content": _text(told)}
            return block | {"is_error": _is_error(told)}
        case Format.GEMINI:
            answer = {
                "name": call.name,
                "response": {"error" if _is_error(told) else "output": told},
            }
            return {"functionResponse": answer | ({"id": call.id} if call.id else {})}
        case Format.MCP:
            return mcp_result(told)


def _is_error(told: Json) -> bool:
    """A parked call is none: a model that sees an error tries again."""
    return told["outcome"] in (Outcome.FAILED, Outcome.UNKNOWN)


def _text(told: Json) -> str:
    return jsontext.encode(told).decode()
