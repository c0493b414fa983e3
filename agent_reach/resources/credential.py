"""A reference to a secret, and the only places that the secret may go."""

import re
from datetime import date
from typing import Annotated, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from agent_reach.identifiers import origin_of
from agent_reach.resources.base import (
    HeaderName,
    Model,
    Name,
    Pattern,
    Resource,
    exactly_one,
    matching,
)

ExecutorPath = Annotated[
    str, matching(r"/[^\x00]+", "give an absolute path on the executor's machine")
]

# No part is only dots, so a path cannot climb out of what its workspace may read.
_VAULT_PART = r"(?!\.+(?:[/#]|$))[\w.@:=+-]+"
VaultPath = Annotated[
    str, matching(rf"\*|{_VAULT_PART}(/{_VAULT_PART})*", "give a path like secret/acme, or *")
]
VaultField = Annotated[
    str,
    matching(
        rf"{_VAULT_PART}(/{_VAULT_PART})+#[^#\s]+", "write MOUNT/PATH#FIELD, like secret/crm#token"
    ),
]


# In the path of an MCP server's URL, it stands for a Credential's `path`.
SECRET_PATH = "{secret}"

# Reach fills these in an authorization request.
_OWN_PARAMETERS = frozenset(
    {"response_type", "response_mode", "client_id", "redirect_uri", "scope", "state"}
    | {"code_challenge", "code_challenge_method", "resource", "audience"}
)

T = TypeVar("T")
# The shape picks the branch, so that a mistake is reported once.
OneOrMore = Annotated[
    Annotated[T, Tag("[one]")] | Annotated[list[T], Tag("[list]")],
    Discriminator(lambda value: "[list]" if isinstance(value, list) else "[one]"),
]


def _bare_origin(url: str) -> str:
    origin = origin_of(url)
    if urlsplit(url).path.strip("/"):
        raise ValueError(f"an origin has no path; write {origin}")
    return origin


def http_url(url: str) -> str:
    origin_of(url)
    if not re.fullmatch(r"https?://[!-~]+", url) or "#" in url:
        raise ValueError("give an http or https URL in ASCII, without spaces or a fragment")
    return url


HttpUrl = Annotated[str, AfterValidator(http_url)]


class Secret(Model):
    """Where the executor reads a secret."""

    env: Annotated[str, matching(r"[A-Za-z_]\w*", "give a variable's name")] | None = None
    file: ExecutorPath | None = None
    # The name that `reach secret set` stored it under.
    secret: Name | None = None
    # A field of a KV secret in Vault or OpenBao: MOUNT/PATH#FIELD.
    vault: VaultField | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_a_reference(cls, value: object) -> object:
        if not isinstance(value, dict | Secret):
            raise ValueError(
                "never write the secret itself; write {secret: NAME}, {env: NAME} or {file: PATH}"
            )
        return value

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        exactly_one(self, "env", "file", "secret", "vault")
        return self


class LoginSecret(Secret):
    """A secret that all callers share, or with `per_user` a token that each person pastes."""

    per_user: bool = False

    @model_validator(mode="before")
    @classmethod
    def _takes_a_plain_secret(cls, value: object) -> object:
        return value.document() if type(value) is Secret else value

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.env, self.file, self.secret, self.vault, self.per_user))) != 1:
            raise ValueError("needs exactly one of: env, file, secret, per_user, vault")
        return self


class HeaderSecret(LoginSecret):
    name: HeaderName
    prefix: Annotated[str, matching(r"[\x20-\x7e]*", "use printable ASCII")] = ""


class QuerySecret(LoginSecret):
    name: Annotated[str, Field(min_length=1)]


class Basic(Model):
    username: Annotated[str, matching(r"[^:]*", "a user name cannot hold `:`")]
    password: Secret


