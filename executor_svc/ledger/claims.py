"""A call as the ledger is asked to claim it. Free of I/O."""

from time import monotonic, time

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, Violation, pointer
from agent_reach.jsontext import as_text
from agent_reach.repeat_keys import repeated_call
from executor_svc.context import Call, Mode
from executor_svc.events.audit import shown_arguments, shown_intent
from executor_svc.fingerprints import fingerprint
from executor_svc.ledger.large_arguments import abridged
from executor_svc.ledger.row import Row, StoredCall
from executor_svc.ledger.rules import Claim
from reach_core.access.decision import Decision
from reach_core.catalog.inputs import invalid_arguments
from reach_core.expressions import EvaluationError

# A claim outlasts its call by this much, for the check that may follow and for the settlement.
CLAIM_MARGIN = 5.0


def unadmitted_draft(call: Call) -> Row:
    """Enough to look a key up, for a call that admission refused."""
    caller, invocation = call.caller, call.invocation
    given = call.unresolved or call.given
    asked = call.scoped("request", invocation.name, given, invocation.expected_version)
    return Row(
        call.id,
        caller.workspace,
        call.env,
        caller.principal,
        caller.end_user,
        "",
        1,
        call.key or None,
        asked,
        "",
        None,
    )


def claim_for(call: Call, decision: Decision, owner: str) -> Claim:
    """Raises the `ReachError` that refuses the call."""
    card, invocation = decision.card, call.invocation
    # A step is sent once, and its id is the key that its provider gets.
    if card.spec.require_key and not (call.key or call.depth):
        raise ReachError(
            Reason.IDEMPOTENCY_KEY_REQUIRED,
            f"{card.name} needs an idempotency key: any text that names this one write.",
        )
    request = StoredCall(
        invocation.name,
        call.trace_id,
        card.spec.version,
        shown_arguments(call),
        shown_intent(card, decision.arguments, invocation.intent, call.sensitive),
        invocation.expected_version,
        invocation.defer or 0.0,
    )
    request.request_id = invocation.request_id
    if (dialogue := invocation.dialogue) and dialogue.round:
        request.continues = dialogue.round.call_id
    judgement = decision.judgement
    if call.depth:
        request.timeout, request.depth = invocation.timeout, call.depth
        request.named = [*call.named]
    if card.flow:
        request.workflow = card.text.decode()
    request.program, request.of_program = invocation.program, call.of_program
    if invocation.program:
        request.began = time()
    if (
        call.depth
        or call.mode is Mode.RESUMED
        or invocation.program
        or card.flow
        or invocation.defer
        or card.verify
        or (judgement and not judgement.is_plain)
    ):
        if call.large:
            request.size, request.arguments = call.large, abridged(decision.arguments)
        else:
            request.given = "" if invocation.program else jsontext.encode(call.given).decode()
            request.arguments = decision.arguments
        request.sensitive = call.sensitive
        request.origin, request.traceparent = call.caller.origin, invocation.traceparent[:55]
    draft = unadmitted_draft(call)
    draft.capability, draft.is_write = card.name, int(not card.is_read)
    draft.key = None if card.is_read else draft.key
    draft.fingerprint = call.scoped(
        "call", card.name, decision.arguments, invocation.expected_version
    )
    draft.lock = _lock(call, decision)
    draft.revision = decision.revision if request.arguments is not None else ""
    draft.request = jsontext.encode(request).decode()
    seconds = call.deadline - monotonic() + CLAIM_MARGIN
    seconds += max((each.spec.timeout for each in decision.screens if each.spec.ask), default=0.0)
    wanted = Claim(draft, owner, seconds, judgement, card.allows_repeats, request.defer)
    wanted.repeated = repeated_call(invocation.idempotency_key)
    wanted.continues, wanted.of_program = request.continues, call.of_program
    if dialogue and not (card.is_tool or invocation.listener or request.continues):
        wanted.is_collected = True
    wanted.hung_up = lambda: call.hung_up
    return wanted


def _lock(call: Call, decision: Decision) -> str | None:
    if (field := decision.card.lock) is None:
        return None
    try:
        resource = field.of(decision.arguments)
    except EvaluationError:
        resource = None
    if resource is None:
        fault = Violation(pointer(field.text.split(".")), "is required, as it names the resource")
        raise invalid_arguments([fault])
    # Shared by all callers and cards. As text, so that order 7 and order "7" are one resource.
    return fingerprint(["lock", call.caller.workspace, call.env, field.text, as_text(resource)])
