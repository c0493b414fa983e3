"""Replaces findings in a value's JSON text, and reads the value back."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agent_reach import jsontext
from reach_core.detection.rules import Finding

_NUMBER_CHARACTERS = frozenset("0123456789+-.eE")
_STRING = re.compile(r'"[^"]*"(:?)')


def replaced(value: Any, text: str, findings: Sequence[Finding]) -> Any:
    # The same length, but every quote in it opens or closes a string.
    plain = text.replace("\\\\", "  ").replace('\\"', "  ")
    keys = _Keys(text, plain)
    pieces, position = [], 0
    for start, end, token in _edited_tokens(text, plain, findings):
        is_key = plain.startswith(":", end)
        pieces += [text[position:start], keys.renamed(text[start:end], token) if is_key else token]
        position = end
    return _with_numbers_of(value, jsontext.read_own_data("".join(pieces) + text[position:]))


def _edited_tokens(
    text: str, plain: str, findings: Sequence[Finding]
) -> Iterator[tuple[int, int, str]]:
    """Each string or number that holds findings: where it is, and its new text."""
    end = index = 0
    while index < len(findings):
        first = findings[index]
        if is_string := plain.count('"', end, first.start) % 2:
            start, end = plain.rindex('"', 0, first.start), plain.index('"', first.start) + 1
        else:
            start, end = _number_around(text, first.start)
        pieces, position = [], start
        while index < len(findings) and (each := findings[index]).start < end:
            if each.start >= position:
                mark = "" if each.kind == "invisible" else f"[{each.kind}]"
                pieces += [text[position : each.start], mark]
            position = max(position, each.end)
            index += 1
        yield start, end, "".join(pieces) + text[position:end] if is_string else f'"[{first.kind}]"'


def _number_around(text: str, position: int) -> tuple[int, int]:
    start = end = position
    while start and text[start - 1] in _NUMBER_CHARACTERS:
        start -= 1
    while end < len(text) and text[end] in _NUMBER_CHARACTERS:
        end += 1
    return start, end


class _Keys:
    """Keeps different keys different: `[email]`, `[email] 2` and so on."""

    def __init__(self, text: str, plain: str) -> None:
        # Read when the first key is renamed, as few answers have a finding in a key.
        self._unread = (
            text[each.start() : each.start(1)] for each in _STRING.finditer(plain) if each[1]
        )
        self._taken: set[str] = set()
        self._given: dict[str, str] = {}
        self._uses: Counter[str] = Counter()

    def renamed(self, old: str, new: str) -> str:
        self._taken.update(self._unread)
        while old not in self._given:
            self._uses[new] += 1
            name = new if self._uses[new] == 1 else f'{new[:-1]} {self._uses[new]}"'
            if name not in self._taken:
                self._taken.add(name)
                self._given[old] = name
        return self._given[old]


def _with_numbers_of(old: Any, new: Any) -> Any:
    """Reading would make a float of a Decimal that one can spell."""
    if isinstance(old, dict):
        return dict(zip(new, map(_with_numbers_of, old.values(), new.values()), strict=True))
    if isinstance(old, list):
        return list(map(_with_numbers_of, old, new))
    return old if isinstance(new, float) else new
