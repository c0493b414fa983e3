"""What a gRPC status means. Free of I/O."""

from grpc import StatusCode as Code

from agent_reach.errors import Reason
from agent_reach.results import Delivery
from executor_svc.adapters.base import Answer

# The code's usual HTTP status, its reason, and whether a write may have been applied.
_MEANINGS = {
    Code.INVALID_ARGUMENT: (400, Reason.REJECTED, False),
    Code.FAILED_PRECONDITION: (400, Reason.REJECTED, False),
    Code.OUT_OF_RANGE: (400, Reason.REJECTED, False),
    Code.PERMISSION_DENIED: (403, Reason.REJECTED, False),
    Code.NOT_FOUND: (404, Reason.REJECTED, False),
    Code.ALREADY_EXISTS: (409, Reason.REJECTED, False),
    Code.ABORTED: (409, Reason.CONFLICT, False),
    Code.UNAUTHENTICATED: (401, Reason.CREDENTIAL_FAILED, False),
    Code.UNIMPLEMENTED: (501, Reason.UPSTREAM_ERROR, False),
    # Unlike HTTP's 429, this is also what becomes of a good reply that is too large.
    Code.RESOURCE_EXHAUSTED: (429, Reason.UNAVAILABLE, True),
    Code.UNAVAILABLE: (503, Reason.UNAVAILABLE, True),
    Code.DEADLINE_EXCEEDED: (504, Reason.TIMEOUT, True),
    Code.CANCELLED: (499, Reason.UPSTREAM_ERROR, True),
}
_SERVER_FAULT = (500, Reason.UPSTREAM_ERROR, True)
# A broken connection and our own deadline give these too, so they prove no answer.
_MAYBE_OURS = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.CANCELLED)


def classify(code: Code, details: str | None, *, after_items: bool = False) -> Answer:
    """The failure of a call that went out on a connected channel."""
    status, reason, in_doubt = _MEANINGS.get(code, _SERVER_FAULT)
    if after_items and not in_doubt:  # too late for a refusal: the provider has begun
        status, reason, in_doubt = _SERVER_FAULT
    return Answer(
        Delivery.MAYBE_SENT if code in _MAYBE_OURS else Delivery.ANSWERED,
        reason,
        f"The call ended with {code.name}",
        status,
        data=details or None,
        in_doubt=in_doubt,
        retryable=code in (*_MAYBE_OURS, Code.RESOURCE_EXHAUSTED),
    )
