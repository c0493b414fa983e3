"""`find`, `call` and `result`: what an agent does."""

from pathlib import Path
from typing import Annotated

import typer

from agent_reach.client import CallOptions
from agent_reach.connection import finish, finish_each
from agent_reach.results import Found
from reach_cli.options import Env, Json, Select, add_file, read_arguments, read_duration
from reach_cli.output import FAILED, Styled, print_json, print_table, say
from reach_cli.remote import connected
from reach_cli.results import print_candidates, print_preflight, print_result
from reach_cli.saving import check_writable, save, save_file

app = typer.Typer()


@app.command()
def find(
    intent: Annotated[str, typer.Argument(metavar="INTENT", help="In English or Chinese.")],
    env: Env = "",
    limit: Annotated[int, typer.Option(min=1, max=50, metavar="N", help="Candidates to show.")] = 5,
    known: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An argument that you have a value for. Repeatable."),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show why each card scored.")] = False,
    whole_task: Annotated[
        bool, typer.Option("--whole-task", help="Also serve each step, and add reads for ids.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find the capability for an intent. Nothing is called."""
    with connected() as client:
        found = finish(
            client.find(
                intent, env=env, limit=limit, known=known, explain=explain, whole_task=whole_task
            )
        )
    (print_json if as_json else _print_found)(found)


@app.command()
def call(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Or NAME@MAJOR to pin a version.")],
    args: Annotated[
        str,
        typer.Option(
            "--args", metavar="JSON", help="A JSON object, @FILE, or - for standard input."
        ),
    ] = "{}",
    file: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="A file as an argument, in Base64. Repeatable."),
    ] = None,
    idempotency_key: Annotated[
        str, typer.Option(metavar="KEY", help="Names one write. Reuse it to repeat that write.")
    ] = "",
    env: Env = "",
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Shortens the card's deadline: 500ms, 2s.")
    ] = "",
    intent: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")] = "",
    expected_version: Annotated[
        str, typer.Option(metavar="ETAG", help="Fail with CONFLICT if the resource has changed.")
    ] = "",
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="Wait this long for a spent quota.")
    ] = "",
    defer: Annotated[
        str,
        typer.Option(metavar="DURATION", help="If it cannot be sent now, park it for this long."),
    ] = "",
    select: Select = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would stop it, and send nothing.")
    ] = False,
    stream: Annotated[
        bool, typer.Option("--stream", help="Print each item as it comes, one to a line.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", metavar="FILE", help="Save the answer: a file, text, or JSON. - is stdout."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Call a capability. Exits 1 unless the outcome is OK."""
    if output and (dry_run or stream or (as_json and str(output) == "-")):
        raise typer.BadParameter(
            "not with --dry-run or --stream, nor - with --json", param_hint="--output"
        )
    if output:
        check_writable(output)
    arguments = read_arguments(args)
    for each in file or ():
        add_file(arguments, each)
    options = CallOptions(
        env=env,
        idempotency_key=idempotency_key,
        intent=intent,
        select=select,
        expected_version=expected_version,
        timeout=read_duration(timeout, "--timeout"),
        wait=read_duration(wait, "--wait"),
        defer=0.0 if defer in ("0", "0s") else read_duration(defer, "--defer"),
    )
    with connected() as client:
        if dry_run:
            preflight = finish(client.preflight(name, arguments, **options))
            (print_json if as_json else print_preflight)(preflight)
            ok = preflight.allowed or bool(preflight.replays)
        elif stream:
            for batch in finish_each(client.stream(name, arguments, **options)):
                for item in batch.items:
                    print_json(item, one_line=True)
            assert batch.result is not None
            ok = batch.result.ok
            if as_json:
                print_json(batch.result, one_line=True)
            elif batch.result.data or not ok:
                print_result(batch.result)
        else:
            result = finish(client.call(name, arguments, **options))
            saved = save(result, output, client) if output and result.ok else ""
            if as_json:
                print_json(result)
            else:
                print_result(result, saved=saved)
            ok = result.ok
    if not ok:
        raise typer.Exit(FAILED)


@app.command("result")
def read_result(
    handle: Annotated[str, typer.Argument(metavar="HANDLE", help="From a result's `more`.")],
    select: Select = "",
    offset: Annotated[
        int, typer.Option(min=0, max=2**31, metavar="N", help="Items or characters to skip.")
    ] = 0,
    output: Annotated[
        Path | None,
        typer.Option("--output", metavar="FILE", help="Save the whole answer. - is stdout."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Read on in a long answer, select from it or save it. Its provider is not called again."""
    if output and (select or offset or (as_json and str(output) == "-")):
        raise typer.BadParameter(
            "not with --select or --offset, nor - with --json", param_hint="--output"
        )
    with connected() as client:
        if not output:
            result = finish(client.read_result(handle, select=select, offset=offset))
            (print_json if as_json else print_result)(result)
            return
        check_writable(output)
        file = finish(client.download(handle))
    saved = save_file(file.body, output)
    if as_json:
        print_json({"file": str(output), "bytes": len(file.body), "media_type": file.media_type})
    else:
        say(f"Saved {saved}.", err=True)


def _print_found(found: Found) -> None:
    if found.match:
        say("Match: ", Styled(found.match, "green"), found.message and f". {found.message}")
    else:
        say(Styled("No match. ", "yellow"), found.message)
    if found.router != "semantic":
        say(Styled("Ranked by keywords alone; `reach status` says why.", "dim"))
    if not found.candidates:
        return
    say()
    print_candidates(found.candidates)
    _print_explanations(found)


def _print_explanations(found: Found) -> None:
    parts = ("semantic", "keyword", "structure", "examples", "not_for")
    rows = [
        [
            each.name,
            f"{each.score:.3f}",
            *(f"{why[part]:z.3f}" for part in parts),
            " ".join(why["terms"]),
        ]
        for each in found.candidates
        if (why := each.explanation)
    ]
    if rows:
        say(f"\nFit: {found.fit}, with confidence {found.confidence:.2f} in the first candidate.\n")
        print_table(["NAME", "SCORE", *map(str.upper, parts), "MATCHED WORDS"], rows)
