"""From results to the messages that a model reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from agent_reach import handles, jsontext
from agent_reach.call_warnings import LEFT_OUT
from agent_reach.content import (
    Part,
    base64_of,
    fields_of,
    files_in,
    is_read_from,
    is_too_long,
    summary,
    text_of,
    unwrapped,
    without_files,
)
from agent_reach.errors import Reason
from agent_reach.results import More, Outcome, Result
from agent_reach.tools.calls import ToolCall
from agent_reach.tools.definitions import Format
from agent_reach.tools.generic import READ_RESULT
from agent_reach.tools.names import alias
from agent_reach.tools.schemas import Json

Image = tuple[str, str]  # its media type, and its Base64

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
    Reason.CONNECTION_REQUIRED: "Show the user the error's url, where they connect their own "
    "account, and call again when they have. Never open it yourself, or ask them for a token.",
    Reason.POSSIBLE_DUPLICATE: "Do not repeat it. Tell the user about the earlier call.",
    Reason.PROGRAM_ERROR: "Mend the program and run it again.",
    Reason.PARTLY_APPLIED: "The writes that it names were made. Leave them out of any program that "
    "you run next, and tell the user.",
    Reason.INPUT_REQUIRED: "It needs an answer from the user, and got none. If they still want it, "
    "call again, with a new idempotency_key if this call had one.",
    Reason.PROVIDER_ERROR: "This is the provider's own error, and it may have done part of the "
    "work. Mend the cause before you call again, or tell the user.",
}
_NEXT_FOR_A_RUN = (
    "It has begun and not ended. Do not repeat it. If the note says that it needs a person, tell "
    "the user so, with the call_id. It goes on by itself."
)
_NEXT_FOR_APPROVAL = (
    "This has not happened yet. Do not repeat it. Tell the user that it waits for approval, which "
    "a person who may approve gives with `reach approve {}` in a terminal, or in `reach console`. "
    "It then runs by itself. Never run that command yourself."
)
_REPEAT = 'call again with the same arguments and idempotency_key "{}".'
_NEXT_WITH_REPEAT_KEY = {
    Outcome.FAILED: "Nothing was sent. If the earlier call is what the user wanted, say so. "
    f"If they want it done once more, and you have checked what became of it, {_REPEAT}",
    Outcome.UNKNOWN: "This may or may not have happened. Check with a read, or tell the user and "
    f"give the call_id. Only if it did not happen, {_REPEAT}",
}
# What Anthropic, OpenAI and Gemini take in a tool's result. Any other would fail the request.
_IMAGES = ("image/png", "image/jpeg", "image/webp")
_MCP_IMAGES = (*_IMAGES, "image/gif")
_LONGEST_IMAGE = 5 * 1024 * 1024


class Reader(NamedTuple):
    """How a model reads on: the tool to call, and the prefix of its arguments' names."""

    tool: str = READ_RESULT
    prefix: str = ""


USUAL_READER = Reader()


class Replies(list[Any]):
    """The messages that answer a model's calls. `results` has each result, files included."""

    def __init__(
        self,
        form: Format,
        answers: Sequence[tuple[ToolCall, str, Result]],
        reader: Reader = USUAL_READER,
    ) -> None:
        self.results = [result for _, _, result in answers]
        super().__init__(
            messages(form, [(call, report(name, each, reader)) for call, name, each in answers])
        )


def report(capability: str, result: Result, reader: Reader = USUAL_READER) -> Json:
    """A result for a model: the data with its source and time, or the failure and what to do."""
    told: Json = {"outcome": str(result.outcome)}
    if result.ok or result.data is not None:
        told["data"] = without_files(result.data, result.content) if result.content else result.data
    if result.ok:
        told["source"] = f"{capability} ({result.entrypoint})" if result.entrypoint else capability
    else:
        if result.error:
            error = msgspec.to_builtins(result.error)
            error["alternatives"] = [alias(name) for name in result.error.alternatives]
            told["error"] = {key: value for key, value in error.items() if value}
        told["next"] = _next_step(result)
    details = ("as_of", "note", "warnings", "used_fallback", "cached", "replayed", "etag")
    for name in (*details, "headers", "waiting_for", "call_id"):
        if value := getattr(result, name):
            told[name] = value
    if result.content and (shown := [part for part in result.content if not is_too_long(part)]):
        told["content"] = shown
    if result.more:
        told["more"] = msgspec.to_builtins(result.more)
        told["next"] = f"{told.get('next', '')} {how_to_read_on(result, reader)}".lstrip()
    return told


def how_to_read_on(result: Result, reader: Reader) -> str:
    more, prefix = result.more, reader.prefix
    assert more is not None
    said = []
    if files := files_in(result.content):
        said.append(
            f"To give a tool {'the' if len(files) == 1 else 'the first'} file, pass "
            f'{{"handle": "{_file_handle(more, 1, len(files))}"}} as the argument.'
        )
    if not files or any(each.startswith(LEFT_OUT) for each in result.warnings):
        call = (
            f'This is only a part. For more, call {reader.tool} with {prefix}handle "{more.handle}"'
        )
        if more.offset is not None:
            same = f" and the same {prefix}select" if more.select else ""
            said.append(
                f"{call}, {prefix}offset {more.offset}{same}. "
                f"A {prefix}select (JMESPath) can filter or count all of it instead."
            )
        else:
            said.append(
                f"{call} and a {prefix}select (JMESPath) for what you need. "
                f"Add an {prefix}offset to page through a list or a text that you select."
            )
    return " ".join(said)


def _file_handle(more: More, number: int, count: int) -> str:
    return more.handle if count == 1 else handles.of_part(more.handle, number)


