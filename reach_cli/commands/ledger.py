"""`calls`, `approve`, `deny` and `resolve`: the writes and parked calls that Reach keeps."""

from typing import Annotated, Any

import msgspec
import typer

from agent_reach import jsontext
from agent_reach.connection import finish
from agent_reach.errors import shorten
from agent_reach.results import CallRecord, Outcome
from agent_reach.v1.executor_pb2 import GetCallRequest, GetCallResponse
from reach_cli.options import Json, Select, read_json
from reach_cli.output import FAILED, Styled, json_text, print_json, print_table, say, state
from reach_cli.remote import connected
from reach_cli.results import print_details, print_result
from reach_core.timeline import in_step_order

app = typer.Typer()

_HEADINGS = ["CALL", "CREATED", "OUTCOME", "WHY", "CAPABILITY", "ENV", "BY", "ARGUMENTS"]

CallId = Annotated[str, typer.Argument(metavar="CALL_ID", help="As `reach calls` lists it.")]
Note = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]


@app.command()
def calls(
    context: typer.Context,
    call_id: Annotated[str, typer.Argument(metavar="[CALL_ID]", help="Show this call.")] = "",
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Writes that may have been applied.")
    ] = False,
    pending: Annotated[
        bool, typer.Option("--pending", help="Calls that wait for approval or capacity.")
    ] = False,
    in_state: Annotated[
        str,
        typer.Option("--state", metavar="STATE", help="WAITING, CLAIMED, OK, FAILED or UNKNOWN."),
    ] = "",
    capability: Annotated[str, typer.Option(metavar="NAME", help="Only calls to this one.")] = "",
    env: Annotated[str, typer.Option("--env", metavar="ENV", help="Only calls in this one.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="At most.")] = 100,
    wait: Annotated[
        bool, typer.Option("--wait", help="Until CALL_ID ends. Exits 1 unless it is OK.")
    ] = False,
    select: Select = "",
    as_json: Json = False,
) -> None:
    """List writes and parked calls, newest first, or show one."""
    chosen = {"UNKNOWN": unknown, "WAITING": pending}
    states = {each for each, given in chosen.items() if given} | {in_state.upper()} - {""}
    if len(states) > 1:
        context.fail("Give only one of --unknown, --pending and --state.")
    if call_id and (states or capability):
        context.fail("Give a CALL_ID or filters, not both.")
    if (wait or select) and not call_id:
        context.fail(f"{'--wait' if wait else '--select'} needs a CALL_ID.")
    if call_id:
        _show_call(call_id, select, wait=wait, as_json=as_json)
        return
    with connected() as client:
        found = finish(
            client.calls(state="".join(states), capability=capability, env=env, limit=limit + 1)
        )
    shown, more = found[:limit], len(found) > limit
    if as_json:
        print_json({"calls": [_document(each) for each in shown], "more": more})
    elif shown:
        print_table(_HEADINGS, map(_row, shown))
        if more:
            say(Styled("There are more. Raise --limit to see them.", "dim"), err=True)
    else:
        say("No calls match." if states or capability or env else "No writes or parked calls.")


@app.command()
def approve(call_id: CallId, note: Note = "", as_json: Json = False) -> None:
    """Approve another's parked call, which then runs once. Exits 1 unless it is OK."""
    with connected() as client:
        record = finish(client.approve(call_id, note=note))
    _print_record(record, as_json=as_json)
    if not record.result.ok:
        raise typer.Exit(FAILED)


@app.command()
def deny(call_id: CallId, note: Note = "", as_json: Json = False) -> None:
    """Deny a parked call, or call off your own or a whole run."""
    with connected() as client:
        _print_record(finish(client.deny(call_id, note=note)), as_json=as_json)


@app.command()
def resolve(
    context: typer.Context,
    call_id: CallId,
    applied: Annotated[bool, typer.Option("--applied", help="Repeats will replay OK.")] = False,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="A repeat will be sent again.")
    ] = False,
    data: Annotated[
        str,
        typer.Option(metavar="JSON", help="The lost answer, for a run that needs it. Or @FILE."),
    ] = "",
    note: Note = "",
    as_json: Json = False,
) -> None:
    """Record what you found at the provider about an UNKNOWN write."""
    if applied == not_applied:
        context.fail("Give either --applied or --not-applied.")
    answer = read_json(data, "--data") if data else None
    with connected() as client:
        record = finish(client.resolve(call_id, applied=applied, note=note, data=answer))
    _print_record(record, as_json=as_json)


def _show_call(call_id: str, select: str, *, wait: bool, as_json: bool) -> None:
    with connected() as client:
        if wait:
            finish(client.wait(call_id))
        request = GetCallRequest(call_id=call_id, large_response=True, select=select)
        found = finish(client.connection.call(request, GetCallResponse))
        steps = in_step_order(finish(client.calls(parent=call_id, limit=1000)))
    record = CallRecord.from_proto(found.call, jsontext.read_own_data)
    if as_json:
        print_json(_document(record) | {"steps": [_document(each) for each in steps]})
    else:
        _print_record(record, as_json=False)
        if steps:
            print_table(["STEP", *_HEADINGS], ([each.step, *_row(each)] for each in steps))
    if wait and not record.result.ok:
        raise typer.Exit(FAILED)


def _document(record: CallRecord) -> dict[str, Any]:
    """Flat, so that whatever reads the output of `reach call` reads this too."""
    fields = msgspec.structs.asdict(record)
    result = msgspec.structs.asdict(fields.pop("result"))
    return {name: each for name, each in result.items() if each is not msgspec.UNSET} | fields


def _caller(record: CallRecord) -> str:
    return record.principal + (record.end_user and f" for {record.end_user}")


def _row(record: CallRecord) -> list[str | Styled]:
    result = record.result
    return [
        record.call_id,
        f"{record.created_at[:19]}Z",
        state(result.outcome),
        result.error.reason if result.error else result.waiting_for,
        record.capability,
        record.env,
        _caller(record),
        shorten(json_text(record.arguments), 120),
    ]


def _print_record(record: CallRecord, *, as_json: bool) -> None:
    if as_json:
        print_json(_document(record))
        return
    say(Styled(record.capability, "bold"), f" in {record.env}, call {record.call_id}", err=True)
    expires = record.expires_at if record.result.outcome is Outcome.PENDING else None
    print_details(
        [
            ("by", _caller(record)),
            ("step", record.parent and f"{record.step} of the run {record.parent}"),
            ("at", record.created_at),
            ("intent", record.intent and json_text(record.intent)),  # so it cannot forge a line
            ("arguments", json_text(record.arguments)),
            ("expires", expires or ""),
            ("decided by", record.decided_by),
        ]
    )
    print_result(record.result)
