"""The limits on what a caller sends, the same over gRPC, HTTP and MCP."""

from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, Violation
from agent_reach.limits import LONGEST_DEFERRAL, MAX_ARGUMENT_BYTES, TOO_LARGE
from reach_core.catalog.inputs import invalid_arguments
from reach_core.executor_api import Invocation
from reach_core.expressions import selection
from reach_core.value_count import MAX_ARGUMENT_VALUES, check_values

MAX_KEY_CHARACTERS = 255
MAX_INTENT_CHARACTERS = 4000


def read_request(call: Invocation) -> dict[str, Any]:
    """The arguments. Raises the `ReachError` that refuses the call."""
    version = call.expected_version
    if max(len(call.idempotency_key), len(version)) > MAX_KEY_CHARACTERS:
        raise _bad(f"A key or an expected version has at most {MAX_KEY_CHARACTERS} characters.")
    if version and not (version.isascii() and version.isprintable()):
        raise _bad("An expected version is printable ASCII, as an ETag is.")
    if not 0 <= (call.defer or 0) <= LONGEST_DEFERRAL:
        raise _bad("A call can be deferred for at most 7 days.")
    if call.view.select:
        selection(call.view.select)
    if call.intent:
        call.intent = call.intent[:MAX_INTENT_CHARACTERS]
    try:
        if len(call.arguments) > MAX_ARGUMENT_BYTES:
            raise ValueError(f"they are {TOO_LARGE}")
        check_values(call.arguments, MAX_ARGUMENT_VALUES)
        arguments = jsontext.decode_data(call.arguments) if call.arguments else {}
        if not isinstance(arguments, dict):
            raise ValueError('they must be a JSON object, like {"sku": "AB1"}')
    except ValueError as error:
        raise invalid_arguments([Violation("", str(error))]) from None
    return arguments


def _bad(message: str) -> ReachError:
    return ReachError(Reason.INVALID_REQUEST, message)
