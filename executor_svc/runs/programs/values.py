"""A program's values as JSON. Free of I/O."""

from datetime import date, time
from decimal import Decimal
from math import isfinite
from typing import Any

from pydantic_monty import MontyClassProxy

from agent_reach import jsontext, numbers

# The class, in the sandbox, of what a program gets in place of an answer that was lost.
LOST_CLASS = "LostAnswer"
_MAX_VALUES = 1_000_000
_MAX_INTEGER_BITS = 14_000  # Python prints no longer one


class NeedsLostAnswer(Exception):
    pass


def as_json(value: Any, limit: int, *, lost_is_null: bool = False) -> bytes:
    """Raises ValueError, which completes a sentence about the value, or `NeedsLostAnswer`.

    `[x, x]` costs the sandbox nothing and doubles the text, so it is measured before it is encoded.
    """
    too_large = ValueError(f"is over {limit >> 20} MiB of JSON, or {_MAX_VALUES:,} values")
    room, values = limit, _MAX_VALUES

    def plain(value: Any, depth: int) -> Any:
        nonlocal room, values
        kind = type(value)
        room -= len(value) if kind is str or kind is bytes else 1
        values -= 1
        if room < 0 or values < 0:
            raise too_large
        if value is None or kind is str or kind is bool or kind is bytes:
            return value
        if kind is int and value.bit_length() <= _MAX_INTEGER_BITS:
            room -= value.bit_length() // 4
            return value
        if (kind is float and isfinite(value)) or isinstance(value, date | time):
            return value
        if kind is Decimal and value.is_finite():
            room -= len(spelled := numbers.spell(value))
            try:  # the ledger must be able to read it back
                numbers.by_value(spelled)
            except ValueError:
                raise ValueError("holds a number that is out of range") from None
            return value
        if depth == jsontext.MAX_DEPTH:
            raise ValueError(f"is nested deeper than {jsontext.MAX_DEPTH} levels")
        if isinstance(value, dict):
            fields = {name(key): plain(each, depth + 1) for key, each in value.items()}
            if len(fields) < len(value):
                raise ValueError("has two keys that are the same as text")
            return fields
        if isinstance(value, list | tuple):
            return [plain(each, depth + 1) for each in value]
        if isinstance(value, set | frozenset):  # sorted, since their order differs by process
            return sorted((plain(each, depth + 1) for each in value), key=jsontext.canonical)
        if kind is MontyClassProxy and value.name == LOST_CLASS:
            if lost_is_null:
                return None
            raise NeedsLostAnswer
        raise ValueError(f"holds {_named(value)}, which JSON cannot")

    def name(key: Any) -> str:
        if isinstance(key, tuple | frozenset):
            raise ValueError("has a tuple as a key, which JSON cannot")
        key = plain(key, 0)
        return key.isoformat() if isinstance(key, date | time) else jsontext.as_text(key)

    if len(text := jsontext.encode(plain(value, 0))) > limit:
        raise too_large
    return text


def _named(value: Any) -> str:
    if isinstance(value, float | Decimal):
        return str(value)[:20]
    if isinstance(value, int):
        return "an integer of over 4,000 digits"
    return f"a {value.name if isinstance(value, MontyClassProxy) else type(value).__name__}"
