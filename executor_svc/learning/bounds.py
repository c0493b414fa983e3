"""How many lessons are kept. One principal's never displace another's."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")

PER_CARD_AND_CALLER = 10
PER_CALLER = 2000
PER_PRINCIPAL = 5000
KEPT_FOR = 90 * 86400.0
FINDS_KEPT_FOR = 30 * 86400.0


def surplus(lessons: Iterable[tuple[K, str, str]]) -> list[K]:
    """The keys to drop, of a principal's (key, end user, card), given newest first."""
    of_card: Counter[tuple[str, str]] = Counter()
    of_caller: Counter[str] = Counter()
    dropped: list[K] = []
    kept: list[tuple[int, K]] = []
    for key, end_user, card in lessons:
        of_card[end_user, card] += 1
        if of_card[end_user, card] > PER_CARD_AND_CALLER or of_caller[end_user] == PER_CALLER:
            dropped.append(key)
        else:
            of_caller[end_user] += 1
            kept.append((of_caller[end_user], key))
    # The end users who have the most lose theirs first.
    kept.sort(key=lambda each: each[0])
    return dropped + [key for _, key in kept[PER_PRINCIPAL:]]