def model_size(result: Result) -> int:
    """The most bytes of text that a model may read of it, in any format."""
    told = report("", result)
    facts, texts, _ = _split(told, images=())
    structured = {key: each for key, each in told.items() if key != "content"}
    if not result.ok:  # then a door may show the data even if the text repeats it
        facts |= structured
    said = (result.mcp or {}).get("error", {}).get("message", "")
    text = len(jsontext.encode(facts)) + sum(len(each.encode()) + 2 for each in [*texts, str(said)])
    return max(text, len(jsontext.encode(structured)))


def _next_step(result: Result) -> str:
    error = result.error
    if error and error.repeat_key:
        return _NEXT_WITH_REPEAT_KEY[result.outcome].format(error.repeat_key)
    if error and error.message.startswith(handles.UNKNOWN):
        return "Check the handle, or get a new one. Never repeat a write for that."
    if result.waiting_for == "approval":
        return _NEXT_FOR_APPROVAL.format(result.call_id)
    if result.waiting_for in ("children", "operator"):
        return _NEXT_FOR_A_RUN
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
    """A report as MCP's `CallToolResult`: its facts as JSON, then the provider's parts."""
    parts: list[Part] = []
    structured = facts = told
    if "content" in told:
        parts = [part for part in told["content"] if _is_viewable(part, _MCP_IMAGES)]
        files = _files(told, _MCP_IMAGES)
        facts = _facts(told) | files
        structured = {key: each for key, each in told.items() if key != "content"} | files
    return {
        "content": [{"type": "text", "text": _text(facts)}, *parts],
        "structuredContent": structured,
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
    if form is Format.MCP:
        return dict(_builtins(mcp_result(told)))
    facts, texts, images = _split(told, images=() if form is Format.OPENAI else _IMAGES)
    if form is Format.GEMINI:
        return {"functionResponse": _for_gemini(call, facts, texts, images)}
    text = "\n\n".join([_text(facts), *texts])
    if form is Format.OPENAI:
        return {"role": "tool", "tool_call_id": call.id, "content": text}
    if form is Format.OPENAI_RESPONSES:
        items = [{"type": "input_text", "text": text}] + [
            {"type": "input_image", "image_url": f"data:{kind};base64,{data}"}
            for kind, data in images
        ]
        output = items if images else text
        return {"type": "function_call_output", "call_id": call.id, "output": output}
    blocks: list[Json] = [{"type": "text", "text": text}]
    blocks += [
        {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
        for kind, data in images
    ]
    block = {"type": "tool_result", "tool_use_id": call.id, "content": blocks if images else text}
    return block | {"is_error": _is_error(told)}


def _for_gemini(call: ToolCall, facts: Json, texts: list[str], images: list[Image]) -> Json:
    said = _builtins(facts | ({"content": texts} if texts else {}))
    answer = {"name": call.name, "response": {"error" if _is_error(facts) else "output": said}}
    parts = [{"inlineData": {"mimeType": kind, "data": data}} for kind, data in images]
    return answer | ({"id": call.id} if call.id else {}) | ({"parts": parts} if parts else {})


def _split(told: Json, *, images: tuple[str, ...]) -> tuple[Json, list[str], list[Image]]:
    """The facts, the texts and the images. The facts list what the vendor cannot be shown."""
    facts, texts, shown = _facts(told) | _files(told, images), [], []
    for part in told.get("content", ()):
        kind, encoded = fields_of(part).get("mimeType", ""), base64_of(part)
        if (text := text_of(part)) is not None:
            texts.append(text)
        elif encoded is None:
            facts.setdefault("links", []).append(part)
        elif _is_viewable(part, images):
            shown.append((kind, encoded))
    return facts, texts, shown


def _is_viewable(part: Part, images: tuple[str, ...]) -> bool:
    if (encoded := base64_of(part)) is None:
        return True
    return fields_of(part).get("mimeType") in images and len(encoded) <= _LONGEST_IMAGE


def _files(told: Json, images: tuple[str, ...]) -> Json:
    """The files that the model is not shown. If there are several, each has a handle of its own."""
    listed: Json = {}
    files, more = files_in(told.get("content", [])), "more" in told and More(**told["more"])
    for number, part in enumerate(files, 1):
        handle = {"handle": _file_handle(more, number, len(files))} if more else {}
        if not _is_viewable(part, images):
            listed.setdefault("files_not_shown", []).append(summary(part) | handle)
        elif more and len(files) > 1:
            listed.setdefault("images", []).append(handle)
    return listed


def _facts(told: Json) -> Json:
    """The report without its content, and without data that the model would only read twice."""
    repeats = "content" in told and _only_repeats(told.get("data"), told["content"])
    return {k: v for k, v in told.items() if k != "content" and not (repeats and k == "data")}


def _only_repeats(data: Any, parts: list[Part]) -> bool:
    texts = [part["text"] for part in parts if part["type"] == "text" and "text" in part]
    if len(texts) == 1 and (is_read_from(data, texts[0]) or unwrapped(data) == texts[0]):
        return True
    if not isinstance(data, list) or len(data) != len(parts):
        return False
    is_texts = len(texts) == len(parts) and all(map(is_read_from, data, texts))
    return is_texts or data == [summary(part) for part in parts]


def _builtins(value: Any) -> Any:
    """For a vendor's SDK to encode. A number that a float would round goes as text."""
    return msgspec.to_builtins(jsontext.read_own(jsontext.encode(value)))


def _is_error(told: Json) -> bool:
    """A parked call is not an error, because a model that sees an error tries again."""
    return told["outcome"] in (Outcome.FAILED, Outcome.UNKNOWN)


def _text(told: Json) -> str:
    return jsontext.encode(told).decode()
