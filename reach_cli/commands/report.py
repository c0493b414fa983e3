"""`report`."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

import typer

from agent_reach import jsontext
from agent_reach.connection import finish
from agent_reach.durations import roughly
from agent_reach.v1 import report_pb2 as pb
from reach_cli.options import Json, read_duration
from reach_cli.output import Styled, print_json, print_table, say, state
from reach_cli.remote import connected
from reach_core.percentages import percent

app = typer.Typer()

Row = dict[str, Any]
Columns = Mapping[str, Callable[[Row], str | Styled]]


def _state_now(row: Row) -> str | Styled:
    return "-" if row["name"] == "(program)" else state(row["state"] or "deleted")


_TIMEOUT = 120.0


@app.command()
def report(
    since: Annotated[str, typer.Option(metavar="AGE", help="Up to 30d. Default: 24h.")] = "",
    env: Annotated[str, typer.Option(metavar="NAME", help="Default: all that you can reach.")] = "",
    owner: Annotated[
        str, typer.Option(metavar="NAME", help="Only this owner's capabilities.")
    ] = "",
    agent: Annotated[str, typer.Option(metavar="NAME", help="Only this principal's calls.")] = "",
    limit: Annotated[
        int, typer.Option(min=1, max=200, metavar="N", help="The length of each list.")
    ] = 10,
    as_json: Json = False,
) -> None:
    """Show the Reach Score, and what is used, failing, costly and missing."""
    if owner and agent:
        raise typer.BadParameter("it does not go with --agent", param_hint="--owner")
    request = pb.GetReportRequest(env=env, owner=owner, limit=limit)
    if agent:
        request.agent = agent
    if age := read_duration(since, "--since"):
        request.since.FromSeconds(int(time.time() - age))
    with connected() as client:
        answer = finish(client.connection.call(request, pb.GetReportResponse, timeout=_TIMEOUT))
    (print_json if as_json else _show)(jsontext.decode(answer.json))


def _show(report: Row) -> None:
    _show_score(report)
    totals = report["totals"]
    say()
    since = datetime.fromisoformat(report["since"]).astimezone()
    say(Styled(f"Since {since:%Y-%m-%d %H:%M}", "bold"))
    say(
        f"{totals['calls']:,} calls: {totals['ok']:,} OK, {totals['failed']:,} failed, "
        f"{totals['refused']:,} refused. Cost {_cost(totals)} {report['cost_unit']}."
    )
    say(
        f"{totals['fallbacks']:,} answered by a fallback, {totals['retries']:,} retries by Reach, "
        f"{totals['repeats']:,} repeats by callers."
    )
    hours = [{"hour": hour, "calls": calls} for hour, calls in enumerate(report["hours"]) if calls]
    _section("Hours of the day", {"UTC": lambda row: f"{row['hour']:02}:00", **_CALLS}, hours)
    for key, (title, columns) in _SECTIONS.items():
        cost = f"COST ({report['cost_unit']})"
        named = {cost if name == "COST" else name: cell for name, cell in columns.items()}
        _section(title, named, report[key])
    if report["older_misses_left_out"]:
        say(Styled("Only the newest intents were counted. `reach audit` has them all.", "dim"))


def _show_score(report: Row) -> None:
    score = report["score"]
    about = ", ".join(f"{key} {report[key]}" for key in ("owner", "agent", "env") if report[key])
    value = "none, with no capability" if score["value"] is None else f"{score['value']} of 100"
    say(Styled(f"Reach Score: {value}", "bold"), f" ({about})" if about else "")
    of = f"of {score['capabilities']:,}"
    for label, part, meaning in [
        ("coverage", "coverage", f"{score['covered']:,} {of} capabilities are usable and checked"),
        ("success rate", "success_rate", "mistakes and refusals do not count"),
        ("share in use", "in_use", f"{score['used']:,} {of} were called"),
    ]:
        say(f"  {label:<13}{percent(score[part]):>6}  ", Styled(meaning, "dim"))
    say(Styled(f"  = {score['formula']}", "dim"))


def _section(title: str, columns: Columns, rows: Sequence[Row]) -> None:
    if rows:
        say()
        say(Styled(title, "bold"))
        print_table(list(columns), ([cell(row) for cell in columns.values()] for row in rows))


def _cost(row: Row) -> str:
    return f"{row['cost']:,.10g}"


def _count(key: str) -> Callable[[Row], str]:
    return lambda row: f"{row[key]:,}"


def _duration(key: str, unit: float = 1.0) -> Callable[[Row], str]:
    return lambda row: roughly(row[key] * unit) if row[key] else "-"


def _counted(counts: Mapping[str, int]) -> list[str]:
    return [f"{name} ({count:,})" for name, count in counts.items()]


def _dependents(row: Row) -> str:
    names = _counted(row["agents"]) + [f"{each['name']} ({each['by']})" for each in row["cards"]]
    more = row["dependents"] - len(names)
    return ", ".join(names) + (f" and {more:,} more" if more else "")


_NAME: Columns = {"CAPABILITY": lambda row: row["name"], "ENV": lambda row: row["env"]}
_CALLS: Columns = {"CALLS": _count("calls")}
_SUCCESS: Columns = {**_CALLS, "SUCCESS": lambda row: percent(row["success_rate"])}
_ARGUMENTS: Columns = {"BAD ARGUMENTS": lambda row: percent(row["argument_error_rate"])}
_LINE: Columns = {"CAPABILITIES": _count("capabilities"), **_SUCCESS, **_ARGUMENTS, "COST": _cost}
_SECTIONS: Mapping[str, tuple[str, Columns]] = {
    "most_called": (
        "Most called",
        {
            **_NAME,
            **_SUCCESS,
            "P50": _duration("p50_ms", 0.001),
            "P99": _duration("p99_ms", 0.001),
            "NOW": _state_now,
        },
    ),
    "least_reliable": (
        "Least reliable",
        {**_NAME, **_SUCCESS, "FAILURES": lambda row: ", ".join(_counted(row["failures"]))},
    ),
    "argument_errors": ("Called with bad arguments", {**_NAME, **_CALLS, **_ARGUMENTS}),
    "most_costly": ("Most costly", {**_NAME, **_CALLS, "COST": _cost}),
    "fallbacks": ("Answered by a fallback", {**_NAME, **_CALLS, "FALLBACKS": _count("fallbacks")}),
    "timeouts": (
        "Suggested timeouts",
        {
            **_NAME,
            "P99": _duration("p99_ms", 0.001),
            "TIMEOUT": _duration("timeout_seconds"),
            "SUGGESTED": _duration("suggested_timeout_seconds"),
        },
    ),
    "dependencies": ("Who depends on what", {**_NAME, "NEEDED BY": _dependents}),
    "owners": (
        "Owners",
        {
            "OWNER": lambda row: row["name"] or Styled("(none)", "dim"),
            "SCORE": lambda row: "-" if row["score"] is None else str(row["score"]),
            **_LINE,
        },
    ),
    "agents": (
        "Agents",
        {
            "AGENT": lambda row: row["name"],
            **_LINE,
            "RETRIES": _count("retries"),
            "REPEATS": _count("repeats"),
        },
    ),
    "missed_intents": (
        "Intents that found nothing",
        {
            "COUNT": _count("count"),
            "NEAREST": lambda row: next(iter(row["nearest"]), "-"),
            "INTENT": lambda row: row["intent"],
        },
    ),
}
