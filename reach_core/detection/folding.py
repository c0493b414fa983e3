"""JSON text as one byte for each character that a reader would see.

Full-width forms, and every sort of space and dash, become ASCII. Escapes are read, also those of
JSON text inside a string. Invisible characters are dropped, so that they split nothing.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from reach_core.detection.invisible import RANGES
from reach_core.detection.rules import CHINESE_BYTES, Span

_OTHER, _DROPPED = 0x80, 0xFF
_BACKSLASH = ord("\\")


def _byte_table() -> NDArray[np.uint8]:
    table = np.full(0x110000, _OTHER, np.uint8)
    table[:0x80] = np.arange(0x80)
    table[0xFF01:0xFF5F] = np.arange(0x21, 0x7F)
    # Accented letters are part of a word. Chinese ones are not, as no space follows them.
    table[0xC0:0xD7] = table[0xD8:0xF7] = table[0xF8:0x250] = ord("x")
    table[[0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000]] = ord(" ")
    table[[*range(0x2010, 0x2014), 0x2212]] = ord("-")
    table[0x3001] = ord(",")
    table[list(CHINESE_BYTES)] = list(CHINESE_BYTES.values())
    for first, last in RANGES:
        table[first : last + 1] = _DROPPED
    return table


_BYTES = _byte_table()
_IS_SHORT_ESCAPE = np.isin(np.arange(256), list(b"nrtbf"))
_HEX = np.full(256, -1 << 16, np.int32)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Folded:
    def __init__(self, encoded: bytes) -> None:
        self.text = encoded
        # Where the original has runs of invisible characters. Positions count characters.
        self.invisible_runs: list[Span] = []
        self._encoded = encoded
        self._kept: NDArray[np.bool_] | None = None
        is_ascii, has_escapes = encoded.isascii(), b"\\" in encoded
        if is_ascii and not has_escapes:
            return
        if is_ascii:
            folded = np.frombuffer(encoded, np.uint8).copy()
        else:
            folded = _BYTES.take(np.array(self.original).reshape(1).view(np.uint32))
            self.invisible_runs = _runs(np.flatnonzero(folded == _DROPPED))
        if has_escapes:
            _read_escapes(folded)
        self.text = folded.tobytes()
        if _DROPPED in self.text:
            self._kept = folded != _DROPPED
            self.text = self.text.replace(bytes([_DROPPED]), b"")

    @cached_property
    def original(self) -> str:
        return self._encoded.decode()

    def in_original(self, positions: list[int]) -> list[int]:
        if self._kept is None or not positions:
            return positions
        found: list[int] = np.flatnonzero(np.append(self._kept, True))[positions].tolist()
        return found


def _runs(positions: NDArray[np.intp]) -> list[Span]:
    if not positions.size:
        return []
    breaks = np.diff(positions) > 1
    starts, ends = positions[np.append(True, breaks)], positions[np.append(breaks, True)] + 1
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _read_escapes(folded: NDArray[np.uint8]) -> None:
    """The encoder escapes only control characters, so the others have a doubled backslash."""
    at = np.flatnonzero(folded[:-1] == _BACKSLASH)
    letters = folded[at + 1]
    folded[at[_IS_SHORT_ESCAPE[letters]] + 1] = ord("\n")
    at = at[(letters == ord("u")) & (at + 5 < folded.size)]
    if not at.size:
        return
    points = sum((_HEX.take(folded.take(at + 2 + n)) << (12 - 4 * n) for n in range(4)), at * 0)
    at, points = at[points >= 0], points[points >= 0]
    is_doubled = (folded.take(at - 1) == _BACKSLASH) & (points >= 0x20)
    for offset in range(6):
        folded[at + offset] = _DROPPED
    # The character takes the place of the first backslash, so no finding starts between the two.
    folded[at - is_doubled] = _BYTES.take(np.where(is_doubled, points, ord("\n")))
