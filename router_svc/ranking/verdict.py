"""Whether the best card fits at all, and whether it stands clear of the next."""

import math
from dataclasses import dataclass
from enum import Enum

DEFAULT_THRESHOLD = 0.5
_CLOSE = 0.01


class Verdict(Enum):
    MATCH = "match"
    SHORTLIST = "shortlist"
    NOTHING = "nothing"


@dataclass(frozen=True, slots=True)
class Evidence:
    nearest: float
    coverage: float
    cards: int


def confidence(e: Evidence, semantic: bool) -> float:
    logit = (
        14 * e.nearest + 4 * e.coverage - 3 - 0.4 * math.log(e.cards)
        if semantic
        else 10 * e.coverage - 2
    )
    return 1 / (1 + math.exp(-max(logit, -30)))


def verdict(confidence: float, threshold: float | None, gap: float) -> Verdict:
    if confidence < (DEFAULT_THRESHOLD if threshold is None else threshold):
        return Verdict.NOTHING
    return Verdict.SHORTLIST if gap < _CLOSE else Verdict.MATCH
