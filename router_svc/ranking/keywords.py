"""BM25 over all of a card's text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from router_svc.ranking.terms import terms

_SATURATION = 1.2
_LENGTH_PENALTY = 0.9


@dataclass(frozen=True, slots=True)
class Bag:
    """The terms of one text. They are held as hashes, so no vocabulary outlives its cards."""

    hashes: NDArray[np.int64]
    counts: NDArray[np.float32]
    length: int

    @classmethod
    def of(cls, text: str) -> "Bag":
        counts = Counter(hash(term) for term, _ in terms(text))
        return cls(
            np.fromiter(counts, np.int64), np.fromiter(counts.values(), np.float32), counts.total()
        )


@dataclass(frozen=True, slots=True)
class KeywordMatch:
    """One intent against every card."""

    scores: NDArray[np.float32]
    words: list[str]
    weights: list[float]
    holders: list[NDArray[np.intp]]

    def words_in(self, card: int) -> tuple[str, ...]:
        return tuple(self.words[term] for term in self._terms_in(card))

    def weight_in(self, card: int) -> float:
        return sum(self.weights[term] for term in self._terms_in(card))

    def _terms_in(self, card: int) -> list[int]:
        return [
            term
            for term, cards in enumerate(self.holders)
            if (place := cards.searchsorted(card)) < len(cards) and cards[place] == card
        ]


class KeywordIndex:
    def __init__(self, bags: Sequence[Bag]) -> None:
        self._size = len(bags)
        hashes = np.concatenate([np.empty(0, np.int64), *(bag.hashes for bag in bags)])
        counts = np.concatenate([np.empty(0, np.float32), *(bag.counts for bag in bags)])
        cards = np.repeat(np.arange(len(bags)), [len(bag.hashes) for bag in bags])
        lengths = np.array([bag.length for bag in bags], np.float32)
        relative = lengths * len(bags) / max(lengths.sum(), 1)
        damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative)
        order = hashes.argsort(kind="stable")
        self._hashes = hashes[order]
        self._cards = cards[order]
        self._strengths = (counts / (counts + damping[cards]))[order]

    def match(self, intent: str) -> KeywordMatch:
        words = dict(terms(intent))
        hashes = np.array([hash(term) for term in words], np.int64)
        starts = self._hashes.searchsorted(hashes)
        ends = self._hashes.searchsorted(hashes, "right")
        weights = np.log((self._size + 1) / (ends - starts + 0.5)).tolist()
        scores = np.zeros(self._size, np.float32)
        holders = []
        for start, end, weight in zip(starts.tolist(), ends.tolist(), weights, strict=True):
            holders.append(self._cards[start:end])
            scores[holders[-1]] += weight * self._strengths[start:end]
        return KeywordMatch(scores, list(words.values()), weights, holders)
