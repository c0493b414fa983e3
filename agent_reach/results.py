"""What a call and a search return: one shape over gRPC, the SDK, `--json` and HTTP."""

from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from agent_reach import content, jsontext
from agent_reach.content import Part
from agent_reach.durations import set_seconds, to_seconds
from agent_reach.errors import ReachError, Reason, Violation
from agent_reach.messages import to_plain
from agent_reach.v1 import call_pb2, executor_pb2, health_pb2, router_pb2


class Outcome(StrEnum):
    OK = "OK"
    FAILED = "FAILED"  # for a write: surely not applied, unless `may_stand` says otherwise
    UNKNOWN = "UNKNOWN"  # the write may have been applied
    PENDING = "PENDING"  # parked; follow it by its call id


class Delivery(StrEnum):
    NOT_SENT = "NOT_SENT"  # another attempt is harmless
    ANSWERED = "ANSWERED"  # the answer decides
    MAYBE_SENT = "MAYBE_SENT"  # repeat only if idempotent


_PARTLY_DONE = (Reason.PROVIDER_ERROR, Reason.PARTLY_APPLIED)
_OUTCOMES = {each: call_pb2.Outcome.Value(f"OUTCOME_{each}") for each in Outcome}
_DELIVERIES = {each: call_pb2.Delivery.Value(f"DELIVERY_{each}") for each in Delivery}
_OUTCOME_OF = {number: each for each, number in _OUTCOMES.items()}
_DELIVERY_OF = {number: each for each, number in _DELIVERIES.items()}


class Attempt(msgspec.Struct):
    entrypoint: str
    delivery: Delivery
    status: int = 0
    reason: str = ""
    message: str = ""
    duration_ms: float = 0.0


class Failure(msgspec.Struct):
    reason: str
    message: str
    violations: list[Violation] = []
    retry_after: float | None = None
    alternatives: list[str] = []
    status: int = 0
    fallback_message: str = ""
    repeat_key: str = ""
    url: str = ""

    @classmethod
    def of(cls, error: ReachError) -> "Failure":
        said = error.reason, error.message, error.violations, error.retry_after, error.alternatives
        return cls(*said, url=error.url)

    def to_proto(self) -> call_pb2.Failure:
        message = call_pb2.Failure(**msgspec.to_builtins(self) | {"retry_after": None})
        if self.retry_after is not None:
            set_seconds(message.retry_after, self.retry_after)
        return message

    @classmethod
    def from_proto(cls, message: call_pb2.Failure) -> "Failure":
        retry_after = to_seconds(message.retry_after) if message.HasField("retry_after") else None
        return msgspec.convert(to_plain(message) | {"retry_after": retry_after}, cls)


