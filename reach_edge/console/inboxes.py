"""The calls that wait for a person, and that person's decisions."""

import asyncio
from collections.abc import Sequence

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason
from agent_reach.results import CallRecord
from reach_edge.console.decisions import InboxRow, Question, row_of, verdict_on
from reach_edge.console.masking import masked_record
from reach_edge.console.page_request import Listed, Page, PageRequest, address_of, panel

_PAGE_SIZE = 50
_MOST_COUNTED = 20
_PARKED = [{"waiting_for": "approval"}]
_UNRESOLVED = [{"state": "UNKNOWN"}, {"waiting_for": "operator"}]
_DEFERRED = [{"waiting_for": "capacity"}]


async def approvals(request: PageRequest) -> Page:
    return Page("approvals.html", {"calls": await _inbox(request, _PARKED)})


async def unresolved(request: PageRequest) -> Page:
    filters = _DEFERRED if request["show"] == "deferred" else _UNRESOLVED
    return Page("unresolved.html", {"calls": await _inbox(request, filters)})


async def waiting(request: PageRequest) -> dict[str, str]:
    """The counts beside the menu's entries."""
    if not request.may("ListCalls"):
        return {}
    inboxes = {"/approvals": _PARKED, "/unresolved": _UNRESOLVED}
    found = await asyncio.gather(
        *(panel(_oldest(request, each, _MOST_COUNTED)) for each in inboxes.values())
    )
    return {path: _count(each) for path, each in zip(inboxes, found, strict=True)}


def _count(found: Listed | ReachError) -> str:
    if isinstance(found, ReachError):
        return "?"
    # A stuck run and the step that it waits on are one job.
    jobs = {e.parent if e.parent and e.state == "UNKNOWN" else e.call_id for e in found.rows}
    return f"{len(jobs)}{'+' * bool(found.next_page)}" if jobs else ""


async def _oldest(
    request: PageRequest, filters: Sequence[dict[str, str]], limit: int, after: str = ""
) -> Listed:
    """One page of the calls that pass any of the filters. A page's token is its last id."""
    pages = await asyncio.gather(
        *(request.calls(limit, after, env=request["env"], oldest_first=True, **e) for e in filters)
    )
    last = min((each.next_page for each in pages if each.next_page), default="")
    calls = [call for each in pages for call in each.rows if not last or call.call_id <= last]
    return Listed(sorted(calls, key=lambda call: call.call_id), last)


async def _inbox(request: PageRequest, filters: Sequence[dict[str, str]]) -> Listed:
    found = await _oldest(request, filters, _PAGE_SIZE, request["after"])
    return Listed(await inbox_rows(request, found.rows), found.next_page)


async def inbox_rows(request: PageRequest, calls: Sequence[CallRecord]) -> list[InboxRow]:
    """Masked. A step that its stuck run's row already shows gets no row of its own."""
    rows = [row for row in await asyncio.gather(*(_row(request, e) for e in calls)) if row]
    shown = {row.step.call_id for row in rows if row.step}
    return [row for row in rows if row.call.call_id not in shown]


async def _row(request: PageRequest, call: CallRecord) -> InboxRow | None:
    steps = await request.steps(call.call_id) if call.result.waiting_for == "operator" else []
    if (row := row_of(request.caller, call, steps)) is None:
        return None
    step = await masked_record(request, row.step) if row.step else None
    return row._replace(call=await masked_record(request, call), step=step)


async def verdicts(request: PageRequest) -> Page:
    """For rows that a page still shows but that have left its list, say how each was decided."""
    asked = [Question.parse(each) for each in request["rows"].split()[:_PAGE_SIZE]]
    found = await asyncio.gather(*(_verdict(request, each) for each in asked))
    return Page("verdicts.html", {"verdicts": dict(zip(asked, found, strict=True))})


async def _verdict(request: PageRequest, asked: Question) -> str:
    try:
        return verdict_on(asked, await request.record(asked.call_id))
    except ReachError as error:
        if error.reason != Reason.NOT_FOUND:
            raise
        return "It has ended, and is no longer kept."


async def decide(request: PageRequest) -> str:
    await _require_open(request)
    try:
        await _send_decision(request)
    except ReachError as error:
        if error.reason == Reason.CONFLICT:
            await _require_open(request)  # raises an error that names who decided first
        raise
    return address_of(request["id"])


async def _require_open(request: PageRequest) -> None:
    """Refuse a decision if the call has changed or been decided since its form was shown."""
    verdict = ""
    if request["row"]:
        asked = Question.parse(request["row"])._replace(call_id=request["id"])
        verdict = await _verdict(request, asked)
    if request["step"] and not verdict:
        # A run learns a moment later that its step was resolved.
        run, steps = await request.record(request["id"]), await request.steps(request["id"])
        row = row_of(request.caller, run, steps)
        if not (row and row.step and row.step.call_id == request["step"]):
            verdict = "Someone has just resolved that step."
    if verdict:
        raise ReachError(Reason.CONFLICT, f"{verdict} Your click changed nothing.")


async def _send_decision(request: PageRequest) -> None:
    client, note = request.client, request["note"]
    resolved = request["step"] or request["id"]
    match request["decision"]:
        case "approve":
            await client.approve(request["id"], note=note)
        case "deny":
            await client.deny(request["id"], note=note)
        case "applied" | "not-applied" as finding:
            await client.resolve(resolved, applied=finding == "applied", note=note)
        case "supply":
            await client.resolve(resolved, applied=True, note=note, data=_answer(request["data"]))
        case _:
            raise ReachError(Reason.INVALID_REQUEST, "Press one of the form's buttons.")


def _answer(text: str) -> object:
    try:
        if (data := jsontext.decode_data(text)) is not None:
            return data
    except ValueError:
        pass
    message = 'Nothing was recorded. Write the lost answer as JSON, such as {"id": 7}.'
    raise ReachError(Reason.INVALID_REQUEST, message)
