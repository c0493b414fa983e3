"""The one error type. Callers branch on `reason`; the message says what to change."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from enum import StrEnum

import msgspec


class Reason(StrEnum):
    UNAUTHENTICATED = "UNAUTHENTICATED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    NOT_FOUND = "NOT_FOUND"
    DISABLED = "DISABLED"
    RETIRED = "RETIRED"
    END_USER_REQUIRED = "END_USER_REQUIRED"
    CONNECTION_REQUIRED = "CONNECTION_REQUIRED"
    BUDGET_SPENT = "BUDGET_SPENT"
    ENV_REQUIRED = "ENV_REQUIRED"
    INVALID_REQUEST = "INVALID_REQUEST"
    INVALID_RESOURCE = "INVALID_RESOURCE"
    INVALID_ARGUMENTS = "INVALID_ARGUMENTS"
    MISSING_ARGUMENTS = "MISSING_ARGUMENTS"
    PREREQUISITE_FAILED = "PREREQUISITE_FAILED"
    POLICY_DENIED = "POLICY_DENIED"
    APPROVAL_DENIED = "APPROVAL_DENIED"
    INPUT_REQUIRED = "INPUT_REQUIRED"
    EXPIRED = "EXPIRED"
    QUOTA_EXCEEDED = "QUOTA_EXCEEDED"
    OVERLOADED = "OVERLOADED"
    IDEMPOTENCY_KEY_REQUIRED = "IDEMPOTENCY_KEY_REQUIRED"
    IDEMPOTENCY_KEY_REUSED = "IDEMPOTENCY_KEY_REUSED"
    POSSIBLE_DUPLICATE = "POSSIBLE_DUPLICATE"
    LOCKED = "LOCKED"
    INTERRUPTED = "INTERRUPTED"
    CANCELLED = "CANCELLED"
    NOT_APPLIED = "NOT_APPLIED"
    CONFLICT = "CONFLICT"
    LEASE_EXPIRED = "LEASE_EXPIRED"
    UNAVAILABLE = "UNAVAILABLE"
    CIRCUIT_OPEN = "CIRCUIT_OPEN"
    TIMEOUT = "TIMEOUT"
    DELEGATION_REFUSED = "DELEGATION_REFUSED"
    OUT_OF_SCOPE = "OUT_OF_SCOPE"
    REJECTED = "REJECTED"
    PROVIDER_ERROR = "PROVIDER_ERROR"
    PROGRAM_ERROR = "PROGRAM_ERROR"
    PARTLY_APPLIED = "PARTLY_APPLIED"
    INCOMPLETE = "INCOMPLETE"
    UPSTREAM_ERROR = "UPSTREAM_ERROR"
    CREDENTIAL_FAILED = "CREDENTIAL_FAILED"
    STALE_DATA = "STALE_DATA"
    SCHEMA_MISMATCH = "SCHEMA_MISMATCH"
    ASSERTION_FAILED = "ASSERTION_FAILED"
    EGRESS_DENIED = "EGRESS_DENIED"
    INTERNAL = "INTERNAL"


class Violation(msgspec.Struct, frozen=True):
    path: str
    message: str


class ReachError(Exception):
    """Reach refused a request or could not be reached. A call that fails is a `Result` instead."""

    def __init__(
        self,
        reason: str,
        message: str,
        *,
        violations: Sequence[Violation] = (),
        retry_after: float | None = None,
        alternatives: Sequence[str] = (),
        url: str = "",
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.violations = list(violations)
        self.retry_after = retry_after
        self.alternatives = list(alternatives)
        self.url = url


def pointer(path: Iterable[str | int]) -> str:
    """The JSON pointer of a path."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(word[:200].casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
