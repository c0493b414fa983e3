"""The `Catalog`: one revision of the registry, compiled. Nothing here changes once it is built."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agent_reach.resources import Credential, Issuer, Quota, Resource, Webhook, Workspace
from agent_reach.resources.workspace import DEFAULT_COST_UNIT
from agent_reach.v1 import health_pb2
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card, Endpoint
from reach_core.catalog.health import Verdict
from reach_core.catalog.policies import Rule
from reach_core.catalog.records import NONE, SESSION_KEY, ApiKey, Key, Member, Provenance
from reach_core.catalog.sources import SourceState
from reach_core.patterns import Patterns

R = TypeVar("R", bound=Resource)

_CACHE_SIZE = 20_000


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """A place to send a call: an entrypoint of a card, or of one instance of its provider."""

    key: str  # the key of its verdict's record
    id: str
    workspace: str
    card: Card  # the version that this target serves
    endpoint: Endpoint
    instance: str = ""

    def to_proto(self) -> health_pb2.TargetRef:
        return health_pb2.TargetRef(
            workspace=self.workspace,
            env=self.card.spec.env,
            capability=self.card.reference,
            entrypoint=self.id,
            fingerprint=self.endpoint.fingerprint,
        )


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """One major version of a capability."""

    name: str
    major: int
    # What agents are shown: the newest version that is served. None if it is quarantined.
    card: Card | None
    # In the order to try: every instance's first entrypoint, then every second one.
    targets: tuple[Target, ...] = ()
    dynamic: bool = False
    quarantined: str = ""
    # Every version that is served, newest first. There are several only during a rollout.
    cards: tuple[Card, ...] = ()
    source: Provenance | None = None
    # The change that created it, so that a later card of the same name inherits no lesson.
    born: int = 0
    # The labels of all its versions, since any of them may take a call.
    returns: tuple[str, ...] = field(init=False)
    sends_to: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        for name in ("returns", "sends_to"):
            labels = (str(each) for card in self.cards for each in getattr(card.spec, name))
            object.__setattr__(self, name, tuple(dict.fromkeys(labels)))

    @property
    def enabled(self) -> bool:
        return self.card is None or self.card.spec.enabled

    def card_for(self, caller: Caller) -> Card | None:
        """The newest version that the caller may call."""
        for card in self.cards:
            if caller.may_call(card):
                return card
        return None

    def is_seen_by(self, caller: Caller) -> bool:
        return caller.oversees or any(caller.may_call(c) or caller.provides(c) for c in self.cards)


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    """A capability's major versions, and the one that serves callers who pin none."""

    majors: Mapping[int, Entry]
    default: Entry

    def serving(self, caller: Caller) -> Entry:
        """The default version, or an older one for callers that its `visible_to` leaves out."""
        card = self.default.card
        if card is None or card.audience is None or self.default.card_for(caller):
            return self.default
        older = (
            entry for entry in reversed([*self.majors.values()]) if entry.major < self.default.major
        )
        return next((entry for entry in older if entry.card_for(caller)), self.default)


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class CompiledCredential:
    """A credential, with the cards that may use it."""

    spec: Credential
    cards: Patterns
    # Each person connects an account of their own.
    personal: bool = False
    # The change that created it, so that a later one of the same name inherits no connection.
    born: int = 0

    @classmethod
    def of(cls, credential: Credential, born: int = 0) -> "CompiledCredential":
        return cls(credential, Patterns(credential.cards), credential.is_personal, born)

    @property
    def acts_as_person(self) -> bool:
        """With the account that they connected, or by token exchange."""
        return self.personal or bool(self.spec.oauth2 and self.spec.oauth2.exchange)


def no_credential(name: str | None, env: str) -> str:
    return f"There is no Credential {name!r} in {env}; an admin can apply one."


def credential_fault(binding: CompiledCredential | None, card: Card, endpoint: Endpoint) -> str:
    """Why an entrypoint may not use the credential that it names; empty if it may."""
    name = endpoint.spec.credential
    if binding is None:
        return no_credential(name, card.spec.env)
    if card.name not in binding.cards:
        return f"Credential {name!r} does not list {card.name} under `cards`."
    for origin in endpoint.origins:
        if origin not in binding.spec.origins:
            return f"Credential {name!r} does not list {origin} under `origins`."
    return ""


def changes_account(
    credentials: Mapping[str, CompiledCredential], card: Card, endpoint: Endpoint
) -> bool:
    """Whether the card acts with each person's own account, and this fallback does not."""
    first = credentials.get(card.endpoints[0].spec.credential or "")
    if not (endpoint.position and first and first.acts_as_person):
        return False
    own = credentials.get(endpoint.spec.credential or "")
    return not (own and own.acts_as_person)


