"""The parts of a result's `content`. Each is a dict in the form that MCP gives it."""

import base64
from contextlib import suppress
from typing import Any

from agent_reach import jsontext
from agent_reach.v1 import call_pb2

Part = dict[str, Any]

# The `uri` of a file that a provider answered with.
ANSWER_URI = "reach:answer"
# Parts too long for a model: the full `data` when it was cut, and a long text other than `data`.
WHOLE_URI, LONG_TEXT_URI = "reach:whole", "reach:text"
_ORIGINAL = "agent-reach/original"
# Shorter text may equal a file, or another text, by chance.
_LONGEST_CODE = 128


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def binary_part(encoded: str, media_type: str) -> Part:
    if (kind := media_type.partition("/")[0]) in ("image", "audio"):
        return {"type": kind, "data": encoded, "mimeType": media_type}
    return _resource(ANSWER_URI, media_type, blob=encoded)


def whole_part(text: str, *, is_json: bool) -> Part:
    return _resource(WHOLE_URI, "application/json" if is_json else "text/plain", text=text)


def long_text_part(text: str) -> Part:
    return _resource(LONG_TEXT_URI, "text/plain", text=text)


def in_place_of(long: Part, content: list[Part], index: int) -> Part:
    """`long`, with a note of the part of `content` whose text it holds, for `restored`."""
    part = content[index]
    if len(content) == 1 and part.keys() == {"type", "text"}:
        return long
    return long | {"_meta": {_ORIGINAL: {"index": index, "part": _with_text(part, "")}}}


def restored(content: list[Part]) -> list[Part]:
    """The parts as they were before the default size limit moved their texts."""
    parts = [part for part in content if not is_too_long(part)]
    if len(parts) == len(content):
        return content
    for long in filter(is_too_long, content):
        match isinstance(meta := long.get("_meta"), dict) and meta.get(_ORIGINAL):
            case {"index": int(index), "part": dict(part)}:
                parts.insert(min(abs(index), len(parts)), _with_text(part, text_of(long) or ""))
    # A lone text has no note. It is the last part, after the whole of `data` if that differs.
    return parts or [text_part(text_of(content[-1]) or "")]


def _with_text(part: Part, text: str) -> Part:
    fields = fields_of(part) | {"text": text}
    return fields if fields_of(part) is part else part | {"resource": fields}


def _resource(uri: str, media_type: str, **body: str) -> Part:
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, **body}}


def fields_of(part: Part) -> Part:
    """Where its body, `uri` and `mimeType` are: a resource has them one level down."""
    inner = part.get("resource")
    return inner if isinstance(inner, dict) else part


def binary_field(part: Part) -> str:
    """The name of the field that holds Base64, in a part that is binary."""
    return "data" if fields_of(part) is part else "blob"


def text_of(part: Part) -> str | None:
    text = fields_of(part).get("text")
    return text if isinstance(text, str) else None


def base64_of(part: Part) -> str | None:
    encoded = fields_of(part).get(binary_field(part))
    return encoded if isinstance(encoded, str) else None


def files_in(content: list[Part]) -> list[Part]:
    return [part for part in content if base64_of(part) is not None]


def is_whole(part: Part) -> bool:
    return fields_of(part).get("uri") == WHOLE_URI


def is_too_long(part: Part) -> bool:
    return fields_of(part).get("uri") in (WHOLE_URI, LONG_TEXT_URI)


def whole_data(data: Any, content: list[Part]) -> Any:
    """The full `data`, restored from `content` if the default size limit cut it."""
    for part in filter(is_whole, content):
        is_json = fields_of(part).get("mimeType") == "application/json"
        with suppress(ValueError):
            text = (text_of(part) or "").removeprefix("\ufeff")
            return jsontext.read_own_data(text) if is_json else text
    match data, content:
        case {"media_type": media_type, "bytes": int()}, [*_, last] if body := body_of(last):
            return {"media_type": media_type, "base64": base64.b64encode(body).decode()}
    return data


def body_of(part: Part) -> bytes | None:
    if (encoded := base64_of(part)) is not None:
        return base64.b64decode(encoded)
    return None if (text := text_of(part)) is None else text.encode()


