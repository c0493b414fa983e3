"""What the rules of every kind share. They read text that `folding` has made."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

Span = tuple[int, int]
Match = re.Match[bytes]

# Every Chinese character that a pattern names. Folding gives each a byte of its own.
_CHINESE = "电话手机座号码是为联系方式传真社会安全保障卡订单流水编密钥令牌"
CHINESE_BYTES = {ord(each): 0x81 + position for position, each in enumerate(_CHINESE)}
# What may stand between a label and its number. A comma or a brace would end the label's field.
GAP = r"[^0-9,;}\]]{0,24}"


class Finding(NamedTuple):
    start: int
    end: int
    kind: str


@dataclass(frozen=True)
class Rule:
    kind: str
    # Finds candidates. RE2 runs it, so it has no lookaround. It must have a bounded length.
    start: str
    # The findings in a match of `whole`, if there are any.
    check: Callable[[Match], Iterable[Span]]
    # Matched where `start` matched. It is not tried again inside its own match, so it may be of
    # any length if it cannot fail after a long stretch. Default: `start`.
    whole: str = ""


def as_folded(pattern: str) -> bytes:
    return pattern.translate(CHINESE_BYTES).encode("latin-1")


def compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(as_folded(pattern))


_CONTINUES_BEFORE = compiled(r"(?<=[0-9]\.)|(?<=[\w:,\[]-)").match
# A spreadsheet makes `.0` of a whole number.
_CONTINUES_AFTER = compiled(r"-[0-9]|\.(?!0\b)[0-9]").match
_NAMES_AN_ID = compiled(
    r"(?:(?:(?<![A-Za-z])(?i:ids?)|[a-z]I[dD]s?|(?i:order|invoice|tracking|trade|transaction|serial"
    r"|psp.?reference))(?i:[ _-]?(?:number|num|no|id))?|订单|单号|流水号|编号)"
    r"""(?:[\\"':=#.\[ 是为]| is){0,8}\Z"""
).search
_NEXT_IN_LIST = r"""[\\"']{0,2}(?:,| or| and) ?[\\"']{0,2}"""


def digits_of(text: bytes) -> str:
    return text.translate(None, b" -.()+").decode()


def stands_alone(text: bytes, start: int, end: int) -> bool:
    """Whether it is no fraction, negative number, or piece of a longer code."""
    return not (_CONTINUES_BEFORE(text, start) or _CONTINUES_AFTER(text, end))


def words_before(match: Match) -> bytes:
    """What leads up to it in its own field."""
    start = match.start()
    return match.string[max(start - 28, 0) : start].rpartition(b",")[2]


def is_called_an_id(before: bytes) -> bool:
    """One id in ten passes Luhn's check, and only its name tells it from a card number."""
    return _NAMES_AN_ID(before) is not None


def next_in_list(number: str) -> re.Pattern[bytes]:
    return compiled(f"{_NEXT_IN_LIST}({number})")


def listed(first: Match, following: re.Pattern[bytes]) -> Iterator[Match]:
    """A label also covers the numbers that are listed after its first. Each is group 1."""
    match: Match | None = first
    while match:
        if stands_alone(match.string, *match.span(1)):
            yield match
        match = following.match(match.string, match.end())