@dataclass(frozen=True, slots=True, eq=False)
class CompiledQuota:
    """A quota with its patterns compiled. `principals` is None if all callers share it."""

    spec: Quota
    principals: Patterns | None
    capabilities: Patterns

    @classmethod
    def of(cls, quota: Quota) -> "CompiledQuota":
        principals = None if quota.principals is None else Patterns(quota.principals)
        return cls(quota, principals, Patterns(quota.capabilities))

    def covers(self, principal: str, name: str) -> bool:
        return name in self.capabilities and (
            self.principals is None or principal in self.principals
        )


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Scope:
    """One environment of one workspace. `listings` keeps its identity while no card changes."""

    workspace: str
    env: str
    listings: Mapping[str, Listing] = field(default_factory=dict)
    credentials: Mapping[str, CompiledCredential] = field(default_factory=dict)
    policies: Mapping[str, Rule] = field(default_factory=dict)
    quotas: Mapping[str, CompiledQuota] = field(default_factory=dict)
    # Every kind that has no table of its own, by `KIND/NAME`.
    resources: Mapping[str, Resource] = field(default_factory=dict)
    # Caches, so that a call does not scan every policy and quota.
    _rules: dict[str, list[Rule]] = field(default_factory=dict, init=False)
    _quotas: dict[tuple[str, str], list[CompiledQuota]] = field(default_factory=dict, init=False)
    # Those of `credentials` that are personal.
    personal: Mapping[str, CompiledCredential] = field(init=False)

    def __post_init__(self) -> None:
        personal = {name: each for name, each in self.credentials.items() if each.personal}
        object.__setattr__(self, "personal", personal)

    def rules_on(self, name: str) -> list[Rule]:
        if (found := self._rules.get(name)) is None:
            found = [rule for rule in self.policies.values() if name in rule.capabilities]
            _cache(self._rules, name, found)
        return found

    def quotas_on(self, principal: str, name: str) -> list[CompiledQuota]:
        if (found := self._quotas.get((principal, name))) is None:
            found = [each for each in self.quotas.values() if each.covers(principal, name)]
            _cache(self._quotas, (principal, name), found)
        return found

    def find(self, name: str, caller: Caller | None = None) -> Entry | None:
        """By `name` or `name@major`."""
        if listing := self.listings.get(name):
            return listing.serving(caller) if caller else listing.default
        base, _, major = name.partition("@")
        if (listing := self.listings.get(base)) and major.isdecimal() and len(major) < 10:
            return listing.majors.get(int(major))
        return None

    def resource(self, kind: type[R], name: str) -> R | None:
        found = self.resources.get(f"{kind.__name__}/{name}")
        return found if isinstance(found, kind) else None

    def is_empty(self) -> bool:
        return not (
            self.listings or self.credentials or self.policies or self.quotas or self.resources
        )

    def entries(self) -> Iterator[Entry]:
        for listing in self.listings.values():
            yield from listing.majors.values()


def _cache(known: dict[Any, Any], key: object, found: object) -> None:
    if len(known) >= _CACHE_SIZE:
        known.clear()
    known[key] = found


@dataclass(frozen=True, slots=True, eq=False)
class Catalog:
    revision: int = 0
    # By workspace, then environment.
    scopes: Mapping[str, Mapping[str, Scope]] = field(default_factory=dict)
    # By workspace: the resources that name no environment, and so hold in each.
    shared: Mapping[str, Scope] = field(default_factory=dict)
    # What each principal is granted, by workspace and name.
    principals: Mapping[tuple[str, str], Caller] = field(default_factory=dict)
    # By the key's id, with its workspace.
    api_keys: Mapping[str, tuple[str, ApiKey]] = field(default_factory=dict)
    workspaces: Mapping[str, Workspace] = field(default_factory=dict)
    issuers: Mapping[tuple[str, str], Issuer] = field(default_factory=dict)
    # The change that created each, so that a later one of the same name revives no login.
    issuers_born: Mapping[tuple[str, str], int] = field(default_factory=dict)
    webhooks: Mapping[tuple[str, str], Webhook] = field(default_factory=dict)
    # By the key of the Source.
    source_states: Mapping[Key, SourceState] = field(default_factory=dict)
    session_keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    members: Mapping[str, Member] = field(default_factory=dict)

    @property
    def session_key(self) -> str:
        return self.session_keys.get(SESSION_KEY.name, "")

    def scope(self, workspace: str, env: str) -> Scope:
        found = (
            self.shared.get(workspace) if env == NONE else self.scopes.get(workspace, {}).get(env)
        )
        return found or Scope(workspace, env)

    def rules(self, scope: Scope, name: str) -> list[Rule]:
        """The policies on a capability."""
        shared = self.shared.get(scope.workspace)
        own = scope.rules_on(name) if scope.policies else []
        return shared.rules_on(name) + own if shared and shared.policies else own

    def quotas_on(self, scope: Scope, principal: str, name: str) -> list[CompiledQuota]:
        shared = self.shared.get(scope.workspace)
        own = scope.quotas_on(principal, name) if scope.quotas else []
        return shared.quotas_on(principal, name) + own if shared and shared.quotas else own

    def all_quotas(self, scope: Scope) -> list[CompiledQuota]:
        shared = self.shared.get(scope.workspace)
        return [*(shared.quotas.values() if shared else ()), *scope.quotas.values()]

    def cost_unit(self, workspace: str) -> str:
        found = self.workspaces.get(workspace)
        return found.cost_unit if found else DEFAULT_COST_UNIT

    def all_scopes(self) -> Iterator[Scope]:
        for environments in self.scopes.values():
            yield from environments.values()

    def target(self, ref: health_pb2.TargetRef) -> Target | None:
        entry = self.scope(ref.workspace, ref.env).find(ref.capability)
        for target in entry.targets if entry else ():
            if (target.id, target.endpoint.fingerprint) == (ref.entrypoint, ref.fingerprint):
                return target
        return None

    def running(self, service: str = "") -> list[Member]:
        """The members that run a service, oldest first. The oldest prober leads."""
        members = self.members.values()
        found = [each for each in members if not service or service in each.services]
        return sorted(found, key=lambda member: (member.joined, member.id))
