"""Ranks the cards of one catalogue against an intent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from router_svc.ranking.document import Document
from router_svc.ranking.keywords import KeywordIndex
from router_svc.ranking.reader import Floats
from router_svc.ranking.space import CloseLook, Meaning, Space
from router_svc.ranking.verdict import Evidence, Verdict, confidence, verdict

_MAX_INTENT_CHARACTERS = 2048
_CONTENDERS = 8
_KEYWORD_WEIGHT = 0.03
_NEAREST_WEIGHT = 0.3
_VOTE_WEIGHT = 1.0
_NOT_FOR_WEIGHT = 2.0
_NOT_FOR_ONSET = 0.9


@dataclass(frozen=True, slots=True)
class Hit:
    """`score` is the sum of the four parts, and compares only within one ranking."""

    name: str
    score: float
    semantic: float  # likeness in meaning to the card as a whole
    keyword: float  # shared words
    examples: float  # likeness to its single texts, examples above all; leading cards only
    not_for: float  # zero or negative; leading cards only
    terms: tuple[str, ...]  # the intent's words that the card has


@dataclass(frozen=True, slots=True)
class Ranking:
    verdict: Verdict
    confidence: float  # 0 to 1, that the best card fits
    hits: tuple[Hit, ...]  # best first; with NOTHING they are merely the nearest


class Index:
    """Immutable, and safe to search from several threads. An `Indexer` builds it."""

    def __init__(
        self,
        documents: Sequence[Document],
        keywords: KeywordIndex,
        spaces: Sequence[Space],
        *,
        semantic: bool,
    ) -> None:
        self.names = tuple(document.name for document in documents)
        self.semantic = semantic
        self._documents = tuple(documents)
        self._keywords = keywords
        self._spaces = tuple(spaces)

    def search(
        self,
        intent: str,
        *,
        limit: int,
        allowed: NDArray[np.bool_] | None = None,
        threshold: float | None = None,
    ) -> Ranking:
        """The best `limit` cards among those that `allowed` (one flag per name) lets through.

        The verdict is NOTHING when the confidence is under `threshold`; `limit` has no say in it.
        """
        if allowed is not None and len(allowed) != len(self.names):
            raise ValueError(f"`allowed` has {len(allowed)} flags for {len(self.names)} cards")
        intent = intent.strip()[:_MAX_INTENT_CHARACTERS]
        cards = np.arange(len(self.names)) if allowed is None else np.flatnonzero(allowed)
        words = self._keywords.match(intent)
        if not self.semantic:
            cards = cards[words.scores[cards] > 0]
        if not intent or not len(cards):
            return Ranking(Verdict.NOTHING, 0.0, ())

        keyword = _KEYWORD_WEIGHT * words.scores
        meaning = Meaning(self._spaces, intent, len(self.names))
        scores = meaning.similarities + keyword
        contenders = _best(scores, cards, _CONTENDERS)
        looks = dict(zip(contenders, meaning.look_closely(contenders), strict=True))
        # The vote is only as good as the examples behind it.
        taught = sum(bool(self._documents[card].examples) for card in contenders) / len(contenders)
        hits = []
        for card in _best(scores, cards, max(limit, _CONTENDERS)):
            look = looks.setdefault(card, CloseLook())
            parts = (
                float(meaning.similarities[card]),
                float(keyword[card]),
                _NEAREST_WEIGHT * look.nearest + _VOTE_WEIGHT * taught * look.vote,
                _NOT_FOR_WEIGHT * min(_NOT_FOR_ONSET * look.nearest - look.not_for, 0),
            )
            hits.append((card, Hit(self.names[card], sum(parts), *parts, words.words_in(card))))
        hits.sort(key=lambda pair: -pair[1].score)

        card, best = hits[0]
        rivals = [hit.score for _, hit in hits[1:6]]
        evidence = Evidence(
            nearest=looks[card].nearest + best.not_for,
            coverage=words.weight_in(card) / max(sum(words.weights), 1e-6),
            cards=len(cards),
        )
        sureness = confidence(evidence, self.semantic)
        gap = best.score - rivals[0] if rivals else 1
        return Ranking(
            verdict(sureness, threshold, gap), sureness, tuple(hit for _, hit in hits[:limit])
        )


def _best(scores: Floats, cards: NDArray[np.intp], count: int) -> list[int]:
    """The highest scoring of `cards`, best first; ties keep the catalogue's order."""
    if len(cards) > count:
        among = scores[cards]
        cards = cards[among >= np.partition(among, -count)[-count]]
    best: list[int] = cards[np.argsort(-scores[cards], kind="stable")[:count]].tolist()
    return best
