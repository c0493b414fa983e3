"""What each `Reason` means to HTTP and gRPC, the breaker, the cache and the reports."""

from enum import Enum, auto
from typing import NamedTuple

from agent_reach.errors import Reason


class Cause(Enum):
    """What went wrong, as far as the rest of Reach needs to know."""

    CALLER = auto()  # a mistake in the call, or one of Reach's rules
    REFUSAL = auto()  # the provider declined the request
    OUTAGE = auto()  # the provider could not serve
    FAULT = auto()  # anything else that is not the caller's doing


class Sign(Enum):
    """What an attempt that ended for this reason tells the breaker of the provider."""

    UP = auto()
    DOWN = auto()
    NOTHING = auto()


class ReasonMeaning(NamedTuple):
    http_status: int
    cause: Cause
    sign: Sign = Sign.DOWN
    # The name of the gRPC status, where the reason ends an RPC instead of a call.
    rpc_status: str = "FAILED_PRECONDITION"

    @property
    def is_refusal(self) -> bool:
        """It is not retried, does not fall back and names no alternatives."""
        return self.cause is Cause.REFUSAL

    @property
    def is_outage(self) -> bool:
        """A card's `stale_if_error` may answer from the cache."""
        return self.cause is Cause.OUTAGE

    @property
    def is_fault(self) -> bool:
        """Reports count it against the capability."""
        return self.cause in (Cause.OUTAGE, Cause.FAULT)


MEANINGS: dict[str, ReasonMeaning] = {
    Reason.UNAUTHENTICATED: ReasonMeaning(401, Cause.CALLER, rpc_status="UNAUTHENTICATED"),
    Reason.PERMISSION_DENIED: ReasonMeaning(403, Cause.CALLER, rpc_status="PERMISSION_DENIED"),
    Reason.NOT_FOUND: ReasonMeaning(404, Cause.CALLER, rpc_status="NOT_FOUND"),
    Reason.DISABLED: ReasonMeaning(410, Cause.CALLER),
    Reason.RETIRED: ReasonMeaning(410, Cause.CALLER),
    Reason.END_USER_REQUIRED: ReasonMeaning(403, Cause.CALLER),
    # A refusal, so that no fallback acts through a shared account instead.
    Reason.CONNECTION_REQUIRED: ReasonMeaning(403, Cause.REFUSAL, Sign.NOTHING),
    Reason.BUDGET_SPENT: ReasonMeaning(403, Cause.CALLER),
    Reason.ENV_REQUIRED: ReasonMeaning(400, Cause.CALLER, rpc_status="INVALID_ARGUMENT"),
    Reason.INVALID_REQUEST: ReasonMeaning(400, Cause.CALLER, rpc_status="INVALID_ARGUMENT"),
    Reason.INVALID_RESOURCE: ReasonMeaning(400, Cause.CALLER, rpc_status="INVALID_ARGUMENT"),
    Reason.INVALID_ARGUMENTS: ReasonMeaning(400, Cause.CALLER),
    Reason.MISSING_ARGUMENTS: ReasonMeaning(400, Cause.CALLER),
    Reason.PREREQUISITE_FAILED: ReasonMeaning(424, Cause.CALLER),
    Reason.POLICY_DENIED: ReasonMeaning(403, Cause.CALLER),
    Reason.APPROVAL_DENIED: ReasonMeaning(403, Cause.CALLER),
    Reason.INPUT_REQUIRED: ReasonMeaning(422, Cause.REFUSAL, Sign.UP),
    Reason.EXPIRED: ReasonMeaning(410, Cause.CALLER),
    Reason.QUOTA_EXCEEDED: ReasonMeaning(429, Cause.CALLER),
    Reason.IDEMPOTENCY_KEY_REQUIRED: ReasonMeaning(400, Cause.CALLER),
    Reason.IDEMPOTENCY_KEY_REUSED: ReasonMeaning(422, Cause.CALLER),
    Reason.POSSIBLE_DUPLICATE: ReasonMeaning(409, Cause.CALLER),
    Reason.LOCKED: ReasonMeaning(409, Cause.CALLER),
    Reason.CANCELLED: ReasonMeaning(502, Cause.CALLER, Sign.NOTHING),
    Reason.NOT_APPLIED: ReasonMeaning(502, Cause.CALLER),
    Reason.PROGRAM_ERROR: ReasonMeaning(422, Cause.CALLER),
    Reason.PARTLY_APPLIED: ReasonMeaning(422, Cause.CALLER),
    Reason.LEASE_EXPIRED: ReasonMeaning(409, Cause.CALLER, rpc_status="ABORTED"),
    Reason.DELEGATION_REFUSED: ReasonMeaning(403, Cause.CALLER, Sign.NOTHING),
    # Not a refusal that ends the call: another agent may take the task.
    Reason.OUT_OF_SCOPE: ReasonMeaning(422, Cause.CALLER, Sign.UP),
    Reason.REJECTED: ReasonMeaning(422, Cause.REFUSAL, Sign.UP),
    Reason.CONFLICT: ReasonMeaning(409, Cause.REFUSAL, Sign.UP),
    Reason.PROVIDER_ERROR: ReasonMeaning(422, Cause.REFUSAL, Sign.UP),
    Reason.INCOMPLETE: ReasonMeaning(422, Cause.REFUSAL, Sign.UP),
    Reason.OVERLOADED: ReasonMeaning(429, Cause.OUTAGE),
    Reason.UNAVAILABLE: ReasonMeaning(503, Cause.OUTAGE, rpc_status="UNAVAILABLE"),
    Reason.CIRCUIT_OPEN: ReasonMeaning(503, Cause.OUTAGE),
    Reason.TIMEOUT: ReasonMeaning(504, Cause.OUTAGE, rpc_status="DEADLINE_EXCEEDED"),
    Reason.UPSTREAM_ERROR: ReasonMeaning(502, Cause.OUTAGE),
    # The provider is up, and the prober judges its data.
    Reason.STALE_DATA: ReasonMeaning(502, Cause.OUTAGE, Sign.UP),
    Reason.CREDENTIAL_FAILED: ReasonMeaning(502, Cause.FAULT),
    Reason.SCHEMA_MISMATCH: ReasonMeaning(502, Cause.FAULT),
    Reason.ASSERTION_FAILED: ReasonMeaning(502, Cause.FAULT),
    Reason.EGRESS_DENIED: ReasonMeaning(403, Cause.FAULT, Sign.NOTHING),
    Reason.INTERRUPTED: ReasonMeaning(500, Cause.FAULT),
    Reason.INTERNAL: ReasonMeaning(500, Cause.FAULT, rpc_status="INTERNAL"),
}
_UNKNOWN_REASON = ReasonMeaning(502, Cause.CALLER)


def meaning_of(reason: str) -> ReasonMeaning:
    return MEANINGS.get(reason, _UNKNOWN_REASON)
