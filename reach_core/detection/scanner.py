"""One pass over JSON text for every chosen kind, in time that is linear in its length."""

from collections.abc import Iterator
from functools import cache

import re2

from reach_core.detection import emails, identifiers, phones, secrets
from reach_core.detection.folding import Folded
from reach_core.detection.invisible import hidden_among
from reach_core.detection.rules import Finding, as_folded, compiled

# Of two that find the same text, the earlier names it.
_RULES = (*identifiers.RULES, *phones.RULES, *emails.RULES, *secrets.RULES)


class Scanner:
    def __init__(self, kinds: frozenset[str]) -> None:
        rules = [each for each in _RULES if each.kind in kinds]
        self._rules = [(compiled(each.whole or each.start).match, each) for each in rules]
        self._finds_invisible = "invisible" in kinds
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.never_capture = True
        options.log_errors = False
        # The most that its automaton may take. It is built as text needs it.
        options.max_mem = 32 << 20
        starts = "|".join(f"(?:{each.start})" for each in rules)
        self._search = re2.compile(as_folded(starts), options).search

    def find(self, encoded: bytes) -> list[Finding]:
        """In order, at positions that count characters. Only invisible ones lie inside others."""
        folded = Folded(encoded)
        findings = _merged(self._in_folded(folded.text)) if self._rules else []
        ends = folded.in_original([at for each in findings for at in (each.start, each.end)])
        findings = list(map(Finding, ends[::2], ends[1::2], [each.kind for each in findings]))
        if self._finds_invisible and folded.invisible_runs:
            hidden = hidden_among(folded.original, folded.invisible_runs)
            findings += [Finding(start, end, "invisible") for start, end in hidden]
            findings.sort()
        return findings

    def _in_folded(self, text: bytes) -> Iterator[Finding]:
        # How far each rule has read. Reading a stretch again could take quadratic time.
        read_to: dict[int, int] = {}
        position = 0
        while candidate := self._search(text, position):
            at = candidate.start()
            position = at + 1
            for number, (match_at, rule) in enumerate(self._rules):
                if read_to.get(number, 0) <= at and (match := match_at(text, at)):
                    read_to[number] = match.end()
                    for start, end in rule.check(match):
                        yield Finding(start, end, rule.kind)
                        read_to[number] = end
                        if start <= at:
                            position = max(position, end)


def _merged(findings: Iterator[Finding]) -> list[Finding]:
    """Findings that overlap become one, of the kind that starts first and is longest."""
    merged: list[Finding] = []
    for each in sorted(findings, key=lambda each: (each.start, -each.end)):
        if not merged or merged[-1].end <= each.start:
            merged.append(each)
        elif merged[-1].end < each.end:
            merged[-1] = merged[-1]._replace(end=each.end)
    return merged


scanner_for = cache(Scanner)