def summary(part: Part) -> Part:
    """A binary part with its size in place of its bytes. Any other stays as it is."""
    if (encoded := base64_of(part)) is None:
        return part
    said = {key: each for key, each in fields_of(part).items() if key in ("uri", "mimeType")}
    return {"type": part["type"], **said, "bytes": _decoded_size(encoded)}


def without_binary(data: Any, content: list[Part]) -> Any:
    """`data`, less the Base64 that only repeats `content`."""
    match data:
        case {"media_type": media_type, "base64": str(encoded)} if content:
            return {"media_type": media_type, "bytes": _decoded_size(encoded)}
        case {"files": [_, *_] as files} if all(map(base64_of, content)) and content:  # of an agent
            encoded_files = {base64_of(part) for part in content}
            return data | {"files": [_without(each, "raw", encoded_files) for each in files]}
        case list() if data == content:
            return [summary(part) for part in content]
    return data


def without_files(data: Any, content: list[Part]) -> Any:
    """`without_binary` for a model, and wherever else a tool's structured data repeats a file."""
    data = without_binary(data, content)
    encoded = (base64_of(part) or "" for part in content)
    if not (files := {each for each in encoded if len(each) > _LONGEST_CODE}):
        return data

    def copy(value: Any) -> Any:
        if isinstance(value, str) and value in files:
            return f"(a file of {_decoded_size(value):,} bytes)"
        if isinstance(value, dict):
            return {key: copy(each) for key, each in value.items()}
        return [*map(copy, value)] if isinstance(value, list) else value

    return copy(data)


def _without(file: Any, field: str, known: set[str | None]) -> Any:
    if not (isinstance(file, dict) and isinstance(file.get(field), str) and file[field] in known):
        return file
    rest = {key: each for key, each in file.items() if key != field}
    return rest | {"bytes": _decoded_size(file[field])}


def is_read_from(data: Any, text: Any) -> bool:
    """Whether `data` equals `text`, either as it is or parsed as JSON."""
    with suppress(ValueError, AttributeError):
        text = text.removeprefix("\ufeff")
        return bool(data == text or data == jsontext.decode_data(text))
    return False


def unwrapped(data: Any) -> Any:
    """What an MCP tool has put in an object only because its structured content must be one."""
    if isinstance(data, dict) and len(data) == 1:
        ((key, value),) = data.items()
        if key == "result" or (isinstance(value, str) and len(value) > _LONGEST_CODE):
            return value
    return data


def _decoded_size(encoded: str) -> int:
    return len(encoded) * 3 // 4 - encoded[-2:].count("=")


def fill(part: Part, message: call_pb2.Content) -> None:
    rest: Part = {key: dict(each) if key == "resource" else each for key, each in part.items()}
    message.type, fields = rest.pop("type"), fields_of(rest)
    if text_of(rest) is not None:
        message.text = fields.pop("text")
    elif (encoded := base64_of(rest)) is not None:
        with suppress(ValueError):  # then it goes as it came, among the other fields
            message.data = base64.b64decode(encoded, validate=True)
            del fields[binary_field(rest)]
    for name, field in (("uri", "uri"), ("mimeType", "mime_type")):
        if fields.get(name) and isinstance(fields[name], str):
            setattr(message, field, fields.pop(name))
    if rest and rest != {"resource": {}}:
        message.extra = jsontext.encode(rest).decode()


def from_proto(message: call_pb2.Content) -> Part:
    part: Part = {"type": message.type, **jsontext.read_own(message.extra or "{}")}
    if message.type == "resource":
        part.setdefault("resource", {})
    fields = fields_of(part)
    if message.uri:
        fields["uri"] = message.uri
    if message.mime_type:
        fields["mimeType"] = message.mime_type
    if message.HasField("text"):
        fields["text"] = message.text
    elif message.HasField("data"):
        fields[binary_field(part)] = base64.b64encode(message.data).decode()
    return part


def parts_in(blocks: Any) -> list[Part]:
    """Those of an MCP server's blocks that have the form of a part."""
    return [
        block
        for block in (blocks if isinstance(blocks, list) else ())
        if isinstance(block, dict)
        and isinstance(block.get("type"), str)
        and isinstance(block.get("resource"), dict if block["type"] == "resource" else type(None))
    ]
