"""Finds cards that say nearly the same, so that the router cannot choose between them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from agent_reach.resources import Capability
from reach_core.catalog.model import Scope
from router_svc.embedding import Embedder, VectorStore
from router_svc.ranking import CardDocument
from router_svc.ranking.actions import ACTION_OF
from router_svc.ranking.document import split_name
from router_svc.ranking.encoder import CardEncoder, Floats, unit
from router_svc.ranking.terms import terms

_ALIKE, _ALIKE_IN_WORDS = 0.75, 0.85
_WORD_SHARE = 0.3
_WORD_BUCKETS = 512
_BLOCK = 512
# More than a card can declare as alternatives.
_NEIGHBOURS = 24


@dataclass(frozen=True, slots=True)
class _Purpose:
    """What a card's name says that it does, and to what."""

    actions: set[int]
    subjects: set[str]  # the other words of its name that its description repeats
    words: set[str]

    @classmethod
    def of(cls, card: Capability) -> "_Purpose":
        named = {stem for stem, word in terms(card.name) if word not in ACTION_OF}
        described = {stem for stem, _ in terms(card.description)}
        actions = {ACTION_OF[w] for w in split_name(card.name).split() if w in ACTION_OF}
        return cls(actions, named & described, named | described)

    def differs(self, other: "_Purpose") -> bool:
        """Get and delete differ, and so do email and SMS, however alike the rest is."""
        if self.actions and other.actions and self.actions != other.actions:
            return True
        return bool(self.subjects - other.words and other.subjects - self.words)


def near_duplicates(
    cards: Sequence[Capability], embedders: Sequence[Embedder], store: VectorStore, first: int = 0
) -> Iterator[tuple[int, int]]:
    """Positions of a card and the earlier one most like it; the cards are of one environment.

    Those before `first` are not compared with one another.
    """
    if len(cards) < 2:
        return
    vectors = _word_vectors(cards)
    if embedders:
        meanings = _meaning_vectors(cards, embedders[0], store)
        vectors = np.hstack([vectors * _WORD_SHARE**0.5, meanings * (1 - _WORD_SHARE) ** 0.5])
    alike = _ALIKE if embedders else _ALIKE_IN_WORDS
    purposes = [_Purpose.of(card) for card in cards]
    for start in range(first, len(cards), _BLOCK):
        block = vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T
        for later, row in enumerate(block, start):
            near = np.flatnonzero(row[:later] >= alike)
            for earlier in near[np.argsort(-row[near], kind="stable")[:_NEIGHBOURS]].tolist():
                if _compete(cards[later], cards[earlier]) and not purposes[later].differs(
                    purposes[earlier]
                ):
                    yield later, earlier
                    break


def twins_in(
    scope: Scope, new: Sequence[Capability], embedders: Sequence[Embedder], store: VectorStore
) -> dict[str, str]:
    """For each of `new` that reads almost like another card, that card's name. Blocking."""
    names = {each.name for each in new}
    live = (listing.default.card for listing in scope.listings.values())
    old = [e.spec for e in live if e and e.is_tool and e.spec.enabled and e.name not in names]
    cards = [*old, *new]
    pairs = near_duplicates(cards, embedders, store, len(old))
    return {cards[later].name: cards[earlier].name for later, earlier in pairs}


def cure_for(twin: str) -> str:
    return (
        f"If either will do, add `alternatives: [{twin}]`. "
        "Otherwise say in each description what sets it apart."
    )


def _compete(one: Capability, other: Capability) -> bool:
    return one.effect is other.effect and not any(
        second.name in (first.name, first.successor, *first.alternatives)
        for first, second in ((one, other), (other, one))
    )


def _word_vectors(cards: Sequence[Capability]) -> Floats:
    """Hashed, so that one product of matrices compares every pair."""
    vectors = np.zeros((len(cards), _WORD_BUCKETS), np.float32)
    for vector, card in zip(vectors, cards, strict=True):
        for stem in {stem for stem, _ in terms(card.description)}:
            code = zlib.crc32(stem.encode())
            vector[code % _WORD_BUCKETS] += 1 if code >> 31 else -1
    return unit(vectors)


def _meaning_vectors(cards: Sequence[Capability], embedder: Embedder, store: VectorStore) -> Floats:
    documents = [CardDocument(card.name, card.description, card.display_name) for card in cards]
    encodings = CardEncoder(embedder, store, english_only=False).cards(documents)
    return unit(np.array([encoded.centroid for encoded in encodings], np.float32))
