"""One call's page: its state, what it waits for, its steps and its waterfall."""

import asyncio
from typing import Any

from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.results import CallRecord
from reach_core.timeline import Event, extent, start_of
from reach_edge.console.inboxes import inbox_rows
from reach_edge.console.masking import masked_record
from reach_edge.console.page_request import Listed, Page, PageRequest, panel
from reach_edge.console.states import OF_A_CALL, state_after, state_of_record

_LONGEST_TRACE = 500


async def call(request: PageRequest) -> Page:
    """By a call's id or a trace's. An ordinary read has events but no record."""
    record, events, steps = await asyncio.gather(
        panel(request.record(request["id"])),
        panel(request.events(_LONGEST_TRACE, id=request["id"])),
        request.steps(request["id"]),
    )
    if isinstance(record, ReachError):
        if record.reason != Reason.NOT_FOUND:
            raise record
        if not (isinstance(events, Listed) and events.rows):
            raise _not_found(request)
    elif steps:
        events = await panel(request.events(_LONGEST_TRACE, id=record.result.trace_id))
    trace: list[Event] = sorted(events.rows, key=start_of) if isinstance(events, Listed) else []
    begin, span = extent(trace) if trace else (0.0, 0.0)
    values = {"events": events, "trace": trace, "begin": begin, "span": span or 1.0}
    about = (
        _logged(trace) if isinstance(record, ReachError) else await _kept(request, record, steps)
    )
    return Page("call.html", values | about)


def _not_found(request: PageRequest) -> ReachError:
    message = f"You can see no call or trace {shorten(request['id'], 60)!r}."
    if not request.may("ListEvents"):
        message += " Reads, and calls that ended over a day ago, are shown only to operators."
    return ReachError(Reason.NOT_FOUND, message)


async def _kept(
    request: PageRequest, record: CallRecord, steps: list[CallRecord]
) -> dict[str, Any]:
    # Its steps come first, as a run that waits for one is finished by deciding on that one.
    undecided = [e for e in steps if e.state == "UNKNOWN" or e.result.waiting_for == "approval"]
    # Of a step that has no error, the page shows nothing that needs masking.
    failed = await asyncio.gather(*(masked_record(request, e) for e in steps if e.result.error))
    masked = {each.call_id: each for each in failed}
    return {
        "record": await masked_record(request, record),
        "state": state_of_record(record),
        "rows": await inbox_rows(request, [*undecided, record]),
        "steps": [masked.get(each.call_id, each) for each in steps],
    }


def _logged(trace: list[Event]) -> dict[str, Any]:
    calls = [each for each in trace if each["kind"] in OF_A_CALL] or trace
    state = state_after([each for each in calls if each["call_id"] == calls[0]["call_id"]])
    return {"record": None, "first": calls[0], "state": state, "rows": [], "steps": []}