class More(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the rest of an answer is. `offset` begins the next page of a list or a text."""

    handle: str
    bytes: int
    offset: int | None = None
    select: str = ""  # of the read that `offset` continues

    def fill(self, message: call_pb2.More) -> None:
        message.handle, message.bytes, message.select = self.handle, self.bytes, self.select
        if self.offset is not None:
            message.offset = self.offset


class File(NamedTuple):
    """A whole answer, as it is downloaded."""

    body: bytes
    media_type: str
    filename: str


class Result(msgspec.Struct):
    outcome: Outcome
    data: Any = None
    error: Failure | None = None
    note: str = ""
    call_id: str = ""
    trace_id: str = ""
    entrypoint: str = ""
    env: str = ""
    version: str = ""
    used_fallback: bool = False
    cached: bool = False
    replayed: bool = False
    as_of: str = ""
    warnings: list[str] = []
    attempts: list[Attempt] = []
    etag: str = ""
    waiting_for: str = ""
    content: list[Part] = []
    headers: dict[str, str] = {}
    more: More | None = None
    # `Answer.mcp`, from which the MCP endpoint restores a server's answer. No API shows it.
    mcp: dict[str, Any] | msgspec.UnsetType = msgspec.UNSET

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def may_stand(self) -> bool:
        """For a write that has ended: whether anything may have been applied."""
        if self.outcome is not Outcome.FAILED:
            return True
        return self.error is not None and self.error.reason in _PARTLY_DONE

    def body(self) -> bytes:
        """The answer as a file: its binary part, else its text, else its data as JSON.

        Raises ValueError if it has several binary parts.
        """
        files = content.files_in(self.content)
        if len(files) > 1:
            raise ValueError(f"the answer holds {len(files)} files; they are in its `content`")
        as_it_came = [part for part in self.content if not content.is_whole(part)]
        bodies = [content.body_of(part) for part in files or as_it_came or self.content]
        found = [each for each in bodies if each is not None]
        return b"\n".join(found) if found or self.data is None else jsontext.encode(self.data)

    def fill(self, message: call_pb2.Result) -> None:
        """Write into a protobuf message. Spelled out, because every call passes here."""
        message.outcome = _OUTCOMES[self.outcome]
        message.call_id = self.call_id
        message.trace_id = self.trace_id
        message.env = self.env
        message.version = self.version
        message.entrypoint = self.entrypoint
        if self.outcome is Outcome.OK or self.data is not None:
            message.data = jsontext.encode(self.data).decode()
            message.as_of = self.as_of
        if self.etag or self.waiting_for:
            message.etag, message.waiting_for = self.etag, self.waiting_for
        if self.note:
            message.note = self.note
        if self.used_fallback or self.cached or self.replayed:
            message.used_fallback = self.used_fallback
            message.cached = self.cached
            message.replayed = self.replayed
        if self.warnings:
            message.warnings.extend(self.warnings)
        for each in self.attempts:
            message.attempts.add(
                entrypoint=each.entrypoint,
                delivery=_DELIVERIES[each.delivery],
                status=each.status,
                reason=each.reason,
                message=each.message,
                duration_ms=each.duration_ms,
            )
        for part in self.content:
            content.fill(part, message.content.add())
        if self.headers:
            message.headers.update(self.headers)
        if self.more:
            self.more.fill(message.more)
        if self.error:
            message.error.CopyFrom(self.error.to_proto())

    @classmethod
    def from_proto(
        cls, message: call_pb2.Result, decode: jsontext.Decode = jsontext.read_own
    ) -> "Result":
        return cls(
            _OUTCOME_OF[message.outcome],
            decode(message.data) if message.data else None,
            Failure.from_proto(message.error) if message.HasField("error") else None,
            message.note,
            message.call_id,
            message.trace_id,
            message.entrypoint,
            message.env,
            message.version,
            message.used_fallback,
            message.cached,
            message.replayed,
            message.as_of,
            list(message.warnings),
            [
                Attempt(
                    each.entrypoint,
                    _DELIVERY_OF[each.delivery],
                    each.status,
                    each.reason,
                    each.message,
                    each.duration_ms,
                )
                for each in message.attempts
            ],
            message.etag,
            message.waiting_for,
            [content.from_proto(each) for each in message.content] if message.content else [],
            dict(message.headers) if message.headers else {},
            More(**to_plain(message.more)) if message.HasField("more") else None,
        )


class Batch(msgspec.Struct):
    items: list[Any]
    result: Result | None


class CallRecord(msgspec.Struct):
    call_id: str
    state: str
    capability: str
    env: str
    principal: str
    end_user: str
    arguments: Any
    intent: str
    created_at: str
    expires_at: str | None
    decided_by: str
    parent: str
    step: str
    result: Result

    @classmethod
    def from_proto(
        cls, message: call_pb2.CallRecord, decode: jsontext.Decode = jsontext.read_own
    ) -> "CallRecord":
        fields = to_plain(message, but="result") | {
            "arguments": decode(message.arguments or "null")
        }
        return cls(**fields, result=Result.from_proto(message.result, decode))


class Preflight(msgspec.Struct):
    allowed: bool
    needs_approval: bool
    replays: str
    error: Failure | None
    arguments: dict[str, Any] | None
    warnings: list[str]
    is_read: bool = False

    @classmethod
    def from_proto(
        cls, message: executor_pb2.PreflightResponse, decode: jsontext.Decode = jsontext.read_own
    ) -> "Preflight":
        error = Failure.from_proto(message.error) if message.HasField("error") else None
        fields = to_plain(message, but="error") | {"arguments": decode(message.arguments or "null")}
        return cls(**fields, error=error)


class Candidate(msgspec.Struct):
    name: str
    score: float
    usable: bool
    blocked_by: str | None
    blocked_because: str
    display_name: str
    description: str
    version: str
    effect: str
    input_schema: dict[str, Any] | None
    health: str
    cost: float
    latency_ms: int
    success_rate: float | None
    fallbacks: int
    alternatives: list[str]
    unmet_dependencies: list[str]
    missing_arguments: list[str]
    reachability: dict[str, bool]  # context, permission and network
    may_need_approval: bool
    explanation: dict[str, Any] | None
    retry_after: float | None = None  # seconds, if waiting may unblock it
    # Each `capability` and `argument` among the candidates that this read can look up.
    supplies: list[dict[str, str]] = []


class Found(msgspec.Struct):
    match: str | None
    fit: str  # MATCH, SHORTLIST or NOTHING
    message: str
    confidence: float
    router: str
    env: str
    candidates: list[Candidate]

    @classmethod
    def from_proto(cls, message: router_pb2.RouteResponse) -> "Found":
        found = msgspec.convert(to_plain(message), cls)
        found.match = found.match or None
        for candidate in found.candidates:
            candidate.blocked_by = candidate.blocked_by or None
        return found


def plain_health(message: health_pb2.CapabilityHealth) -> dict[str, Any]:
    health = to_plain(message)
    for entrypoint in health["entrypoints"]:
        entrypoint.update(entrypoint.pop("verdict"))
    return health
