"""Flags and suggested labels, for `reach lint`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from agent_reach.resources import Capability
from reach_core.review.flags import INVISIBLE, flags_of, own_tools
from reach_core.review.suggestions import suggestions_for


def flagged(cards: Sequence[Capability]) -> Iterator[tuple[int, str, str, str, str]]:
    """Each card's position, and the rule, place, message and cure."""
    names = defaultdict(list)
    for card in cards:
        names[_family(card)].append(card.name)
    own = {family: own_tools(each) for family, each in names.items()}
    for position, card in enumerate(cards):
        for flag in flags_of(card.document(), own[_family(card)]):
            cure = (
                "Remove them: a model reads what a reviewer cannot see."
                if flag.rule == INVISIBLE
                else "Say only what the card does. If a provider wrote this, do not trust it."
            )
            yield position, flag.rule, flag.path, f"{flag}.", cure


def suggested(
    cards: Sequence[Capability], sources: Collection[tuple[str, str]]
) -> Iterator[dict[str, Any]]:
    """`sources` has the environment and name of each Source, whose cards take overrides."""
    groups = defaultdict(list)
    for card in cards:
        owners = (
            name for env, name in sources if env == card.env and card.name.startswith(f"{name}.")
        )
        # `returns: []` is the default, and says that a person has decided.
        stated = card.model_dump(include={"returns", "sends_to"}, exclude_unset=True)
        groups[card.env, max(owners, key=len, default="")].append(card.document() | stated)
    for (env, source), documents in groups.items():
        for each in suggestions_for(documents):
            fields = {"env": env, "cards": each.cards, each.field: each.values}
            yield fields | {"advice": each.advice(source)}


def _family(card: Capability) -> tuple[str, str]:
    """Cards with one prefix, or with none, count as one provider's."""
    prefix, dot, _ = card.name.partition(".")
    return card.env, prefix if dot else ""
