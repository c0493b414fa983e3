"""Finds personal data, keys and invisible characters in a JSON value. Free of I/O.

A value is never walked to search it. It is encoded once, so that a field's name stands before its
value like any other word. `folding` makes one byte of each character, `scanner` finds candidates
of every kind in one pass of RE2, and only those are checked in Python. `splicing` then edits the
JSON text.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from agent_reach import jsontext
from reach_core.detection.splicing import replaced

KINDS = ("card_number", "cn_id", "us_ssn", "iban", "phone", "email", "secret", "invisible")


class Detector:
    def __init__(self, kinds: Iterable[str]) -> None:
        """Raises ValueError for a kind that is not in `KINDS`."""
        chosen = frozenset(kinds)
        if unknown := chosen.difference(KINDS):
            raise ValueError(f"cannot detect {min(unknown)!r}; choose from {', '.join(KINDS)}")
        # A process with no such policy is spared numpy, RE2 and the tables of numbers.
        from reach_core.detection.scanner import scanner_for

        self._scanner = scanner_for(chosen)

    def count(self, value: Any) -> dict[str, int]:
        """How many of each kind are in its strings, keys and numbers. Absent kinds are left out."""
        return dict(Counter(each.kind for each in self._scanner.find(jsontext.encode(value))))

    def redact(self, value: Any) -> tuple[Any, dict[str, int]]:
        """A copy with `[KIND]` for each finding, and the counts. With none, `value` itself.

        Invisible characters are removed. A number that is a finding becomes a string.
        """
        encoded = jsontext.encode(value)
        if not (findings := self._scanner.find(encoded)):
            return value, {}
        counts = dict(Counter(each.kind for each in findings))
        return replaced(value, encoded.decode(), findings), counts
