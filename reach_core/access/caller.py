"""`Caller`: who is asking, and everything that they are granted."""

from dataclasses import dataclass

from agent_reach.resources import Principal, Role
from reach_core.patterns import Patterns

_EVERYTHING = Patterns(["*"])
_OVERSEERS = frozenset({Role.APPROVER, Role.OPERATOR, Role.ADMIN, Role.SERVICE})


@dataclass(frozen=True, slots=True, eq=False)
class Caller:
    workspace: str
    principal: str
    roles: frozenset[Role]
    allow: Patterns
    envs: Patterns
    # The environment that its key or session is bound to, if any.
    env: str = ""
    # The id of the API key that it came in with, if it did.
    key_id: str = ""
    # The person it acts for. Only a session can say, never the agent.
    end_user: str = ""
    session: str = ""
    # The agents that delegated to it, first to last.
    chain: tuple[str, ...] = ()

    @classmethod
    def of(cls, workspace: str, principal: Principal) -> "Caller":
        roles = frozenset(principal.roles)
        allow = _EVERYTHING if Role.ADMIN in roles else Patterns(principal.allow)
        return cls(workspace, principal.name, roles, allow, Patterns(principal.envs))

    @classmethod
    def nobody(cls, workspace: str, principal: str) -> "Caller":
        """One that is granted nothing any more, for the record."""
        return cls(workspace, principal, frozenset(), Patterns(), Patterns())

    @property
    def oversees(self) -> bool:
        """It sees every card of its environments, whatever it may call."""
        return not self.roles.isdisjoint(_OVERSEERS)

    def reaches(self, env: str) -> bool:
        return env in self.envs and self.env in ("", env)

    def sees(self, name: str) -> bool:
        return name in self.allow or self.oversees
