"""A finished call as events. Free of I/O, and on the path of every call."""

from time import monotonic, time
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.results import Failure, Result
from executor_svc.answers.detecting import ON_THE_LOOP_BYTES, first_characters, undetected
from executor_svc.context import Call
from executor_svc.events.drift import DriftFilter
from executor_svc.events.event import Event, confirmation
from reach_core.catalog.card import Card
from reach_core.catalog.policies import refusing_policy
from reach_core.dialogue import Asked, action_of
from reach_core.masking.redaction import MASK, Redactor, cut
from reach_core.masking.sensitive import declared_by

_ANSWER_ROOM = 400
_FAULT_ROOM = 1500
_MOST_ATTEMPTS = 32
_MOST_WARNINGS = 10
_LONGEST_INTENT = 1000
_LONGEST_NAME = 200


class _CardInfo:
    """What is worked out once for a card, and forgotten with it."""

    def __init__(self, card: Card) -> None:
        self.sensitive = declared_by(card)
        self.addresses = [cut(endpoint.plan.address, 500) for endpoint in card.endpoints]
        self.drift = DriftFilter()


_infos: WeakKeyDictionary[Card, _CardInfo] = WeakKeyDictionary()


def shown_arguments(call: Call) -> Any:
    return _shown(call.card, _redactor_of(call, _info_of(call.card) if call.card else None))


def shown_intent(
    card: Card, arguments: dict[str, Any], intent: str, inherited: frozenset[str]
) -> str:
    return intent and _redactor(_info_of(card), arguments, inherited).callers_text(
        intent, _LONGEST_INTENT
    )


def events_of(call: Call, result: Result) -> list[Event]:
    caller, invocation, card = call.caller, call.invocation, call.card
    info = _info_of(card) if card else None
    redactor = _redactor_of(call, info)
    if invocation.program and result.replayed:  # its words may quote any answer
        failed = result.error and Failure(result.error.reason, "The program failed.")
        result = replace(result, error=failed, note="", warnings=[])
    error = result.error
    detail = {"name": cut(invocation.name, _LONGEST_NAME), "arguments": _shown(card, redactor)}
    if error or result.warnings or call.asked or len(call.attempts) > 1:
        redactor.search()
    if version := result.version or call.version:
        detail["version"] = version
    if invocation.intent:
        detail["intent"] = redactor.callers_text(invocation.intent, _LONGEST_INTENT)
    if caller.origin.key_id:
        detail["key_id"] = caller.origin.key_id
    if caller.session:
        detail["session"] = caller.session.id
        detail["task"] = redactor.callers_text(caller.session.task, _LONGEST_INTENT)
    if caller.chain:
        detail["chain"] = caller.chain
    if invocation.env and not call.env:
        detail["asked_env"] = cut(invocation.env, _LONGEST_NAME)
    # Before the message, which may quote a field that only a body shows to be sensitive.
    attempts = _attempts(call, info, redactor) if call.attempts else None
    if error:
        said = error.reason if call.is_confidential else undetected(call.detecting, error.message)
        detail["message"] = redactor.message(said)
    if result.cached:
        detail["cached"] = True
    if result.waiting_for:
        detail["waiting_for"] = result.waiting_for
    if result.note and not result.ok:
        detail["note"] = redactor.message(result.note)
    if result.warnings and not call.is_confidential:
        detail["warnings"] = [redactor.message(each) for each in result.warnings[:_MOST_WARNINGS]]
    if call.asked:
        detail["questions"] = [_question(each, redactor) for each in call.asked[:_MOST_ATTEMPTS]]
    if (dialogue := invocation.dialogue) and dialogue.responses:
        detail["answers"] = [*map(action_of, dialogue.responses.values())][:_MOST_ATTEMPTS]
    if error and error.reason == Reason.POLICY_DENIED and (name := refusing_policy(error.message)):
        detail["policy"] = name
    if result.used_fallback or result.replayed or len(call.attempts) > 1:
        detail = _counts(call, result) | detail
    if attempts:  # must be the last field: `rollup.py` detects attempts by the end of the text
        detail["attempts"] = attempts
    end_user, now = caller.end_user, monotonic()
    event = Event(
        time(),
        caller.workspace,
        call.env,
        "call",
        result.call_id or call.id,
        call.trace_id,
        caller.principal,
        # PostgreSQL takes no NUL in text. In `detail`, JSON spells it out.
        end_user and cut(end_user, _LONGEST_INTENT).replace("\0", "\ufffd"),
        card.name if card else "",
        str(result.outcome),
        str(error.reason) if error else "",
        (now - call.started) * 1000,
        call.cost,
        jsontext.encode(detail).decode(),
    )
    events = [event]
    if call.was_declined:
        declined = confirmation(caller.principal, False) | {"arguments": detail["arguments"]}
        events.append(event._replace(kind="approval", detail=jsontext.encode(declined).decode()))
    if call.answer_warnings and info and not call.is_confidential:
        for finding in info.drift.unreported(caller.workspace, call.answer_warnings, now):
            text = jsontext.encode({"version": version, "message": redactor.message(finding)})
            events.append(
                event._replace(kind="drift", duration_ms=0.0, cost=0.0, detail=text.decode())
            )
    return events


