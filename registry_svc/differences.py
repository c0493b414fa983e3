"""What changed between two documents, a line for each field."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import shorten

_MAX_LINES = 30
_ABSENT = object()


def differences(before: Any, after: Any) -> list[str]:
    lines = list(islice(_walk(before, after, ""), _MAX_LINES + 1))
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], "and more"]


def _walk(before: Any, after: Any, path: str) -> Iterator[str]:
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else str(key)
            yield from _walk(before.get(key, _ABSENT), after.get(key, _ABSENT), inner)
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield f"{path}: {_show(before)} -> {_show(after)}"


def _show(value: Any) -> str:
    return "(none)" if value is _ABSENT else shorten(jsontext.encode(value).decode(), 120)
