"""What a new version of a card may change, and what an operator's word outlasts. Free of I/O."""

from collections.abc import Mapping
from typing import Any

from agent_reach.errors import Violation
from reach_core.catalog.card import OPERATOR_FIELDS, Card, contract_of
from reach_core.catalog.model import Catalog
from reach_core.catalog.records import Key, Kind, Release, Stored, spec_of
from registry_svc.compatibility import breaking_changes
from registry_svc.view import View


def breakage(before: Stored | None, card: Card) -> list[Violation]:
    """What would break the callers of this major version."""
    if before is None:
        return []
    old, new = before.fields(), card.spec.document()
    # Going back to an earlier version is allowed if going forward from it was.
    if card.version < tuple(map(int, old.get("version", "1.0.0").split("."))):
        old, new = new, old
    needed = f"this breaks callers, so it needs version {card.spec.major + 1}.0.0"
    return [
        Violation(each.path, f"{each.message}; {needed}") for each in breaking_changes(old, new)
    ]


def release_key(key: Key) -> Key:
    return key._replace(kind=Kind.RELEASE, name=key.name.partition("@")[0])


def keeping_default(view: View, catalog: Catalog, key: Key) -> dict[Key, Stored]:
    """Before another major version arrives, pin the one that serves now."""
    release = release_key(key)
    listing = catalog.scope(key.workspace, key.env).listings.get(release.name)
    if listing is None or str(key) in view.current or str(release) in view.current:
        return {}
    return {release: Stored(spec_of(Release(listing.default.major)))}


def registered(before: Stored | None, card: Card) -> Stored | None:
    """The lasting record of a card that a provider registers; None if it stays as it is."""
    if before is None:
        return Stored(spec_of(card.spec.document()), dynamic=True)
    fields = before.fields()
    if card.contract in (contract_of(fields), before.withheld):
        return None
    document = card.spec.document() | _operator_part(fields)
    return Stored(spec_of(document), dynamic=True, withheld=before.withheld)


def switched(before: Stored, card: Card) -> Stored | None:
    """A provider's card as an operator enables, disables or retires it; None if it is more."""
    if not before.dynamic or card.contract != contract_of(before.fields()):
        return None
    if _operator_part(before.fields()) == _operator_part(card.spec.document()):
        return None
    return Stored(spec_of(card.spec.document()), dynamic=True, withheld=before.withheld)


def rolled_back(current: Stored | None, wanted: Stored) -> Stored:
    if current is None or not current.dynamic:
        return Stored(wanted.spec, dynamic=wanted.dynamic and current is None)
    leaving = contract_of(current.fields())
    withheld = current.withheld if leaving == contract_of(wanted.fields()) else leaving
    return Stored(wanted.spec, dynamic=True, withheld=withheld)


def _operator_part(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in OPERATOR_FIELDS if name in fields}
