"""Masks results for display. A result holds the provider's raw text, which no page may show."""

import re
import sys
from typing import Any

from msgspec.structs import replace

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.results import CallRecord, Failure, Outcome, Result
from reach_core.catalog.card import Card
from reach_core.catalog.programs import PROGRAM
from reach_core.masking.redaction import CUT, MASK, Redactor
from reach_core.masking.sensitive import declared_by, inherited_by, is_sensitive
from reach_core.timeline import Event
from reach_edge.console.page_request import Listed, PageRequest, panel

WITHHELD = "(withheld: it might hold a sensitive value)"

# Their messages are Reach's own, or a person's note.
_NOT_FROM_A_PROVIDER = (Reason.APPROVAL_DENIED, Reason.NOT_APPLIED, Reason.EXPIRED)
_has_hidden_part = re.compile(rf'{re.escape(MASK)}|"{CUT}":|"{CUT} \d+ more"').search
_MAX_STEPS = 200


async def masked_result(
    request: PageRequest, name: str, arguments: dict[str, Any], result: Result
) -> Result:
    """The result of a call that the user has just made, whose arguments are at hand."""
    card = _card(request, result.env, name, result.version)
    if card and card.flow and result.error:  # a step may have got a secret from an earlier one
        record = await panel(request.record(result.call_id))
        if isinstance(record, CallRecord):
            return (await masked_record(request, record)).result
    confirmed = request.caller.session.arguments if request.caller.session else {}
    return _masked(request, card, confirmed | arguments, result)


async def masked_record(request: PageRequest, record: CallRecord) -> CallRecord:
    """Mask a stored call, whose answer may repeat a secret from its arguments.

    The ledger does not keep those secrets, so they cannot be searched for now. Such an answer is
    taken from the audit log, which masked it when the call was made.
    """
    result = record.result
    if record.capability == PROGRAM and result.outcome is not Outcome.PENDING:
        return replace(record, result=_of_a_program(request, result))
    card = _card(request, record.env, record.capability, result.version)
    shown = _masked(request, card, record.arguments, result)
    quotes = result.error is not None and result.error.reason not in _NOT_FROM_A_PROVIDER
    if (quotes or result.data is not None) and await _may_echo(request, card, record):
        logged = await _logged(request, record)
        if shown.error and quotes:
            own_words, colon, _ = shown.error.message.partition(": ")
            shown.error.message = logged.get("message") or own_words + colon + (colon and WITHHELD)
            shown.error.violations = []
        if result.data is not None:
            last = logged.get("attempts", [{}])[-1]
            shown.data = last.get("body", WITHHELD)
    return replace(record, result=shown)


def _of_a_program(request: PageRequest, result: Result) -> Result:
    """Its data, its printing and its error may each hold anything that it had in hand."""
    shown = _masked(request, None, None, replace(result, data=None, note="", warnings=[]))
    shown.data = None if result.data is None else WITHHELD
    shown.error = result.error and Failure(result.error.reason, f"The program failed. {WITHHELD}")
    return shown


def _card(request: PageRequest, env: str, name: str, version: str) -> Card | None:
    scope = request.catalog.scope(request.caller.workspace, env)
    pinned = f"{name.partition('@')[0]}@{version.partition('.')[0]}"
    entry = scope.find(pinned if version else name, request.caller)
    return entry.card if entry else None


def _redactor(
    request: PageRequest, card: Card | None, arguments: dict[str, Any] | None
) -> Redactor:
    names: frozenset[str] = frozenset()
    if card:
        scope = request.catalog.scope(request.caller.workspace, card.spec.env)
        names = declared_by(card).in_call(arguments) | inherited_by(scope, card)
    redactor = Redactor(names, arguments)
    redactor.search()
    return redactor


def _masked(
    request: PageRequest, card: Card | None, arguments: dict[str, Any] | None, result: Result
) -> Result:
    """Only what pages use is copied, so that no other part of a result can reach one raw."""
    redactor, data = _redactor(request, card, arguments), result.data
    if card and data is not None:
        redactor.expect(declared_by(card), data, sys.maxsize)
        data = MASK if declared_by(card).whole_answer else data
    error = result.error and Failure(
        result.error.reason,
        redactor.message(result.error.message),
        [replace(each, message=redactor.message(each.message)) for each in result.error.violations],
        result.error.retry_after,
        result.error.alternatives,
    )
    return Result(
        result.outcome,
        data=redactor.uncut(data),
        error=error,
        note=result.note,
        call_id=result.call_id,
        trace_id=result.trace_id,
        entrypoint=result.entrypoint,
        version=result.version,
        used_fallback=result.used_fallback,
        cached=result.cached,
        replayed=result.replayed,
        as_of=result.as_of,
        warnings=[redactor.message(each) for each in result.warnings],
        waiting_for=result.waiting_for,
    )


async def _may_echo(request: PageRequest, card: Card | None, record: CallRecord) -> bool:
    """False only if the call, and each of its steps, surely carried no secret."""
    if card is None or _has_hidden_part(jsontext.encode(record.arguments).decode()):
        return True
    shapes = (card.spec.result, *(each.result for each in card.spec.entrypoints))
    selected = re.findall(r"[\w-]+", " ".join(each.select or "" for each in shapes if each))
    if any(is_sensitive(name, declared_by(card).names) for name in selected):
        return True  # `select` may have renamed a sensitive field
    if not card.flow:
        return False
    steps = await panel(request.calls(_MAX_STEPS, parent=record.call_id))
    if not isinstance(steps, Listed) or steps.next_page:
        return True
    for step in steps.rows:
        if await _may_echo(
            request, _card(request, step.env, step.capability, step.result.version), step
        ):
            return True
    return False


async def _logged(request: PageRequest, record: CallRecord) -> dict[str, Any]:
    """The detail of the event that ended the call. Empty if the user may not read the log."""
    result = record.result
    found = await panel(request.events(50, id=record.call_id, kind="call", outcome=result.outcome))
    events: list[Event] = found.rows if isinstance(found, Listed) else []
    return next((each["detail"] for each in events if not each["detail"].get("replayed")), {})
