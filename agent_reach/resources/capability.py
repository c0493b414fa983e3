"""The card. `proto/agent_reach/v1/capability.proto` mirrors it, and documents each field."""

from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from agent_reach.limits import LEAST_MODEL_BYTES, LONGEST_DEFERRAL, MOST_MODEL_BYTES
from agent_reach.messages import from_plain
from agent_reach.resources.base import (
    Choice,
    HeaderName,
    Model,
    Name,
    Pattern,
    Resource,
    Scope,
    Seconds,
    exactly_one,
    matching,
)
from agent_reach.resources.conversion import Conversion, FieldPath
from agent_reach.resources.probe import DryRun, Window, known_zone
from agent_reach.resources.transports.a2a import A2a
from agent_reach.resources.transports.grpc import Grpc
from agent_reach.resources.transports.http import Http
from agent_reach.resources.transports.mcp import Mcp
from agent_reach.resources.transports.nats import Nats
from agent_reach.resources.transports.prompt import Prompt
from agent_reach.resources.transports.sheet import Sheet
from agent_reach.resources.transports.sql import Sql
from agent_reach.resources.workflow import Step
from agent_reach.v1 import capability_pb2

Version = Annotated[
    str,
    matching(r"(0|[1-9]\d{0,8})(\.(0|[1-9]\d{0,8})){2}", "write MAJOR.MINOR.PATCH, like 1.2.0"),
]
Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=8000)]
Rate = Annotated[str, matching(r"[1-9]\d{0,11}/[smhd]", "write it like 60/m; also s, h and d")]
FieldName = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Wait = Annotated[Seconds, Field(le=600)]

DEFAULT_RESULT_BYTES = 1536 * 1024
# With the rest of a result, this fits the 4 MiB that gRPC clients accept by default.
MAX_RESULT_BYTES = 3 * 1024 * 1024

TRANSPORTS = ("http", "grpc", "mcp", "sql", "nats", "sheet", "prompt", "a2a", "plugin")
_NOT_FOR_WORKFLOWS = (
    "probe", "cache", "verify", "freshness", "refusal", "lock", "retry", "breaker", "invalidates",
)  # fmt: skip


class Effect(Choice):
    READ = "read"
    WRITE = "write"
    DESTRUCTIVE = "destructive"


class Idempotency(Choice):
    NONE = "none"
    NATURAL = "natural"
    HEADER = "header"


class Repeats(Choice):
    CONFIRM = "confirm"
    ALLOW = "allow"


class Label(Choice):
    UNTRUSTED = "untrusted"
    PRIVATE = "private"


class Freshness(Model):
    field: str = "as_of"
    max_age: Seconds
    timezone: str = ""

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, zone: str) -> str:
        return zone and known_zone(zone)


ModelBytes = Annotated[int, Field(ge=LEAST_MODEL_BYTES, le=MOST_MODEL_BYTES)]


class ResultShape(Model):
    select: str = ""
    note: str = ""
    convert: dict[FieldPath, Conversion] = {}
    max_bytes: Annotated[int, Field(ge=64, le=MAX_RESULT_BYTES)] | None = None
    model_bytes: ModelBytes | None = None
    headers: Annotated[list[HeaderName], Field(max_length=32)] = []
    hide: Annotated[list[FieldName], Field(max_length=200)] = []

    @field_validator("headers")
    @classmethod
    def _hold_no_login(cls, names: list[str]) -> list[str]:
        if "set-cookie" in map(str.lower, names):
            raise ValueError("Set-Cookie could hand an agent the login of Reach's credential")
        return names


class Refusal(Model):
    when: str
    message: str = ""


class Plugin(Model):
    kind: Name
    config: dict[str, Any] = {}

    @field_validator("kind")
    @classmethod
    def _has_no_field(cls, kind: str) -> str:
        if kind in TRANSPORTS:
            raise ValueError(f"`{kind}` is a field of the entrypoint itself, not a plugin's kind")
        return kind


class Entrypoint(Model):
    id: Name | None = None
    http: Http | None = None
    grpc: Grpc | None = None
    mcp: Mcp | None = None
    sql: Sql | None = None
    nats: Nats | None = None
    sheet: Sheet | None = None
    prompt: Prompt | None = None
    a2a: A2a | None = None
    plugin: Plugin | None = None
    credential: Name | None = None
    shared_account: bool = False
    timeout: Wait | None = None
    idempotency: Idempotency = Idempotency.NONE
    max_concurrency: Annotated[int, Field(ge=1, le=100_000)] = 1024
    result: ResultShape | None = None
    freshness: Freshness | None = None
    refusal: Refusal | None = None

    @property
    def transport(self) -> str:
        return exactly_one(self, *TRANSPORTS)

    @property
    def kind(self) -> str:
        """The kind of provider that serves it."""
        return self.plugin.kind if self.plugin else self.transport

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        exactly_one(self, *TRANSPORTS)
        return self


