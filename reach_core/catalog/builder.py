"""Records in, `Catalog` out. A change recompiles only what it touches and shares the rest."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec
import structlog

from agent_reach.errors import ReachError, shorten
from agent_reach.resources import (
    KINDS,
    Credential,
    Issuer,
    Policy,
    Principal,
    Quota,
    Webhook,
    Workspace,
    parse_resource,
)
from agent_reach.resources.workspace import SecretSources
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card, compile_card, load_card
from reach_core.catalog.health import Verdict
from reach_core.catalog.model import (
    Catalog,
    CompiledCredential,
    CompiledQuota,
    Entry,
    Listing,
    Target,
)
from reach_core.catalog.policies import Rule
from reach_core.catalog.records import (
    NONE,
    NULL,
    ApiKey,
    Key,
    Kind,
    Member,
    Provenance,
    Release,
    Stored,
    decode_stored,
)
from reach_core.catalog.sources import SourceState

log = structlog.get_logger()
T = TypeVar("T")

_UNREADABLE = (ReachError, ValueError, msgspec.MsgspecError)


@dataclass(slots=True)
class _Major:
    """The records behind one `Entry`."""

    card: Card | None = None
    dynamic: bool = False
    withheld: str = ""
    quarantined: str = ""
    source: Provenance | None = None
    born: int = 0
    instances: dict[str, Card] = field(default_factory=dict)


class CatalogBuilder:
    """A record that cannot be read in full is logged and skipped, and affects no other."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self._majors: dict[tuple[str, str, str], dict[int, _Major]] = defaultdict(dict)
        self._promoted: dict[tuple[str, str, str], int] = {}

    def apply(self, revision: int, records: Mapping[str, str]) -> Catalog:
        """`records` maps keys to their new JSON, which is empty for a record that is gone."""
        draft = _NextCatalog(self.catalog)
        touched = set()
        for text_key, text in records.items():
            key = Key.parse(text_key)
            match key.kind:
                case Kind.CAPABILITY | Kind.INSTANCE:
                    touched.add(self._note_card(key, text))
                case Kind.RELEASE:
                    place = key.workspace, key.env, key.name
                    _set(self._promoted, place, _read(key, text, _promoted))
                    touched.add(place)
                case Kind.WORKSPACE:
                    # An unreadable workspace allows nothing, since the defaults are wider.
                    locked_down = _locked_down(key.name) if text else None
                    draft.set(
                        "workspaces", key.name, _read(key, text, _as(Workspace)) or locked_down
                    )
                case Kind.ISSUER:
                    draft.set("issuers", (key.workspace, key.name), _read(key, text, _as(Issuer)))
                    draft.set("issuers_born", (key.workspace, key.name), _read(key, text, _born))
                case Kind.WEBHOOK:
                    draft.set("webhooks", (key.workspace, key.name), _read(key, text, _as(Webhook)))
                case Kind.SOURCE_STATE:
                    source = key._replace(kind=Kind.SOURCE)
                    draft.set("source_states", source, _read(key, text, _source_state))
                case Kind.SESSION_KEY:
                    draft.set("session_keys", key.name, _read(key, text, _text))
                case Kind.CREDENTIAL:
                    draft.set_scoped(key, "credentials", key.name, _read(key, text, _credential))
                case Kind.POLICY:
                    # An unreadable policy denies every call, since skipping it would allow them.
                    rule = _read(key, text, _rule) or (Rule.unreadable(key.name) if text else None)
                    draft.set_scoped(key, "policies", key.name, rule)
                case Kind.QUOTA:
                    draft.set_scoped(key, "quotas", key.name, _read(key, text, _quota))
                case Kind.PRINCIPAL:
                    draft.set("principals", (key.workspace, key.name), _read(key, text, _caller))
                case Kind.API_KEY:
                    draft.set("api_keys", key.name, _read(key, text, _api_key))
                case Kind.VERDICT:
                    draft.set("verdicts", text_key, _read(key, text, _verdict))
                case Kind.MEMBER:
                    draft.set("members", key.name, _read(key, text, _member))
                case kind if kind in KINDS:
                    resource = _read(key, text, _as(KINDS[kind]))
                    draft.set_scoped(key, "resources", f"{kind}/{key.name}", resource)
        for place in touched:
            workspace, env, name = place
            key = Key(workspace, env, Kind.CAPABILITY, name)
            draft.set_scoped(key, "listings", name, self._listing(key, self._majors[place]))
            if not self._majors[place]:
                del self._majors[place]
        self.catalog = draft.finish(revision)
        return self.catalog

    def _note_card(self, key: Key, text: str) -> tuple[str, str, str]:
        reference, _, instance = key.name.partition("/")
        name, _, number = reference.partition("@")
        place = key.workspace, key.env, name
        major = self._majors[place].setdefault(int(number), _Major())
        card, stored, fault = None, Stored(NULL), ""
        try:
            if text:
                stored = decode_stored(text)
                card = load_card(bytes(stored.spec))
        except _UNREADABLE as error:
            fault = shorten(str(error))
            log.warning("quarantined", key=str(key), fault=fault)
        if instance:
            _set(major.instances, instance, card)
        else:
            major.card, major.quarantined = card, fault
            major.dynamic, major.withheld = stored.dynamic, stored.withheld
            major.source, major.born = stored.source, stored.born
        if not (major.card or major.quarantined or major.instances):
            del self._majors[place][int(number)]
        return place

    def _listing(self, key: Key, majors: Mapping[int, _Major]) -> Listing | None:
        entries = {
            number: _entry(key, number, major)
            for number, major in sorted(majors.items())
            if major.card or major.quarantined
        }
        promoted = entries.get(self._promoted.get((key.workspace, key.env, key.name), -1))
        return Listing(entries, promoted or entries[min(entries)]) if entries else None


