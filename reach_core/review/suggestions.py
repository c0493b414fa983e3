"""Suggested labels in a few lines, however many cards there are. Free of I/O."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_reach import jsontext
from reach_core.review.labels import suggest_labels

_MOST_NOTES, _MOST_NAMES = 6, 16
_FEWEST_FOR_A_PATTERN = 3
_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_][\w.*-]*").fullmatch


@dataclass(frozen=True)
class Suggestion:
    field: str
    values: tuple[str, ...]
    cards: tuple[str, ...]
    # They match `cards`, and no other card that was looked at.
    patterns: tuple[str, ...]

    def advice(self, source: str = "") -> str:
        """For a Source's cards, an entry of its `overrides`. For others, the line to add."""
        line = f"{self.field}: {_listed(self.values)}"
        if source:
            return f"add `{{cards: {_listed(self.patterns)}, {line}}}` to the overrides of {source}"
        return f"add `{line}` to {', '.join(self.patterns)}"


def suggestions_for(cards: Sequence[Mapping[str, Any]]) -> list[Suggestion]:
    """One for each line to add: those of `returns` first, then those for the most cards."""
    groups: defaultdict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    for card in cards:
        for field, values in suggest_labels(card).items():
            groups[field, tuple(values)].add(card["name"])
    everywhere = _prefix_counts({card["name"] for card in cards})
    found = [
        Suggestion(*line, tuple(sorted(names)), _patterns(names, everywhere))
        for line, names in groups.items()
    ]
    return sorted(found, key=lambda each: (each.field, -len(each.cards), each.values))


def suggestion_notes(cards: Sequence[Mapping[str, Any]], source: str = "") -> list[str]:
    suggestions = suggestions_for(cards)
    shown = [each for each in suggestions if len(each.patterns) <= _MOST_NAMES][:_MOST_NOTES]
    notes = [f"Suggested label: {each.advice(source)}." for each in shown]
    if others := {name for each in suggestions if each not in shown for name in each.cards}:
        more = " more" if shown else ""
        notes.append(f"`reach lint` suggests labels for {len(others)}{more} of these cards.")
    return notes


def _prefixes(name: str) -> list[str]:
    """Shortest first. Each ends with a word or the mark after it, and goes past the source."""
    ends = (end for each in re.finditer(r"[._]|$", name) for end in each.span())
    return [name[:end] for end in ends if "." in name[: end - 1]]


def _prefix_counts(names: Iterable[str]) -> Counter[str]:
    """How many of the names start with each text."""
    return Counter(name[:end] for name in names for end in range(1, len(name) + 1))


def _patterns(names: set[str], everywhere: Counter[str]) -> tuple[str, ...]:
    here = _prefix_counts(names)

    def pattern(name: str) -> str:
        whole = (e for e in _prefixes(name) if _FEWEST_FOR_A_PATTERN <= here[e] == everywhere[e])
        return next((f"{each}*" for each in whole), name)

    return tuple(sorted(set(map(pattern, names))))


def _listed(values: Iterable[str]) -> str:
    return f"[{', '.join(e if _PLAIN(e) else jsontext.encode(e).decode() for e in values)}]"
