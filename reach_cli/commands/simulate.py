"""`simulate`: what a change would have decided of the calls and intents in the audit log."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach import jsontext
from agent_reach.client import AsyncClient
from agent_reach.connection import finish
from agent_reach.durations import WHEN
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.management import add_documents
from agent_reach.results import Outcome
from agent_reach.v1 import event_pb2, registry_pb2
from agent_reach.v1.simulation_pb2 import SimulatedCase, SimulateRequest, SimulateResponse
from reach_cli.events import list_events, read_moment
from reach_cli.kinds import kind_and_name
from reach_cli.options import Env, Json
from reach_cli.output import FAILED, print_json, print_table, say
from reach_cli.remote import connected
from reach_core.timeline import Event, is_inner_call

app = typer.Typer()

_TIMEOUT = 600.0
# How the audit log marks what it masked or cut short.
_MARKS = ("***", "…")


@app.command()
def simulate(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="As for `reach apply`.")
    ] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="[KIND/]NAME", help="As if this were deleted. May be repeated."),
    ] = None,
    since: Annotated[str, typer.Option(metavar="WHEN", help=WHEN)] = "24h",
    limit: Annotated[
        int, typer.Option(min=1, max=25_000, metavar="N", help="The newest N of each kind.")
    ] = 2000,
    env: Env = "",
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if anything differs.")] = False,
    as_json: Json = False,
) -> None:
    """Show what a change would have decided of recorded calls and intents. Nothing is sent."""
    if not (paths or without):
        context.fail("Give files to try, or --without.")
    request = SimulateRequest()
    for each in without or ():
        first, _, second = each.partition("/")
        kind, name = kind_and_name(first, second, "simulate")
        request.deletions.add(kind=kind, name=name, env=env)
    start = read_moment("since", since)
    with connected() as client:
        request.records.extend(_records(client, paths, env) if paths else ())
        events: list[Event] = []
        more = False
        for kind in ("call", "missed"):
            asked = event_pb2.EventFilter(kind=kind, env=env)
            asked.since.FromMilliseconds(int(start * 1000))
            found = list(list_events(client.connection, asked, limit + 1))
            events, more = events + found[:limit], more or len(found) > limit
        request.cases.extend(_cases(sorted(events, key=lambda event: event["time"])))
        answer = finish(client.connection.call(request, SimulateResponse, timeout=_TIMEOUT))
    report = _report(request, answer) | {"more": more}
    (print_json if as_json else _print)(report)
    if check and report["differences"]:
        raise typer.Exit(FAILED)


def _records(client: AsyncClient, paths: list[Path], env: str) -> Iterable[registry_pb2.Record]:
    from agent_reach.files import locate, read_documents

    documents = read_documents(paths, env=env)
    request = registry_pb2.ApplyRequest(dry_run=True, return_records=True)
    add_documents(request, (each.value for each in documents))
    try:
        return finish(
            client.connection.call(request, registry_pb2.ApplyResponse, timeout=_TIMEOUT)
        ).records
    except ReachError as error:
        raise locate(error, documents) from None


def _cases(events: list[Event]) -> Iterator[SimulatedCase]:
    seen = set()
    # A parked call has its answer in a later event than its first.
    answered = {e["call_id"]: e["detail"] for e in events if e["outcome"] == Outcome.OK}
    for event in events:
        detail = event["detail"]
        if event["kind"] == "call":
            # A parked call has several events, and a replay is filed under the first call's id.
            # A suspected duplicate would be refused again, whatever the change.
            if event["call_id"] in seen or event["reason"] == Reason.POSSIBLE_DUPLICATE:
                continue
            seen.add(event["call_id"])
        case = SimulatedCase(
            principal=event["principal"],
            env=event["env"] or detail.get("asked_env", ""),
            end_user=event["end_user"],
        )
        case.time.FromJsonString(event["time"])
        if (intent := detail.get("intent")) and not is_inner_call(intent):
            search = SimulatedCase(intent=intent)
            search.MergeFrom(case)
            yield search
        if name := detail.get("name"):
            arguments = jsontext.encode(detail.get("arguments") or {}).decode()
            case.name = name
            case.arguments = "" if any(mark in arguments for mark in _MARKS) else arguments
            case.call_id, case.logged_arguments = event["call_id"], arguments
            case.session, case.task = detail.get("session", ""), detail.get("task", "")
            if (ended := answered.get(event["call_id"])) is not None:
                case.answer = jsontext.encode(ended.get("attempts", [{}])[-1].get("body")).decode()
            yield case


def _report(request: SimulateRequest, answer: SimulateResponse) -> dict[str, Any]:
    counts: Counter[tuple[str, ...]] = Counter()
    examples: dict[tuple[str, ...], dict[str, str]] = {}
    for each in answer.differences:
        case = request.cases[each.position]
        kind = "call" if case.name else "find"
        group: tuple[str, ...] = (
            kind,
            case.name or case.intent,
            case.principal,
            each.before,
            each.after,
        )
        counts[group] += 1
        examples[group] = {"arguments": case.arguments, "message": each.message}
    fields = ("kind", "asked", "principal", "before", "after")
    calls = [each for each in request.cases if each.name]
    return {
        "calls": len(calls),
        "intents": len(request.cases) - len(calls),
        "without_arguments": sum(not each.arguments for each in calls),
        "differences": [
            dict(zip(fields, group, strict=True)) | {"count": count} | examples[group]
            for group, count in counts.most_common()
        ],
    }


def _print(report: dict[str, Any]) -> None:
    if differences := report["differences"]:
        fields = ("count", "kind", "asked", "principal", "before", "after", "message")
        print_table(
            ["TIMES", "KIND", "ASKED", "BY", "NOW", "WOULD BE", "WHY"],
            ([shorten(str(each[field]), 200) for field in fields] for each in differences),
        )
    changed = sum(each["count"] for each in differences)
    say(f"Of {report['calls']} calls and {report['intents']} intents, {changed} would differ.")
    if masked := report["without_arguments"]:
        say(f"{masked} calls have masked or cut arguments, so no policy on calls judged them.")
    if report["more"]:
        say("There are older ones. Raise --limit to try them too.")
