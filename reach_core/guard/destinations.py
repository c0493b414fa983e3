"""Where a call sends things, and whether a text names such a place as a whole."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from agent_reach.jsontext import as_text

# Between two letters or digits, these join them into one address, path or number.
_JOINS = r"[.+\-@/%=&?#~\\]"
_WORD = r"[^\W\u2e80-\u9fff\uf900-\ufaff]"  # Chinese has no spaces, so its characters end a word
_is_chinese = re.compile(r"[\u2e80-\u9fff\uf900-\ufaff]").match
_continues_left = re.compile(rf"(?:{_WORD}(?:{_JOINS}|')*|\d,|://)\Z").search
_continues_right = re.compile(rf"(?:{_JOINS}*{_WORD}|[:,]\d)").match
_is_grouped_number = re.compile(r"\+?(?=(?:[A-Za-z -]*\d){8})[A-Za-z0-9 -]{8,50}").fullmatch
_between_separators = re.compile(r'(?:"[^"\n]*"(?= *<)|[^,;，；、\n])+').findall
# Only a mailbox has a name, and one that no provider could take for a link, a channel or a number.
_with_a_name = re.compile(r"(?!(?:[^<\d]*\d){4})[^@<>/\\?#:]*<([^<>\s/@]+@[^<>\s/]+)>").fullmatch
_LOOKED_AROUND = 8
_SHORTEST_PART = 6
# Past this, a value is no address, and is never taken as named.
_LONGEST, _LONGEST_LIST = 2048, 32_768


class Destination(NamedTuple):
    argument: str
    value: str


def destinations_in(arguments: dict[str, Any], paths: Iterable[str]) -> list[Destination]:
    """A path passes through lists, and covers every value of an object that it ends at."""
    found = (
        Destination(path, as_text(value).strip())
        for path in paths
        for value in _at(arguments, path.split("."))
    )
    return [each for each in dict.fromkeys(found) if each.value]


def _at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    if isinstance(value, list):
        for each in value:
            yield from _at(each, path)
    elif isinstance(value, dict):
        for each in [value.get(path[0])] if path else value.values():
            yield from _at(each, path[1:])
        if not path:  # as in {"amounts": {"DE89...": 5}}
            yield from filter(_may_be_an_address, value)
    elif not (value is None or isinstance(value, bool)):
        yield value  # also short of the path's end, where text may stand for the object


def texts_in(value: Any) -> str:
    """The texts and numbers of a JSON value, apart from one another, to be searched at once."""
    return "\0".join(map(as_text, _at(value, ())))


def short_texts_in(value: Any) -> str:
    """Only those that could be a destination."""
    return "\n".join(text for each in _at(value, ()) if len(text := as_text(each)) <= _LONGEST)


def _may_be_an_address(key: str) -> bool:
    return "@" in key or sum(map(str.isdigit, key)) > 3


def recipients(value: str) -> list[str]:
    """The addresses in one value such as `Ann <ann@example.com>, bo@example.com`."""
    if len(value) > _LONGEST_LIST:
        return [value]
    parts = [each.strip() for each in _between_separators(value)]
    found = [named[1] if (named := _with_a_name(each)) else each for each in parts if each]
    # An address or a path that holds a comma is one place, and not two.
    is_list = len(found) == 1 or all(" " not in each and "/" not in each for each in found)
    return found if found and is_list else [value]


class Mention:
    """Finds one value in texts. `bob@example.com` is not in `bob@example.com.test`."""

    def __init__(self, value: str) -> None:
        self._value = value
        start = value[:_LONGEST]
        self._is_grouped = bool(_is_grouped_number(start))
        longest = max(re.findall(r"[A-Za-z0-9]+|[^\x00-\x7f]+", start) or [""], key=len)
        self._piece = b"" if self._is_grouped else longest.encode().lower()

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        value = self._value
        pattern = re.escape(value[:_LONGEST])
        if self._is_grouped:  # an account or a phone number is the same however it is spaced
            pattern = "[ -]?".join(re.escape(each) for each in value if each not in " -")
        # A path's letter case matters. Beyond ASCII, two cases can be two host names.
        flags = re.ASCII if "/" in value else re.ASCII | re.IGNORECASE
        return re.compile(pattern, flags)

    def may_be_in(self, json: bytes) -> bool:
        """In JSON text in lower case, without decoding it."""
        return self._piece in json

    def is_part_of(self, value: Any) -> bool:
        """Even within a longer word, unless it is so short that it would be there by chance."""
        if len(self._value) < _SHORTEST_PART:
            return self.is_in(value)
        return bool(self._pattern.search(as_text(value).replace('\\"', '"').replace("\\\\", "\\")))

    def is_in(self, value: Any, *, is_prose: bool = False) -> bool:
        """In any text or number of a JSON value. In Chinese prose, a name has no edges to check."""
        if len(self._value) > _LONGEST:
            return False
        text = texts_in(value)
        found = self._pattern.finditer(text)
        return any(self._is_whole(text, *each.span(), is_prose) for each in found)

    def _is_whole(self, text: str, start: int, end: int, is_prose: bool) -> bool:
        before, after = (
            text[max(start - _LOOKED_AROUND, 0) : start],
            text[end : end + _LOOKED_AROUND],
        )
        if _is_chinese(text[start]):
            starts = (is_prose and end - start > 1) or not before[-1:].isalnum()
        else:
            starts = not _continues_left(before)
        if _is_chinese(text[end - 1]):
            ends = (is_prose and end - start > 1) or not after[:1].isalnum()
        else:
            ends = not _continues_right(after)
        if self._is_grouped and " " in text[start:end]:  # and so not some groups of a longer one
            return (
                starts and ends and not re.search(r"\d \Z", before) and not re.match(r" \d", after)
            )
        return starts and ends


class DestinationList:
    """A policy's `destinations`. `*` stays within one part of an address, but `/*` takes a path."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._fits = re.compile("|".join(map(_as_regex, patterns)), re.ASCII).fullmatch

    def __contains__(self, value: str) -> bool:
        return len(value) <= _LONGEST and self._fits(value) is not None


def _as_regex(pattern: str) -> str:
    start, path = (
        (pattern[:-1], r"(?![^?#]*(?:\.|%2[eE]){2})\S*")
        if pattern.endswith("/*")
        else (pattern, "")
    )
    pieces = r"""[^\s@,;<>/\\?#:"%!]*""".join(map(re.escape, start.split("*")))
    return f"{pieces}{path}" if "/" in pattern else f"(?i:{pieces})"
