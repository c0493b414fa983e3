"""The audit log's calls, each as it stands now rather than as it was first logged."""

import asyncio
from datetime import UTC
from typing import Any, NamedTuple

from agent_reach.durations import parse_moment
from agent_reach.errors import ReachError, Reason, shorten
from reach_core.timeline import Event
from reach_edge.console.page_request import Listed, Page, PageRequest, address_of, panel
from reach_edge.console.states import OF_A_CALL, UNSETTLED, CallState, state_after, state_of_record

_PAGE_SIZE = 50
_MOST_READS = 5
_FILTERS = ("env", "capability", "principal", "end_user", "outcome", "reason")
_TIMES = ("since", "until")
_LAST_SECOND = 253_402_300_799  # of a protobuf timestamp


class LoggedCall(NamedTuple):
    event: Event
    state: CallState


async def log(request: PageRequest) -> Page | str:
    if wanted := request["id"].strip():
        return address_of(wanted)
    return Page("calls.html", {"calls": await panel(_filtered(request))})


async def _filtered(request: PageRequest) -> Listed:
    if unknown := sorted(request.fields.keys() - {*_FILTERS, *_TIMES, "id", "after"}):
        known = ", ".join([*_FILTERS, *_TIMES])
        message = f"There is no filter {shorten(unknown[0], 40)!r}. The filters are {known}."
        raise ReachError(Reason.INVALID_REQUEST, message)
    filters: dict[str, Any] = {name: request[name].strip() for name in _FILTERS}
    filters |= {name: _moment(request, name) for name in _TIMES if request[name].strip()}
    return await logged_calls(request, _PAGE_SIZE, request["after"], **filters)


def _moment(request: PageRequest, name: str) -> dict[str, int]:
    try:
        seconds = parse_moment(request[name].strip(), request.now, UTC)
    except ValueError as error:
        raise ReachError(Reason.INVALID_REQUEST, f"{name.capitalize()}: {error}") from None
    return {"seconds": min(max(int(seconds), 0), _LAST_SECOND)}


async def logged_calls(request: PageRequest, size: int, after: str = "", **filters: Any) -> Listed:
    """About `size` calls, newest first. The filter `outcome` means the present one."""
    outcome = filters.get("outcome", "").upper()
    # A denial or a resolution ends a call, and logs no `call` event.
    kind = "" if filters.get("reason") or outcome not in ("", *UNSETTLED) else "call"
    rows: list[LoggedCall] = []
    seen: set[str] = set()
    for _ in range(_MOST_READS):
        found = await request.events(size, after, kind=kind, **filters)
        events = []
        for each in found.rows:
            is_outdated = each["outcome"] in UNSETTLED and each["call_id"] in seen
            if each["kind"] in OF_A_CALL and not is_outdated:
                events.append(each)
                seen.add(each["call_id"])
        rows += [e for e in await as_of_now(request, events) if outcome in ("", e.state.outcome)]
        if not (after := found.next_page) or len(rows) >= size:
            break
    return Listed(rows, after)


async def as_of_now(request: PageRequest, events: list[Event]) -> list[LoggedCall]:
    """Each event, with the present state of its call if that had not ended yet."""
    unsettled = sorted({each["call_id"] for each in events if each["outcome"] in UNSETTLED})
    records = (await request.calls(len(unsettled), call_ids=unsettled)).rows if unsettled else []
    states = {each.call_id: state_of_record(each) for each in records}
    forgotten = [each for each in unsettled if each not in states]
    histories = await asyncio.gather(*(request.events(_PAGE_SIZE, id=each) for each in forgotten))
    for call_id, history in zip(forgotten, histories, strict=True):
        if own := [each for each in history.rows if each["kind"] in OF_A_CALL]:
            states[call_id] = state_after(own)
    return [
        LoggedCall(e, (e["outcome"] in UNSETTLED and states.get(e["call_id"])) or state_after([e]))
        for e in events
    ]
