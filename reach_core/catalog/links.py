"""The other capabilities that a card names."""

from reach_core.catalog.card import Card


def links_of(card: Card) -> list[tuple[str, str]]:
    """Each field of the card that names one, with that name."""
    spec = card.spec
    links = [("requires", each.call) for each in spec.requires]
    links += [("verify", spec.verify.call)] if spec.verify else []
    links += [("alternatives", name) for name in spec.alternatives]
    links += [("successor", spec.successor)] if spec.successor else []
    return list(dict.fromkeys(links))
