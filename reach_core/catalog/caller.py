"""`Caller`: who is asking, and everything that they are granted."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from agent_reach.resources import Effect, Principal, Role
from reach_core.catalog.card import Card
from reach_core.catalog.records import DEFAULT_WORKSPACE
from reach_core.patterns import Patterns

_EVERYTHING = Patterns(["*"])
_OVERSEERS = frozenset({Role.APPROVER, Role.OPERATOR, Role.ADMIN, Role.SERVICE})


class CallerIdentity(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a caller authenticated. A parked call stores it, to check the rights again later."""

    workspace: str
    principal: str
    key_id: str = ""
    issuer: str = ""
    env: str = ""
    end_user: str = ""
    # A session's token, or a delegation's.
    session_token: str = ""
    # The workspace that a platform admin acts in, if not its own.
    visiting: str = ""
    # Who delegated to it, so that none of them approves what it asks for.
    chain: tuple[str, ...] = ()
    # For a browser's login, a digest of the Issuer's settings that let it in.
    issuer_terms: str = ""
    # `ISSUER#SUB`, if its end user is a `sub`.
    subject: str = ""


class TemporaryGrant(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    capabilities: tuple[str, ...]
    expires: float
    calls: int
    scopes: tuple[str, ...] = ()


class Session(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    workspace: str
    agent: str
    expires: float
    # The workspace, principal and key id that opened it. Revoking either one ends the session.
    opener: tuple[str, str, str]
    task: str = ""
    end_user: str = ""
    env: str = ""
    grants: tuple[TemporaryGrant, ...] = ()
    budget: float | None = None
    arguments: dict[str, Any] = {}
    subject_token: str = ""
    # `Caller.born` of each, so that a later principal of the same name inherits nothing.
    agent_born: int = 0
    opener_born: int = 0

    def __repr__(self) -> str:
        return f"Session({self.id})"


class ActiveGrant(NamedTuple):
    """A session's grant that has not expired."""

    position: int
    names: Patterns
    grant: TemporaryGrant


@dataclass(frozen=True, slots=True, eq=False)
class Caller:
    workspace: str
    principal: str
    roles: frozenset[Role]
    # For each effect, the names that it may call.
    grants: dict[Effect, Patterns]
    scopes: Patterns
    envs: Patterns
    spec: Principal
    origin: CallerIdentity
    # The change that created its principal. It tells apart principals that reuse a name.
    born: int = 0
    # The environment that its key or session is bound to, if any.
    env: str = ""
    # The person it acts for. Only a session or an issuer can say, never the agent.
    end_user: str = ""
    # `ISSUER#SUB`, if that is an issuer's `sub`. Their accounts go by it, whatever Issuers follow.
    subject: str = ""
    # That person's own token, for a provider that is called as them.
    subject_token: str = field(default="", repr=False)
    session: Session | None = None
    session_grants: tuple[ActiveGrant, ...] = ()
    # The agents that delegated to it, first to last.
    chain: tuple[str, ...] = ()
    # The last of them. It may call only what that one may.
    delegator: "Caller | None" = None
    # The address that it connects from. Set for streams only.
    peer: str = ""
    # Reach asks a policy's guard on its behalf. No policy judges that call, and no card is hidden.
    is_asking_guard: bool = False

    @property
    def account(self) -> tuple[str, str]:
        """Tells apart the callers of one workspace."""
        return self.principal, self.end_user

    @property
    def person(self) -> str:
        """Whose accounts it uses: its end user's, else its principal's, in its workspace."""
        if self.end_user:
            return f"user:{self.subject or self.end_user}"
        return f"principal:{self.principal}@{self.born}"

    @classmethod
    def of(cls, workspace: str, principal: Principal, born: int = 0) -> "Caller":
        roles = frozenset(principal.roles)
        is_admin = Role.ADMIN in roles
        grants = {
            effect: _EVERYTHING
            if is_admin
            else Patterns(
                n for grant in principal.allow if effect in grant.effects for n in grant.names
            )
            for effect in Effect
        }
        scopes = _EVERYTHING if is_admin else Patterns(principal.scopes)
        origin = CallerIdentity(workspace, principal.name)
        return cls(
            workspace,
            principal.name,
            roles,
            grants,
            scopes,
            Patterns(principal.envs),
            principal,
            origin,
            born,
        )

    @property
    def lineage(self) -> tuple["Caller", ...]:
        """The agents that delegated to it, first to last, and then itself."""
        return (*self.delegator.lineage, self) if self.delegator else (self,)

    @property
    def oversees(self) -> bool:
        """Whether it sees every card of its environments, even those that it may not call."""
        return not self.roles.isdisjoint(_OVERSEERS)

    @property
    def reaches_all(self) -> bool:
        return self.envs.everything and not self.env

    @property
    def is_platform_admin(self) -> bool:
        """An admin of the default workspace. It makes the others, and may act in them."""
        at_home = self.origin.workspace == DEFAULT_WORKSPACE and not self.session
        return at_home and Role.ADMIN in self.roles and self.reaches_all

    def reaches(self, env: str) -> bool:
        return env in self.envs and self.env in ("", env)

    def is_granted(self, card: Card) -> bool:
        """Whether its principal is granted the card, not counting a session's grants."""
        spec = card.spec
        if spec.name not in self.grants[spec.effect]:
            return False
        return not spec.scopes or all(scope in self.scopes for scope in spec.scopes)

    def session_grant_for(self, card: Card) -> ActiveGrant | None:
        for each in self.session_grants:
            held = (
                scope in self.scopes or scope in each.grant.scopes for scope in card.spec.scopes
            )
            if card.name in each.names and all(held):
                return each
        return None

    def may_call(self, card: Card) -> bool:
        if card.audience is not None and self.principal not in card.audience:
            return self.is_asking_guard and card.is_read
        if self.delegator and not self.delegator.may_call(card):
            return False
        return self.is_granted(card) or self.session_grant_for(card) is not None

    def may_read_answers(self, name: str) -> bool:
        """Whether it may read the answers that others got. Seeing their calls is not enough."""
        return self.scopes.everything and all(name in names for names in self.grants.values())

    def provides(self, card: Card) -> bool:
        registers = Role.PROVIDER in self.roles or Role.ADMIN in self.roles
        return registers and card.name in self.grants[card.spec.effect]


def names_of(person: str) -> tuple[str, str]:
    """The end user and the principal in a `Caller.person`, of which one is empty."""
    kind, _, name = person.partition(":")
    return (name, "") if kind == "user" else ("", name.rpartition("@")[0])
