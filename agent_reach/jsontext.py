"""JSON with limits. msgspec keeps big integers exact, which orjson and `Struct` do not."""

import gc
import json
from typing import Any

import msgspec

MAX_DEPTH = 64
_NESTING = frozenset({dict, list})

encode = msgspec.json.Encoder().encode
canonical = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode


def decode(text: str | bytes) -> Any:
    """Parse JSON from outside, or raise ValueError with the cause."""
    try:
        value = _decode(text)
        # Counting brackets is far cheaper than walking, and clears nearly every document.
        brackets = (
            text.count("{") + text.count("[")
            if isinstance(text, str)
            else text.count(b"{") + text.count(b"[")
        )
        if brackets <= MAX_DEPTH or not too_deep(value):
            return value
    except RecursionError:
        pass
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    raise ValueError(f"JSON is nested deeper than {MAX_DEPTH} levels")


def encode_given(value: Any) -> str:
    """A program's value as JSON text, or ValueError if JSON cannot hold it."""
    try:
        text = encode(value)
        if b"null" in text:  # which is also what msgspec makes of NaN and infinity
            json.dumps(msgspec.to_builtins(value), allow_nan=False)
        return text.decode()
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def too_deep(value: Any, limit: int = MAX_DEPTH) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        if not level:
            break
        # `get_referents` lists what they all hold, faster than a loop over each.
        level = [each for each in gc.get_referents(*level) if type(each) in _NESTING]
    return bool(level)
