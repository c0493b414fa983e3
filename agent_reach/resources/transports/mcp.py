"""The `mcp` part of an entrypoint."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from agent_reach.resources.base import Choice, HeaderName, Model, Name, exactly_one, matching
from agent_reach.resources.credential import ExecutorPath, Secret, VaultField, http_url
from agent_reach.resources.transports.http import HeaderValue, Http

Word = Annotated[str, matching(r"[^\x00]*", "it cannot hold a NUL character")]
VariableName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "give a variable's name")]


class McpVariable(Model):
    """Plain text, or where the executor reads a secret."""

    value: Word | None = None
    env: VariableName | None = None
    file: ExecutorPath | None = None
    secret: Name | None = None
    vault: VaultField | None = None

    @property
    def reference(self) -> Secret:
        return Secret(env=self.env, file=self.file, secret=self.secret, vault=self.vault)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        exactly_one(self, "value", "env", "file", "secret", "vault")
        return self


def _spelled_out(given: object) -> object:
    return given if isinstance(given, dict | McpVariable) else {"value": given}


Variable = Annotated[
    McpVariable, BeforeValidator(_spelled_out, json_schema_input_type=str | McpVariable)
]


class McpServer(Model):
    """Where a server is, or how it is started."""

    url: Annotated[str, AfterValidator(http_url)] | None = None
    headers: dict[HeaderName, HeaderValue] = {}
    command: Annotated[Word, Field(min_length=1)] | None = None
    args: list[Word] = []
    env: dict[VariableName, Variable] = {}
    cwd: ExecutorPath | None = None
    shared: bool = False

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        way = exactly_one(self, "url", "command")
        for field in ("args", "env", "cwd") if way == "url" else ("headers",):
            if getattr(self, field):
                raise ValueError(f"`{field}` does not go with `{way}`")
        if own := [each for each in self.headers if each.lower().startswith("mcp-")]:
            raise ValueError(f"Reach sets {own[0]} itself")
        try:
            Http(url="", headers=self.headers)
        except ValidationError as error:
            raise error.errors()[0]["ctx"]["error"] from None
        return self


class McpMethod(Choice):
    """What a card can ask of a server, besides a tool or a prompt."""

    DISCOVER = "server/discover"
    RESOURCES = "resources/list"
    TEMPLATES = "resources/templates/list"
    READ = "resources/read"
    LISTEN = "subscriptions/listen"
    COMPLETE = "completion/complete"


class Mcp(McpServer):
    tool: Annotated[str, Field(max_length=256)] = ""
    prompt: Annotated[str, Field(max_length=256)] = ""
    method: McpMethod | None = None
    listed: dict[str, Any] = {}
    digest: Annotated[str, matching(r"(sha256:[0-9a-f]{64})?", "`reach import mcp` writes it")] = ""

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if sum(map(bool, (self.tool, self.prompt, self.method))) != 1:
            raise ValueError("needs exactly one of: tool, prompt, method")
        return self
