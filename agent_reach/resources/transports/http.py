"""The `http` part of an entrypoint."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agent_reach.resources.base import HeaderName, Model, exactly_one, matching

# Reach sets these itself, or takes them from a Credential; a card is stored in the clear.
SECRET_HEADERS = {"authorization", "proxy-authorization", "cookie"}
FRAMING_HEADERS = {"content-length", "transfer-encoding", "connection", "upgrade"}
_OWN_HEADERS = {"host", "idempotency-key", "traceparent", "x-reach-env"}

Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
    BeforeValidator(lambda method: method.upper() if isinstance(method, str) else method),
]
HeaderValue = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    matching(r"[^\x00-\x08\x0a-\x1f\x7f]*", "a header cannot hold control characters"),
]


class Placement(Model):
    to: Literal["query", "header", "cookie", "body"]
    name: str = ""


class Template(Model):
    graphql: str | None = None
    xml: str | None = None
    data: dict[str, Any] | list[Any] | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        exactly_one(self, "graphql", "xml", "data")
        return self


class Pages(Model):
    by: Literal["link", "cursor", "offset"]
    items: str = ""
    cursor: str = ""
    parameter: str = ""
    max_pages: Annotated[int, Field(ge=1, le=100)] = 10

    @model_validator(mode="after")
    def _can_be_followed(self) -> Self:
        for field in {"link": (), "cursor": ("cursor", "parameter"), "offset": ("parameter",)}[
            self.by
        ]:
            if not getattr(self, field):
                raise ValueError(f"pages by {self.by} need `{field}`")
        return self


class Http(Model):
    method: Method | None = None
    url: str
    headers: dict[HeaderName, HeaderValue] = {}
    arguments: dict[str, Placement] = {}
    health_path: Annotated[str, matching(r"(/[\x21-\x7e]*)?", "give a path such as /healthz")] = ""
    template: Template | None = None
    pages: Pages | None = None

    @model_validator(mode="after")
    def _headers_are_the_cards_to_set(self) -> Self:
        for header in self.headers:
            if header.lower() in SECRET_HEADERS:
                raise ValueError(
                    f"{header} would put a secret in the card; define a Credential and name it "
                    "in the entrypoint's `credential`"
                )
            if header.lower() in FRAMING_HEADERS | (_OWN_HEADERS - {"host"}):
                raise ValueError(f"Reach sets {header} itself")
        for argument, placement in self.arguments.items():
            name = placement.name or argument
            if placement.to in ("header", "cookie") and not _is_token(name):
                raise ValueError(f"{name!r} cannot be the name of a {placement.to}")
            reserved = SECRET_HEADERS | FRAMING_HEADERS | _OWN_HEADERS
            if placement.to == "header" and name.lower() in reserved:
                raise ValueError(f"an argument cannot set the header {name}")
        return self


def _is_token(name: str) -> bool:
    return name.isascii() and name.isprintable() and not set(name) & set(' "(),/:;<=>?@[\\]{}')
