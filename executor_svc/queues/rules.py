"""What a message asks for, and what becomes of its result. Free of I/O."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from agent_reach import jsontext
from agent_reach.durations import parse_duration
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.reasons import meaning_of
from agent_reach.results import Failure, Outcome, Result
from executor_svc.ledger.queries import KEPT_FOR
from reach_core.executor_api import Invocation, View

# The hour allows for the clocks of NATS, the executor and the database to differ.
_SURELY_KEPT_FOR = KEPT_FOR - 3600.0
_LONGEST_BACKOFF, _LONGEST_PAUSE = 60.0, 3600.0
# Without an attempt, these may mean that the ledger was not asked about an earlier delivery.
UNASKED = (Reason.OVERLOADED, Reason.UNAVAILABLE)
_TOO_LARGE = "The result is too large for a message, so its data is left out."

FORGOTTEN = Failure(
    Reason.EXPIRED,
    "The message is too old for Reach to know whether an earlier delivery was applied, so nothing "
    "was sent. Check `reach audit` or the provider, and publish it again if it was not.",
)


class Message(NamedTuple):
    stream: str
    sequence: int
    published: float
    deliveries: int
    headers: Mapping[str, str]
    # The subject that takes its acknowledgement.
    reply: str

    @property
    def id(self) -> str:
        return self.headers.get("Nats-Msg-Id", "")

    @property
    def place(self) -> str:
        """The time tells it from a message of an earlier stream of the same name."""
        return f"nats:{self.stream}:{self.sequence}:{self.published:.6f}"


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    # Left as text, so that the executor reads its numbers as it does for any caller.
    arguments: msgspec.Raw = msgspec.Raw()
    intent: str = ""
    select: str = ""
    expected_version: str = ""
    timeout: str = ""
    defer: str = ""


def invocation_of(message: Message, body: bytes, env: str) -> Invocation:
    """Raises INVALID_REQUEST."""
    try:
        asked = msgspec.json.decode(body, type=_Body)
        return Invocation(
            asked.name,
            bytes(asked.arguments),
            env,
            idempotency_key=message.id or message.place,
            timeout=parse_duration(asked.timeout) if asked.timeout else None,
            intent=asked.intent,
            traceparent=message.headers.get("traceparent", ""),
            expected_version=asked.expected_version,
            defer=parse_duration(asked.defer) if asked.defer else 0.0,
            view=View(asked.select),
        )
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ReachError(
            Reason.INVALID_REQUEST,
            f"The message cannot be read: {shorten(str(error), 200)}. "
            'Send JSON like {"name": "order.refund", "arguments": {"order_id": "A1"}}.',
        ) from None


def may_be_forgotten(message: Message, consumer_created: float, now: float) -> bool:
    """Whether it may have been applied so long ago that the ledger no longer has its key."""
    may_have_come_before = message.deliveries > 1 or message.published < consumer_created
    return may_have_come_before and now - message.published > _SURELY_KEPT_FOR


def retry_pause(result: Result, deliveries: int, retries: int) -> float | None:
    """How long until the message is delivered again, or None if this result is its last."""
    error = result.error
    if error is None or result.may_stand or result.replayed:
        return None
    is_unasked = error.reason in UNASKED and not result.attempts
    may_pass = bool(error.retry_after) or meaning_of(error.reason).is_outage
    if not (is_unasked or (may_pass and deliveries <= retries)):
        return None
    backoff = min(2.0 ** min(deliveries - 1, 10), _LONGEST_BACKOFF)
    return min(max(backoff, error.retry_after or 0.0), _LONGEST_PAUSE)


def result_headers(message: Message, result: Result) -> dict[str, str]:
    return {
        # The stream drops the same outcome of a redelivery, and keeps a different one.
        "Nats-Msg-Id": f"{message.place}:{result.outcome}",
        "Reach-Outcome": result.outcome.value,
        "Reach-Sequence": str(message.sequence),
        # A longer id is no key, and must not crowd out the result that says so.
        **({"Reach-Message-Id": message.id[:255]} if message.id else {}),
    }


def encode(result: Result) -> bytes:
    return jsontext.encode(replace(result, mcp=msgspec.UNSET))


def abridged(result: Result, room: int) -> bytes:
    """Without its data, and then without all but its outcome, reason, id and handle."""
    warnings = [*result.warnings, _TOO_LARGE]
    body = encode(replace(result, data=None, content=[], warnings=warnings))
    if len(body) <= room:
        return body
    error = result.error and Failure(result.error.reason, shorten(result.error.message, 100))
    least = Result(result.outcome, error=error, call_id=result.call_id, more=result.more)
    return encode(replace(least, replayed=result.replayed, warnings=[_TOO_LARGE]))


def failed(error: ReachError) -> Result:
    return Result(Outcome.FAILED, error=Failure.of(error))


def covers(pattern: str, subject: str) -> bool:
    """Whether a NATS subject with wildcards matches one without."""
    wanted, tokens = pattern.split("."), subject.split(".")
    if wanted[-1] == ">" and len(tokens) >= len(wanted):
        wanted, tokens = wanted[:-1], tokens[: len(wanted) - 1]
    return len(wanted) == len(tokens) and all(
        each in ("*", token) for each, token in zip(wanted, tokens, strict=True)
    )
