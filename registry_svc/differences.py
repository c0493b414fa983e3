"""What changed between two documents, a line for each field."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import shorten
from reach_core.review.flags import escaped

_ABSENT = object()
# Of the start that two long values share, this much is shown.
_CONTEXT = 60


def differences(before: Any, after: Any, most_lines: int = 30, longest: int = 120) -> list[str]:
    lines = list(islice(_walk(before, after, "", longest), most_lines + 1))
    return lines if len(lines) <= most_lines else [*lines[:most_lines], "and more"]


def _walk(before: Any, after: Any, path: str, longest: int) -> Iterator[str]:
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else str(key)
            yield from _walk(before.get(key, _ABSENT), after.get(key, _ABSENT), inner, longest)
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        texts = [_show(before), _show(after)]
        same = sum(1 for _ in takewhile(bool, map(str.__eq__, *texts)))
        if same > _CONTEXT and max(map(len, texts)) > 2 * _CONTEXT:
            texts = ["…" + each[same - _CONTEXT :] for each in texts]
        yield f"{escaped(path)}: {shorten(texts[0], longest)} -> {shorten(texts[1], longest)}"


def _show(value: Any) -> str:
    return "(none)" if value is _ABSENT else escaped(jsontext.encode(value).decode())