def _locked_down(name: str) -> Workspace:
    """It also keeps its audit log, since it may have asked for longer than the default."""
    fields = {"name": name, "egress": [], "secrets": SecretSources(), "audit_retention": "3650d"}
    return Workspace.model_validate(fields)


def _entry(key: Key, number: int, major: _Major) -> Entry:
    if major.card is None:
        return Entry(key.name, number, None, quarantined=major.quarantined, born=major.born)
    served = _instances(major, major.card) if major.dynamic else {"": major.card}
    if not major.card.spec.enabled:
        served = {}
    targets = []
    for instance, card in served.items():
        for endpoint in card.endpoints:
            target_id = f"{endpoint.id}@{instance}" if instance else endpoint.id
            verdict = Key(key.workspace, key.env, Kind.VERDICT, f"{card.reference}/{target_id}")
            targets.append(Target(str(verdict), target_id, key.workspace, card, endpoint, instance))
    targets.sort(key=lambda target: target.endpoint.position)
    distinct = {card.contract: card for card in served.values()} if len(served) > 1 else served
    cards = sorted(distinct.values(), key=lambda card: card.version, reverse=True) or [major.card]
    return Entry(
        key.name,
        number,
        cards[0],
        tuple(targets),
        major.dynamic,
        cards=tuple(cards),
        source=major.source,
        born=major.born,
    )


def _instances(major: _Major, persistent: Card) -> dict[str, Card]:
    """The instances that serve. After a rollback, those of the abandoned version serve only if
    there are no others, and then with the restored card.
    """
    instances = dict(sorted(major.instances.items()))
    served = {
        name: card for name, card in instances.items() if not card.is_withheld(major.withheld)
    }
    for name, card in instances.items() if not served else ():
        with suppress(ReachError):  # its addresses need arguments that the restored card lacks
            addresses = {"entrypoints": card.spec.entrypoints}
            served[name] = compile_card(persistent.spec.model_copy(update=addresses))
    return served


class _NextCatalog:
    """The next catalog. Each table is copied when it is first written, and shared otherwise."""

    def __init__(self, base: Catalog) -> None:
        self._base = base
        self._tables: dict[str, dict[Any, Any]] = {}
        self._scoped: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)

    def set(self, table: str, key: Any, value: Any) -> None:
        if table not in self._tables:
            self._tables[table] = dict(getattr(self._base, table))
        _set(self._tables[table], key, value)

    def set_scoped(self, key: Key, table: str, name: str, value: Any) -> None:
        tables = self._scoped[key.workspace, key.env]
        if table not in tables:
            tables[table] = dict(getattr(self._base.scope(key.workspace, key.env), table))
        _set(tables[table], name, value)

    def finish(self, revision: int) -> Catalog:
        for (workspace, env), tables in self._scoped.items():
            scope = replace(self._base.scope(workspace, env), **tables)  # type: ignore[arg-type]
            if env == NONE:
                self.set("shared", workspace, None if scope.is_empty() else scope)
                continue
            environments = dict(self._tables.get("scopes", self._base.scopes).get(workspace, {}))
            _set(environments, env, None if scope.is_empty() else scope)
            self.set("scopes", workspace, environments or None)
        return replace(self._base, revision=revision, **self._tables)


def _set(table: dict[Any, Any], key: Any, value: Any) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def _read(key: Key, text: str, parse: Callable[[Key, Stored], T]) -> T | None:
    try:
        return parse(key, decode_stored(text)) if text else None
    except _UNREADABLE as error:
        log.warning("quarantined", key=str(key), fault=shorten(str(error)))
        return None


def _resource(stored: Stored, kind: type[T]) -> T:
    resource = parse_resource(stored.fields())
    if not isinstance(resource, kind):
        raise ValueError(f"it is not a {kind.__name__}")
    return resource


def _credential(_: Key, stored: Stored) -> CompiledCredential:
    return CompiledCredential.of(_resource(stored, Credential), stored.born)


def _rule(_: Key, stored: Stored) -> Rule:
    return Rule(_resource(stored, Policy))


def _quota(_: Key, stored: Stored) -> CompiledQuota:
    return CompiledQuota.of(_resource(stored, Quota))


def _promoted(_: Key, stored: Stored) -> int:
    return msgspec.json.decode(stored.spec, type=Release).major


def _as(kind: type[T]) -> Callable[[Key, Stored], T]:
    return lambda _, stored: _resource(stored, kind)


def _text(_: Key, stored: Stored) -> str:
    return msgspec.json.decode(stored.spec, type=str)


def _born(_: Key, stored: Stored) -> int:
    return stored.born


def _caller(key: Key, stored: Stored) -> Caller:
    return Caller.of(key.workspace, _resource(stored, Principal), stored.born)


def _api_key(key: Key, stored: Stored) -> tuple[str, ApiKey]:
    return key.workspace, msgspec.json.decode(stored.spec, type=ApiKey)


def _source_state(_: Key, stored: Stored) -> SourceState:
    return msgspec.json.decode(stored.spec, type=SourceState)


def _verdict(_: Key, stored: Stored) -> Verdict:
    return msgspec.json.decode(stored.spec, type=Verdict)


def _member(_: Key, stored: Stored) -> Member:
    return msgspec.json.decode(stored.spec, type=Member)
