"""A finished call as events. Free of I/O."""

from time import monotonic, time
from typing import Any

from agent_reach import jsontext
from agent_reach.results import Result
from executor_svc.call import Call
from executor_svc.events.event import Event
from reach_core.catalog.card import Card


def shown_arguments(card: Card | None, arguments: dict[str, Any] | None) -> Any:
    return sorted(arguments or ())


def events_of(call: Call, result: Result) -> list[Event]:
    caller = call.caller
    detail = {"arguments": shown_arguments(call.card, call.arguments)}
    return [
        Event(
            time(),
            caller.workspace,
            call.env,
            "call",
            call.id,
            call.trace_id,
            caller.principal,
            caller.end_user,
            call.card.name if call.card else "",
            result.outcome.value,
            str(result.error.reason) if result.error else "",
            (monotonic() - call.started) * 1000,
            call.cost,
            jsontext.encode(detail).decode(),
        )
    ]
