"""Who calls, and what they are granted."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from agent_reach.resources.base import Choice, Model, Name, Pattern, Resource, Scope, matching
from agent_reach.resources.capability import Effect, ModelBytes
from agent_reach.resources.credential import Secret

Host = Annotated[
    str, matching(r"[\w.*:/\[\]-]{1,255}", "give a host, host:port or network; `*` is any text")
]


class Role(Choice):
    AGENT = "agent"  # finds and calls
    PROVIDER = "provider"  # registers cards
    APPROVER = "approver"  # decides parked calls
    OPERATOR = "operator"  # manages cards, and sees health and records
    ADMIN = "admin"  # everything in its workspace
    SERVICE = "service"  # Reach's own processes; cannot be granted


class Grant(Model):
    names: Annotated[list[Pattern], Field(min_length=1)]
    effects: list[Effect] = list(Effect)


def _from_pattern(value: Any) -> Any:
    return {"names": [value]} if isinstance(value, str) else value


def _to_pattern(grant: Grant) -> Any:
    plain = len(grant.names) == 1 and grant.effects == list(Effect)
    return grant.names[0] if plain else grant.document()


class Sessions(Model):
    """Makes a principal a trusted application."""

    # The agents that it may open sessions for, and so name the end user of.
    agents: Annotated[list[Pattern], Field(min_length=1)]
    # The capabilities that it may grant them for a while.
    grants: list[Pattern] = []


class Principal(Resource):
    description: str = ""
    roles: list[Role] = [Role.AGENT]
    # The capabilities that it may call or, as a provider, register. A pattern grants every effect.
    allow: list[Annotated[Grant, BeforeValidator(_from_pattern), PlainSerializer(_to_pattern)]] = []
    # It may call a card that lists `scopes` only if it holds them all.
    scopes: list[Scope] = []
    envs: list[Pattern] = ["*"]
    # Where a provider's cards may point. Default: the address that it connects from.
    hosts: list[Host] = []
    sessions: Sessions | None = None
    # Refuse its calls outside a session, so that it cannot step round a session's budget.
    require_session: bool = False
    # It is one person's own, who may then confirm its destructive calls in their MCP client.
    personal: bool = False
    # The most text that its model gets of one result. A card's smaller limit holds.
    model_bytes: ModelBytes | None = None


class Issuer(Resource):
    """An OIDC issuer whose JWTs log in, beside API keys, or at which people log in by browser."""

    issuer: Annotated[str, matching(r"https?://[^\s@]+", "give the tokens' `iss`, a URL")]
    # The `aud` of the JWTs that stand for an API key. Without it, none does.
    audience: str = ""
    # Default: what the issuer's discovery document says.
    jwks_uri: Annotated[str, matching(r"(https?://[^\s@]+)?", "give a URL")] = ""
    # Reach's client at the issuer, for single sign-on. A public client has no secret.
    client_id: str = ""
    client_secret: Secret | None = None
    # What single sign-on asks for. `openid` is always added.
    scopes: list[Annotated[str, matching(r"[!#-\[\]-~]+", "give one scope, without spaces")]] = [
        "profile",
        "email",
    ]
    # From a value of `claim`, in which `*` is any text, to a principal. The first that fits counts.
    # Dots lead into a nested claim.
    claim: str = "sub"
    principals: Annotated[dict[str, Name], Field(min_length=1)]
    # The claim that names a verified end user. Single sign-on without it takes `ISSUER#SUB`.
    end_user_claim: str = ""
    # Binds its callers to one environment.
    only_env: Name | None = None

    @model_validator(mode="after")
    def _lets_someone_in(self) -> Self:
        if not (self.audience or self.client_id):
            raise ValueError(
                "give `audience` to take JWTs, `client_id` for single sign-on, or both"
            )
        if self.client_secret and not self.client_id:
            raise ValueError("`client_secret` needs `client_id`")
        return self
