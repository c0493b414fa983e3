"""Characters that a model reads and a person does not see."""

import re
from collections.abc import Iterable

from reach_core.detection.rules import Span

RANGES = (
    (0x00AD, 0x00AD),  # soft hyphen
    (0x034F, 0x034F),  # grapheme joiner
    (0x061C, 0x061C),  # Arabic letter mark
    (0x115F, 0x1160),  # Hangul fillers
    (0x17B4, 0x17B5),  # Khmer inherent vowels
    (0x180B, 0x180F),  # Mongolian selectors
    (0x200B, 0x200F),  # zero-width characters and direction marks
    (0x202A, 0x202E),  # bidi embeddings and overrides
    (0x2060, 0x206F),  # word joiner, invisible operators and bidi isolates
    (0x3164, 0x3164),  # Hangul filler
    (0xFE00, 0xFE0F),  # variation selectors
    (0xFEFF, 0xFEFF),  # zero-width no-break space
    (0xFFA0, 0xFFA0),  # Hangul filler
    (0xFFF9, 0xFFFB),  # annotation marks
    (0x1D173, 0x1D17A),  # musical formatting
    (0xE0000, 0xE007F),  # tags
    (0xE0100, 0xE01EF),  # more variation selectors
)
TAG_OFFSET = 0xE0000

_RUN = re.compile("[" + "".join(f"{chr(first)}-{chr(last)}" for first, last in RANGES) + "]+")
_EMOJI = r"[\xa9\xae\u203c\u2049\u2100-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
_IDEOGRAPH = r"[\u2200-\u22ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
# Arabic script, and those of India and South-East Asia.
_JOINING = r"[\u0600-\u0dff\u1000-\u109f\u1780-\u18af\ufb50-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT = r"[\u0590-\u08ff]"
_UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
# Only these flags are drawn. Any other tags after the black flag would stay hidden.
_FLAGS = "|".join(
    "".join(chr(TAG_OFFSET + ord(letter)) for letter in f"{region}\x7f")
    for region in ("gbeng", "gbsct", "gbwls")
)
_ORDINARY = re.compile(
    rf"(?<={_EMOJI})(?:\ufe0f?\u200d(?={_EMOJI})|[\ufe0e\ufe0f])"
    rf"|(?<={_JOINING})[\u200c\u200d]"
    r"|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    rf"|(?<=\U0001f3f4)(?:{_FLAGS})"
    rf"|(?<={_IDEOGRAPH})[\ufe00-\ufe02\U000e0100-\U000e011f]"
    rf"|(?<={_RIGHT_TO_LEFT})[\u200e\u200f\u061c]|[\u200e\u200f\u061c](?={_RIGHT_TO_LEFT})"
    rf"|(?<={_UNSPACED})\u200b(?={_UNSPACED})"
    r"|(?<=[\u1820-\u18af])[\u180b-\u180f]"
    r"|(?<=[^\W\d])\xad(?=[^\W\d])"
).match


def hidden_among(text: str, runs: Iterable[Span]) -> list[Span]:
    """The runs of invisible characters, less what an emoji or a script needs of each."""
    hidden = []
    for start, end in runs:
        if ordinary := _ORDINARY(text, start):
            start = ordinary.end()
        if start < end:
            hidden.append((start, end))
    return hidden


def hidden_in(text: str) -> list[Span]:
    if text.isascii():
        return []
    return hidden_among(text, (each.span() for each in _RUN.finditer(text)))