class OAuth2(Model):
    """Access tokens from a token endpoint.

    They are the client's own; or with `exchange` the end user's; or with `authorize_url` those of
    each person who connects their account.
    """

    token_url: HttpUrl
    client_id: Annotated[str, Field(min_length=1)]
    # Only a public client, which needs `authorize_url`, has none.
    client_secret: Secret | None = None
    scopes: list[Annotated[str, matching(r"[!#-\[\]-~]+", "give one scope, without spaces")]] = []
    audience: str = ""
    # The API that the tokens are for (RFC 8707).
    resource: Annotated[str, matching(r"([A-Za-z][\w+.-]*:[!-\"$-~]+)?", "give a URI")] = ""
    # Where the client's id and secret go: in the Authorization header, or in the form.
    authentication: Literal["basic", "post"] = "basic"
    # True is RFC 8693, and `on_behalf_of` is Microsoft Entra's grant.
    exchange: bool | Literal["on_behalf_of"] = False
    subject_token_type: Literal["access_token", "id_token", "jwt"] = "access_token"
    authorize_url: HttpUrl | None = None
    # More parameters of the authorization request, such as Google's `access_type`.
    authorize_parameters: dict[str, str] = {}
    # An authorization response that names another issuer is refused (RFC 9207).
    issuer: HttpUrl | None = None
    # So is one that names none.
    require_iss: bool = False
    # Where a connection's tokens are revoked when it ends (RFC 7009).
    revocation_url: HttpUrl | None = None

    @model_validator(mode="after")
    def _fits_one_grant(self) -> Self:
        if self.authorize_url and self.exchange:
            raise ValueError("give only one of `authorize_url` and `exchange`")
        if not self.authorize_url:
            if not self.client_secret:
                raise ValueError("needs `client_secret`, or `authorize_url` for a public client")
            for field in ("authorize_parameters", "issuer", "revocation_url"):
                if getattr(self, field):
                    raise ValueError(f"`{field}` needs `authorize_url`")
        if self.require_iss and not self.issuer:
            raise ValueError("`require_iss` needs `issuer`")
        if self.exchange == "on_behalf_of" and not self.scopes:
            raise ValueError("`on_behalf_of` needs `scopes`, such as api://APP_ID/.default")
        if taken := sorted(_OWN_PARAMETERS.intersection(self.authorize_parameters)):
            raise ValueError(f"Reach sets `{taken[0]}` itself; take it out of the parameters")
        return self


class CredentialTls(Model):
    """PEM files: a private CA to trust, and a client certificate to present."""

    ca: ExecutorPath | None = None
    certificate: ExecutorPath | None = None
    key: ExecutorPath | None = None

    @model_validator(mode="after")
    def _key_has_its_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("`key` needs `certificate`")
        return self


class Credential(Resource):
    env: Name
    bearer: LoginSecret | None = None
    # A list is for an API that needs several keys together.
    header: OneOrMore[HeaderSecret] | None = None
    query: OneOrMore[QuerySecret] | None = None
    # For an MCP server whose URL is its login. It replaces `{secret}` in that URL's path.
    path: Secret | None = None
    basic: Basic | None = None
    oauth2: OAuth2 | None = None
    tls: CredentialTls | None = None
    origins: Annotated[list[Annotated[str, AfterValidator(_bare_origin)]], Field(min_length=1)]
    cards: Annotated[list[Pattern], Field(min_length=1)]
    # The day (UTC) on which the secret stops working. It raises an alert, and stops no call.
    expires: date | None = None

    @property
    def header_secrets(self) -> list[HeaderSecret]:
        return [self.header] if isinstance(self.header, HeaderSecret) else self.header or []

    @property
    def query_secrets(self) -> list[QuerySecret]:
        return [self.query] if isinstance(self.query, QuerySecret) else self.query or []

    @property
    def is_personal(self) -> bool:
        """Whether each person connects an account of their own."""
        return bool(self._personal_logins())

    def _personal_logins(self) -> int:
        pasted = (self.bearer, *self.header_secrets, *self.query_secrets)
        authorized = bool(self.oauth2 and self.oauth2.authorize_url)
        return authorized + sum(each.per_user for each in pasted if each)

    @model_validator(mode="after")
    def _has_one_personal_login(self) -> Self:
        if self._personal_logins() + bool(self.oauth2 and not self.oauth2.authorize_url) > 1:
            raise ValueError("a person has one token: give `per_user` once, and without `oauth2`")
        return self

    @model_validator(mode="after")
    def _fills_each_place_once(self) -> Self:
        logins = [name for name in ("bearer", "basic", "oauth2") if getattr(self, name)]
        headers = [each.name.lower() for each in self.header_secrets]
        places = [f"the header {name}" for name in headers if name != "cookie"]
        places += ["the header authorization"] * len(logins)
        places += [f"the query's {each.name}" for each in self.query_secrets]
        if not (places or headers or self.path or self.tls):
            raise ValueError("give one of: bearer, header, query, path, basic, oauth2, tls")
        if twice := [each for each in places if places.count(each) > 1]:
            hint = "; give only one of bearer, basic and oauth2" if logins[1:] else ""
            raise ValueError(f"two of its secrets would go in {twice[0]}{hint}")
        return self
