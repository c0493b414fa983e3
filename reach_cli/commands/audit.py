"""`audit` and `trace`."""

import csv
import io
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any

import typer

from agent_reach.connection import Connection, finish
from agent_reach.durations import WHEN, roughly
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.messages import to_plain
from agent_reach.v1 import event_pb2
from agent_reach.v1 import executor_pb2 as pb
from reach_cli.events import list_events, local_time, read_moment
from reach_cli.options import Json
from reach_cli.output import Styled, escape_controls, json_text, print_json, print_table, say, state
from reach_cli.remote import connected
from reach_core.timeline import Event, attempts_of, extent, name_in, remark_on, start_of, who_made

app = typer.Typer()


_DEFAULT_LIMIT = 50
_LONGEST_TRACE = 1000
_BAR = 24
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


def _option(metavar: str, about: str) -> Any:
    return typer.Option(metavar=metavar, help=about, show_default=False)


@app.command()
def audit(
    since: Annotated[str, _option("WHEN", WHEN)] = "",
    until: Annotated[str, _option("WHEN", WHEN)] = "",
    kind: Annotated[
        str,
        _option(
            "WORD", "call, drift, approval, resolution, secret, health, alert, missed or probe."
        ),
    ] = "",
    capability: Annotated[str, _option("NAME", "A name, or a pattern such as 'order.*'.")] = "",
    principal: Annotated[str, _option("NAME", "Who called.")] = "",
    end_user: Annotated[str, _option("NAME", "For whom.")] = "",
    env: Annotated[str, _option("NAME", "Default: all that you can reach.")] = "",
    outcome: Annotated[str, _option("WORD", "OK, FAILED, UNKNOWN or PENDING.")] = "",
    reason: Annotated[str, _option("WORD", "Such as TIMEOUT.")] = "",
    id_: Annotated[str, typer.Option("--id", metavar="ID", help="A call id or a trace id.")] = "",
    failed: Annotated[
        bool, typer.Option("--failed", help="Only FAILED and UNKNOWN calls, grouped.")
    ] = False,
    group: Annotated[
        bool | None,
        typer.Option("--group/--list", help="Count by capability and reason, or list each event."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Default: 50 events, or all for an export."),
    ] = None,
    export: Annotated[
        ExportFormat | None, typer.Option(help="Write every event to stdout.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show who called what, and how it ended, newest first."""
    if export and (as_json or group):
        raise typer.BadParameter("it goes with neither --json nor --group", param_hint="--export")
    asked = event_pb2.EventFilter(
        kind=kind,
        capability=capability,
        principal=principal,
        end_user=end_user,
        env=env,
        outcome=outcome,
        reason=reason,
        failed=failed,
        id=id_,
    )
    for name, text in (("since", since), ("until", until)):
        if text:
            getattr(asked, name).FromMicroseconds(round(read_moment(name, text) * 1e6))
    with connected() as client:
        if export:
            _export(list_events(client.connection, asked, limit), export)
        elif failed if group is None else group:
            _show_groups(client.connection, asked, limit, as_json)
        else:
            limit = limit or _DEFAULT_LIMIT
            _show_events(list(list_events(client.connection, asked, limit + 1)), limit, as_json)


@app.command()
def trace(
    id_: Annotated[str, typer.Argument(metavar="ID", help="A call id or a trace id.")],
    as_json: Json = False,
) -> None:
    """Draw a call, a run or the calls of a trace: attempts, approval and resolution."""
    with connected() as client:
        events = _events_of(client.connection, id_) if id_ else []
        if run := next(
            (each for each in events if each["call_id"] == id_ and _begins_run(each)), None
        ):
            events = _events_of(client.connection, run["trace_id"])
    if not events:
        raise ReachError(
            Reason.NOT_FOUND,
            f"There is no call or trace {id_!r} in your environments. "
            "Events are kept for the workspace's `audit_retention`, 30 days by default.",
        )
    more, events = len(events) > _LONGEST_TRACE, sorted(events[:_LONGEST_TRACE], key=start_of)
    if as_json:
        print_json({"events": events, "more": more})
        return
    begin, span = extent(events)
    calls: dict[str, list[Event]] = {}
    for event in events:
        calls.setdefault(event["call_id"], []).append(event)
    for steps in calls.values():
        _draw_heading(steps[0])
        for event in steps:
            _draw(event, start_of(event) - begin, span)
    if more:
        say(f"These are the last {_LONGEST_TRACE:,} events. `reach audit --id` has them all.")


def _events_of(connection: Connection, id_: str) -> list[Event]:
    return list(list_events(connection, event_pb2.EventFilter(id=id_), _LONGEST_TRACE + 1))


def _begins_run(event: Event) -> bool:
    """A run's first event is the only PENDING one that has no `waiting_for`."""
    pending = event["kind"] == "call" and event["outcome"] == "PENDING"
    return pending and "waiting_for" not in event["detail"]


def _export(events: Iterable[Event], form: ExportFormat) -> None:
    heading = [field.name for field in event_pb2.Event.DESCRIPTOR.fields]
    for event in events:
        if form is ExportFormat.JSONL:
            print_json(event, one_line=True)
            continue
        if heading:  # printed only after the first reply, so that an error leaves no output
            _print_csv(heading)
            heading = []
        _print_csv((event | {"detail": json_text(event["detail"])}).values())
    if heading and form is ExportFormat.CSV:
        _print_csv(heading)


def _print_csv(values: Iterable[Any]) -> None:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_cell, values))
    typer.echo(line.getvalue().encode(), nl=False)


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = escape_controls(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _show_groups(
    connection: Connection, asked: event_pb2.EventFilter, limit: int | None, as_json: bool
) -> None:
    stats = to_plain(finish(connection.call(pb.GetStatsRequest(filter=asked), pb.GetStatsResponse)))
    stats["groups"] = stats["groups"][:limit]
    if as_json:
        print_json(stats)
    elif not stats["groups"]:
        say("No event matches.")
    else:
        rows = (
            [
                each["capability"] or Styled("(unknown)", "dim"),
                each["reason"] or "-",
                f"{each['count']:,}",
                f"{each['cost']:,.10g}",
                local_time(each["last_time"]),
                each["last_call_id"],
            ]
            for each in stats["groups"]
        )
        print_table(["CAPABILITY", "REASON", "COUNT", "COST", "LAST", "LAST CALL"], rows)
        say(Styled(f"{stats['count']:,} in all. `reach trace ID` draws a call.", "dim"))


def _show_events(events: list[Event], limit: int, as_json: bool) -> None:
    more, events = len(events) > limit, events[:limit]
    if as_json:
        print_json({"events": events, "more": more})
    elif not events:
        say("No event matches.")
    else:
        rows = (
            [
                local_time(each["time"]),
                each["call_id"],
                who_made(each),
                shorten(name_in(each), 60),
                state(each["outcome"]) if each["kind"] == "call" else each["kind"],
                f"{_took(each['duration_ms'])} {remark_on(each)}".strip(),
            ]
            for each in events
        )
        print_table(["TIME", "CALL", "WHO", "CAPABILITY", "OUTCOME", "DETAIL"], rows)
        if more:
            say(Styled("There are more: raise --limit, or use --export.", "dim"), err=True)


def _draw_heading(event: Event) -> None:
    detail = event["detail"]
    title = f"{name_in(event)} {detail.get('version', '')}".strip()
    place = f" in {event['env']}" if event["env"] else ""
    say(
        Styled(_line(title), "bold"),
        _line(f"{place}, by {who_made(event)}, {local_time(event['time'])}"),
    )
    say(Styled(f"  call {event['call_id']}  trace {event['trace_id']}", "dim"))
    if detail.get("intent"):
        say(f"  intent: {_line(detail['intent'])}")
    if detail.get("arguments"):
        say(f"  arguments: {json_text(detail['arguments'])}")


def _draw(event: Event, start: float, span: float) -> None:
    detail, took = event["detail"], event["duration_ms"]
    verdict = state(event["outcome"]) if event["kind"] == "call" else ""
    say(_row(event["kind"], start, took, span), verdict, f" {_line(remark_on(event))}".rstrip())
    for offset, each in attempts_of(event):
        ending = f"{each['status'] or each['delivery']} {each.get('reason', '')}".strip()
        row = _row(f"  {each['entrypoint']}", start + offset, each["duration_ms"], span)
        say(row, Styled(ending, "red" if "reason" in each else "green"), f" {each['address']}")
        if said := json_text(each["body"]) if "body" in each else each.get("message"):
            say(Styled(f"      {shorten(_line(said), 160)}", "dim"))
    notes = [detail["message"]] if event["reason"] and "message" in detail else []
    for note in [*notes, *detail.get("warnings", ())]:
        say(f"    {_line(note)}")


def _row(label: str, start: float, took: float, span: float) -> str:
    scale = _BAR / (span or 1)
    bar = " " * min(int(start * scale), _BAR - 1) + "█" * max(round(took * scale), 1)
    return f"  {shorten(label, 14):<14} |{bar[:_BAR]:<{_BAR}}| {_took(took):>7} "


def _line(text: str) -> str:
    """Keep a caller's text on one line, so that it cannot forge a line of output."""
    return text.replace("\n", " ")


def _took(milliseconds: float) -> str:
    return roughly(milliseconds / 1000) if milliseconds else ""
