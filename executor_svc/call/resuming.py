"""A call in the ledger, as a call again."""

from dataclasses import replace

from agent_reach.resources import Principal
from executor_svc.context import Call, Mode, began_at
from executor_svc.ledger.row import Row
from reach_core.catalog.caller import Caller
from reach_core.executor_api import Invocation


def resumed_call(row: Row, subject_token: str = "") -> Call:
    """Its caller has a name and no rights, until admission looks up those that it has now."""
    stored = row.read_request()
    invocation = Invocation(
        stored.name,
        stored.given,
        row.env,
        timeout=stored.timeout,
        intent=stored.intent,
        traceparent=stored.traceparent,
        trace_id=stored.trace_id,
        expected_version=stored.expected_version,
        defer=stored.defer,
    )
    assert stored.origin is not None
    nobody = Caller.of(row.workspace, Principal(name="nobody"))
    named = replace(nobody, principal=row.principal, end_user=row.end_user, origin=stored.origin)
    call = Call(
        replace(named, subject_token=subject_token) if subject_token else named,
        invocation,
        Mode.RESUMED,
    )
    call.id, call.key, call.env = row.id, row.key or "", row.env
    call.depth, call.sensitive = stored.depth, stored.sensitive
    call.of_program, call.began = stored.of_program, began_at(row.id)
    call.named = stored.named
    call.large = stored.size or call.large
    return call