def _counts(call: Call, result: Result) -> dict[str, Any]:
    """These must be the first fields, in this order: `rollup.py` reads the start of the text."""
    counts = {
        "retries": len(call.attempts) - len({each.entrypoint for each in call.attempts}),
        "used_fallback": result.used_fallback and bool(call.attempts),
        "replayed": result.replayed,
    }
    return {name: value for name, value in counts.items() if value}


def _question(asked: Asked, redactor: Redactor) -> dict[str, str]:
    shown = {"method": cut(str(asked.question.get("method")), _LONGEST_NAME)}
    if isinstance(params := asked.question.get("params"), dict):
        if isinstance(message := params.get("message"), str):
            shown["message"] = redactor.message(message)
        if isinstance(url := params.get("url"), str):  # its query is often a token
            shown["url"] = redactor.message(url.partition("?")[0].partition("#")[0])
    return shown | ({"action": asked.action} if asked.action else {})


def _attempts(call: Call, info: _CardInfo | None, redactor: Redactor) -> list[dict[str, Any]]:
    shown = []
    for attempt, (target, answer) in zip(call.attempts, call.exchanges, strict=True):
        own = info if info and target.card is call.card else _info_of(target.card)
        fields: dict[str, Any] = {
            "entrypoint": attempt.entrypoint,
            "address": own.addresses[target.endpoint.position],
            "delivery": attempt.delivery,
            "status": attempt.status,
            "duration_ms": attempt.duration_ms,
        }
        if answer.data is not None and call.logs_answers:
            room = _FAULT_ROOM if attempt.reason else _ANSWER_ROOM
            redactor.expect(own.sensitive, answer.data, room)
            secret = own.sensitive.whole_answer and not attempt.reason
            body = answer.data
            if call.detecting:  # before it is cut, which could leave too little of a number to find
                body = undetected(call.detecting, first_characters(body, ON_THE_LOOP_BYTES))
            fields["body"] = MASK if secret else redactor.body(body, room)
        if attempt.reason:
            said = "" if call.is_confidential else undetected(call.detecting, attempt.message)
            fields["reason"], fields["message"] = attempt.reason, redactor.message(said)
        shown.append(fields)
    return shown[-_MOST_ATTEMPTS:]


def _info_of(card: Card) -> _CardInfo:
    try:
        return _infos[card]
    except KeyError:
        return _infos.setdefault(card, _CardInfo(card))


def _redactor_of(call: Call, info: _CardInfo | None) -> Redactor:
    return _redactor(info, call.undetected or call.arguments, call.sensitive)


def _redactor(
    info: _CardInfo | None, arguments: dict[str, Any] | None, inherited: frozenset[str]
) -> Redactor:
    own = info.sensitive.in_call(arguments) if info else frozenset()
    return Redactor(own | inherited if inherited else own, arguments)


def _shown(card: Card | None, redactor: Redactor) -> Any:
    if card is None and redactor.arguments:
        # The card is unknown, so any argument might be sensitive.
        return dict.fromkeys(redactor.arguments, MASK)
    return redactor.arguments
