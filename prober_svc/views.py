"""Health as one caller may see it."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from agent_reach.v1.health_pb2 import CapabilityHealth, EntrypointHealth
from agent_reach.v1.prober_pb2 import WatchHealthResponse
from prober_svc.changes import ListingKey, changes
from reach_core.access.scopes import reachable_scopes
from reach_core.catalog.caller import Caller
from reach_core.catalog.entry_health import health_in, verdict_on
from reach_core.catalog.model import Catalog, Entry, Listing, Scope
from reach_core.catalog.records import reference
from reach_core.serving.paging import MAX_PAGE_BYTES, MAX_PAGE_SIZE

_WORKFLOWS: WeakKeyDictionary[Scope, set[ListingKey]] = WeakKeyDictionary()


def named_entries(listing: Listing, caller: Caller) -> dict[str, Entry]:
    """Each major version that the caller sees, under the name that calls it."""
    serving = listing.serving(caller)
    return {
        entry.name if entry is serving else reference(entry.name, entry.major): entry
        for entry in listing.majors.values()
        if entry.is_seen_by(caller)
    }


def visible_listings(catalog: Catalog, caller: Caller, env: str) -> Iterator[ListingKey]:
    for scope in reachable_scopes(catalog, caller, env):
        for name in scope.listings:
            yield ListingKey(scope.workspace, scope.env, name)


def render(catalog: Catalog, caller: Caller, env: str, name: str, entry: Entry) -> CapabilityHealth:
    health = health_in(catalog.scope(caller.workspace, env), entry, catalog.verdicts)
    card = entry.card if caller.oversees else entry.card_for(caller) or entry.card
    message = CapabilityHealth(
        name=name,
        env=env,
        version=card.spec.version if card else "",
        state=health.state.to_proto(),
        score=health.score,
        reason=health.reason,
        entrypoints=[
            EntrypointHealth(
                id=target.id,
                origin=", ".join(target.endpoint.origins) if caller.oversees else "",
                verdict=verdict_on(target, catalog.verdicts).to_proto(),
            )
            for target in entry.targets
        ],
    )
    if health.since:
        message.since.FromMilliseconds(round(health.since * 1000))
    return message


def _workflows(scope: Scope) -> set[ListingKey]:
    if scope not in _WORKFLOWS:
        names = (each.name for each in scope.entries() if each.card and each.card.flow)
        _WORKFLOWS[scope] = {ListingKey(scope.workspace, scope.env, name) for name in names}
    return _WORKFLOWS[scope]


class Watcher:
    """Turns each new catalog into the updates for one `WatchHealth` stream.

    It keeps only the last catalog that it sent, so a slow reader skips states and nothing queues.
    """

    def __init__(self, caller: Caller, env: str, name: str) -> None:
        self._caller = caller
        self._env = env
        self._name = name
        self._previous: Catalog | None = None

    def advance(self, catalog: Catalog) -> Iterator[WatchHealthResponse]:
        """The first call yields at least one message, even if nothing is selected."""
        previous, self._previous = self._previous, catalog
        if previous is None:
            listing_keys = frozenset(visible_listings(catalog, self._caller, self._env))
        else:
            changed = changes(previous, catalog)
            listing_keys = changed.listings | set(map(ListingKey.of_verdict, changed.verdicts))
            for workspace, env in {each[:2] for each in listing_keys}:
                # A workflow's health follows that of its steps.
                listing_keys |= _workflows(catalog.scope(workspace, env))
        message, count, size = WatchHealthResponse(), 0, 0
        for health, removed in self._differences(previous or Catalog(), catalog, listing_keys):
            if count == MAX_PAGE_SIZE or size > MAX_PAGE_BYTES:
                yield message
                message, count, size = WatchHealthResponse(), 0, 0
            (message.removed if removed else message.capabilities).append(health)
            count, size = count + 1, size + health.ByteSize()
        if count or previous is None:
            yield message

    def _differences(
        self, old: Catalog, new: Catalog, listing_keys: Iterable[ListingKey]
    ) -> Iterator[tuple[CapabilityHealth, bool]]:
        for listing_key in sorted(filter(self._selects, listing_keys)):
            before, after = self._render(old, listing_key), self._render(new, listing_key)
            for name, health in after.items():
                if before.pop(name, None) != health:
                    yield health, False
            for gone in before.values():
                yield CapabilityHealth(name=gone.name, env=gone.env, version=gone.version), True

    def _selects(self, listing_key: ListingKey) -> bool:
        return (
            listing_key.workspace == self._caller.workspace
            and self._env in ("", listing_key.env)
            and self._name.partition("@")[0] in ("", listing_key.name)
            and self._caller.reaches(listing_key.env)
        )

    def _render(self, catalog: Catalog, listing_key: ListingKey) -> dict[str, CapabilityHealth]:
        entries: dict[str, Entry] = {}
        if self._name:
            entry = catalog.scope(listing_key.workspace, listing_key.env).find(
                self._name, self._caller
            )
            if entry and entry.is_seen_by(self._caller):
                entries = {self._name: entry}
        elif listing := listing_key.listing(catalog):
            entries = named_entries(listing, self._caller)
        return {
            name: render(catalog, self._caller, listing_key.env, name, entry)
            for name, entry in entries.items()
        }