class BusinessProbe(Model):
    every: Annotated[Seconds, Field(ge=1)] = 30.0
    arguments: dict[str, Any] = {}
    expect: str = ""
    dry_run: DryRun | None = None
    window: Window | None = None

    def is_closed(self, now: float) -> bool:
        return self.window is not None and not self.window.seconds_left(now)


class Retry(Model):
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    backoff: Wait = 0.2
    max_backoff: Wait | None = None
    statuses: Annotated[list[Annotated[int, Field(ge=400, le=599)]], Field(max_length=200)] = []


class BreakerSettings(Model):
    failures: Annotated[int, Field(ge=1, le=1_000_000)] = 5


class Verify(Model):
    call: Name
    args: str = "args"
    applied: str


class Prerequisite(Model):
    call: Name
    args: str = "args"
    expect: str = ""
    message: str = ""


class Cache(Model):
    ttl: Seconds
    stale_if_error: Seconds | None = None


class Capability(Resource):
    display_name: str = ""
    version: Version = "1.0.0"
    env: Name
    owner: str = ""
    enabled: bool = True
    successor: Name | None = None
    visible_to: list[Pattern] = []
    scopes: list[Scope] = []
    require_end_user: bool = False
    description: Sentence
    examples: Annotated[list[Sentence], Field(max_length=200)] = []
    not_for: Annotated[list[Sentence], Field(max_length=50)] = []
    alternatives: Annotated[list[Name], Field(max_length=16)] = []
    requires: Annotated[list[Prerequisite], Field(max_length=4)] = []
    effect: Effect
    input_schema: dict[str, Any] | None = None
    allow_unknown_arguments: bool = False
    output_schema: dict[str, Any] | None = None
    entrypoints: Annotated[list[Entrypoint], Field(max_length=16)] = []
    steps: Annotated[list[Step], Field(max_length=50)] = []
    freshness: Freshness | None = None
    result: ResultShape | None = None
    probe: BusinessProbe | None = None
    retry: Retry | None = None
    breaker: BreakerSettings | None = None
    deadline: Wait | None = None
    defer: Annotated[Seconds, Field(le=LONGEST_DEFERRAL)] | None = None
    latency_sla: Seconds | None = None
    cost: Annotated[float, Field(ge=0)] = 1.0
    fallback_message: str = ""
    lock: str = ""
    require_key: bool = False
    verify: Verify | None = None
    invalidates: list[Pattern] = []
    cache: Cache | None = None
    rate_limit: Rate | None = None
    burst: Annotated[float, Field(gt=0)] | None = None
    sensitive: list[str] = []
    normalize: dict[FieldPath, Conversion] = {}
    refusal: Refusal | None = None
    repeats: Repeats | None = None
    returns: list[Label] = []
    sends_to: Annotated[list[FieldPath], Field(max_length=32)] = []

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def entrypoint_ids(self) -> list[str]:
        return [
            entrypoint.id or (f"fallback-{position}" if position else "primary")
            for position, entrypoint in enumerate(self.entrypoints)
        ]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        plain_http = all(each.http and not each.http.template for each in self.entrypoints)
        if self.probe and self.probe.dry_run and not plain_http:
            raise ValueError("only `http` without a template is sure to send a `dry_run` as it is")
        if bool(self.entrypoints) == bool(self.steps):
            raise ValueError("a card needs `entrypoints`, and a Workflow `steps` in their place")
        for field in _NOT_FOR_WORKFLOWS if self.steps else ():
            if getattr(self, field):
                raise ValueError(f"`{field}` belongs on the cards of a workflow's steps")
        ids = self.entrypoint_ids
        if repeated := {each for each in ids if ids.count(each) > 1}:
            raise ValueError(f"two entrypoints have the id {min(repeated)!r}")
        is_read = self.effect is Effect.READ
        if self.probe and is_read == bool(self.probe.dry_run or self.probe.window):
            raise ValueError(
                "`probe.dry_run` and `probe.window` are for writes only"
                if is_read
                else "a probe would apply this write for real; give it `dry_run` or `window`"
            )
        for_writes = ("lock", "require_key", "verify", "invalidates")
        for field in for_writes if is_read else ("cache",):
            if getattr(self, field):
                raise ValueError(f"`{field}` is for {'writes' if is_read else 'reads'} only")
        if self.defer and self.cache:
            raise ValueError("give `defer` or `cache`: a call that may be deferred is never cached")
        if self.burst and not self.rate_limit:
            raise ValueError("`burst` needs `rate_limit`")
        if self.burst and self.burst < self.cost:
            raise ValueError("`burst` is less than `cost`, so no call would ever be admitted")
        return self

    def document(self) -> dict[str, Any]:
        return super().document() | ({"kind": "Workflow"} if self.steps else {})

    def to_proto(self) -> capability_pb2.Capability:
        return from_plain(capability_pb2.Capability(), Model.document(self))
