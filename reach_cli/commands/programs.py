"""`run`: a program that makes calls."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_reach.connection import finish
from agent_reach.files import read_text
from reach_cli.options import Env, Json, read_duration
from reach_cli.output import FAILED, print_json
from reach_cli.remote import connected
from reach_cli.results import print_result

app = typer.Typer()


@app.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Python. - is standard input.")],
    reads_only: Annotated[bool, typer.Option("--reads-only", help="Refuse any write.")] = False,
    idempotency_key: Annotated[
        str, typer.Option(metavar="KEY", help="Names one run. Reuse it to get that run's result.")
    ] = "",
    env: Env = "",
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Wait this long for its end. Default: 60s.")
    ] = "",
    intent: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")] = "",
    as_json: Json = False,
) -> None:
    """Run a program, in which `await call(name, arguments)` makes calls. Exits 1 unless OK."""
    code = sys.stdin.read() if str(file) == "-" else read_text(file)
    with connected() as client:
        running = client.run(
            code,
            reads_only=reads_only,
            idempotency_key=idempotency_key,
            env=env,
            timeout=read_duration(timeout, "--timeout"),
            intent=intent,
        )
        result = finish(running)
    (print_json if as_json else print_result)(result)
    if not result.ok:
        raise typer.Exit(FAILED)
