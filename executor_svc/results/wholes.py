"""The whole of a result, as a handle stands for it. Free of I/O."""

import mimetypes
import re
from typing import Any

from msgspec.structs import replace

from agent_reach import handles, jsontext
from agent_reach.content import (
    Part,
    base64_of,
    body_of,
    fields_of,
    files_in,
    is_read_from,
    is_whole,
    restored,
    text_of,
    unwrapped,
    whole_data,
    without_binary,
)
from agent_reach.errors import ReachError, Reason
from agent_reach.results import File, Outcome, Result
from executor_svc.answers.limits import is_about_size

_BYTES = "application/octet-stream"
_is_media_type = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII).fullmatch
_is_filename = re.compile(r"\w[\w .()+-]{0,120}\.\w{1,10}").fullmatch
_read = jsontext.decoder(Result)


def uncut(result: Result) -> Result:
    """As it was before its card's size limit."""
    if not result.content:
        return result
    return replace(
        result,
        data=whole_data(result.data, result.content),
        content=restored(result.content),
        warnings=[each for each in result.warnings if not is_about_size(each)],
    )


def is_file_data(data: Any) -> bool:
    """Whether it only stands for a file in `content`."""
    return isinstance(data, dict) and data.keys() in (
        {"media_type", "base64"},
        {"media_type", "bytes"},
    )


def value_of(whole: Result) -> tuple[Any, str]:
    """What is paged, and the text of `content` that says something else, if any."""
    data = whole.data
    if data is None or is_file_data(data):
        if text := _text_in(whole.content):
            return text, ""
    elif not repeats_data(whole):
        return data, _text_in(whole.content)
    return without_binary(data, whole.content), ""


def repeats_data(whole: Result) -> bool:
    """Whether its texts are its data in another form. Only an MCP tool gives the two apart."""
    if not (whole.mcp and whole.mcp.get("structured")):
        return True
    texts, data = [part.get("text") for part in whole.content if not base64_of(part)], whole.data
    inner = unwrapped(data)
    if len(texts) == 1 and (is_read_from(data, texts[0]) or is_read_from(inner, texts[0])):
        return True
    # MCP's SDKs give a list as a text for each item.
    is_itemised = isinstance(inner, list) and len(inner) == len(texts)
    return is_itemised and all(map(is_read_from, inner, texts))


def _text_in(content: list[Part]) -> str:
    return "\n\n".join(
        jsontext.encode(part).decode() if (text := text_of(part)) is None else text
        for part in content
        if base64_of(part) is None
    )


def pack(result: Result) -> bytes:
    """What the store keeps of a result, without a second copy of its data."""
    data, content = result.data, result.content
    if any(map(is_whole, content)):
        data = None
    elif is_file_data(data):
        data = without_binary(data, content)
    kept = Result(Outcome.OK, data, content=content, call_id=result.call_id, as_of=result.as_of)
    kept.entrypoint, kept.env, kept.version = result.entrypoint, result.env, result.version
    if result.mcp and result.mcp.get("structured"):
        kept.mcp = {"structured": True}
    return jsontext.encode(kept)


def unpack(packed: bytes, part: str) -> Result:
    """The result, or the part of it that a handle's suffix names. Raises NOT_FOUND."""
    kept: Result = _read(packed)
    if not part:
        return kept
    alone = replace(kept, mcp={})
    if part == handles.TEXT:
        return replace(alone, data=_text_in(restored(kept.content)), content=[])
    if int(part) > len(files := files_in(kept.content)):
        raise ReachError(Reason.NOT_FOUND, f"That result has {len(files)} files.")
    file = files[int(part) - 1]
    data = {"media_type": _media_type(file), "base64": base64_of(file)}
    return replace(alone, data=without_binary(data, [file]), content=[file])


def as_file(packed: bytes, handle: str, capability: str) -> File:
    """Its file, else its text as it came, else its data as JSON."""
    kept, name = unpack(packed, handles.split(handle)[1]), ""
    if len(files := files_in(kept.content)) > 1:
        first, last = handles.of_part(handle, 1), handles.of_part(handle, len(files))
        message = f"That result has {len(files)} files. Name one, from {first} to {last}."
        raise ReachError(Reason.INVALID_REQUEST, message)
    if files:
        body, media_type = body_of(files[0]) or b"", _media_type(files[0])
        name = str(fields_of(files[0]).get("uri", "")).rpartition("/")[2]
    else:
        body, media_type = _body(kept)
    if not _is_filename(name):
        stem = capability.partition("@")[0].rpartition(".")[2] or "result"
        name = stem + (mimetypes.guess_extension(media_type) or "")
    return File(body, media_type, name)


def _body(kept: Result) -> tuple[bytes, str]:
    whole = next(filter(is_whole, kept.content), None)
    others = [part for part in kept.content if part is not whole]
    is_text = others and all(text_of(part) is not None for part in others)
    if is_text and not (kept.mcp and (whole or kept.data is not None)):  # which is structured
        return kept.body(), _media_type(kept.data) if is_file_data(kept.data) else "text/plain"
    if whole and not (text_of(whole) or "").startswith('"'):  # else it may be one JSON string
        return body_of(whole) or b"", _media_type(whole)
    if isinstance(data := whole_data(kept.data, kept.content), str):
        return data.encode(), "text/plain"
    return jsontext.encode(data), "application/json"


def _media_type(part: Part) -> str:
    """A provider chose it, and it goes into headers."""
    given = part.get("media_type") or fields_of(part).get("mimeType")
    return given if isinstance(given, str) and _is_media_type(given) else _BYTES
