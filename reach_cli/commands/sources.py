"""`sync`."""

from typing import Annotated, Any

import typer

from agent_reach.connection import finish
from reach_cli.changes import print_changes
from reach_cli.options import Env, Json
from reach_cli.output import FAILED, Styled, print_json, say
from reach_cli.remote import connected

app = typer.Typer()

_NOT_YET = {"created": "new", "updated": "changed", "retired": "gone"}


@app.command()
def sync(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A Source.")],
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Adopt the changes that were last shown.")
    ] = False,
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Read a Source's description now, and show or adopt what changed.

    With --adopt, it exits 1 if a change is newer than what was shown, and so still waits.
    """
    with connected() as client:
        found = finish(client.sync(name, env=env, adopt=adopt))
    if as_json:
        print_json(found)
    else:
        _print(found, name, f"reach sync {name}{env and f' --env {env}'} --adopt", adopt)
    if adopt and found["pending"]:
        raise typer.Exit(FAILED)


def _print(found: dict[str, Any], name: str, command: str, adopt: bool) -> None:
    print_changes(found["changes"])
    for each in found["status"]["skipped"]:
        say(Styled("skipped ", "yellow"), each)
    for note in found["notes"]:
        say(Styled("note: ", "dim"), note)
    for flag in found["flags"]:
        say(Styled("flagged ", "yellow"), flag)
    if fault := found["status"]["enrich_fault"]:
        say(Styled("enrich failed, and is tried again now: ", "yellow"), fault)
    if not (pending := found["pending"]):
        say(f"{name} is in step with its description. Cards: {found['status']['cards']}.")
        return
    say("Newer than what was shown, so not adopted:" if adopt else "Waiting for review:")
    print_changes([each | {"action": _NOT_YET[each["action"]]} for each in pending])
    say(f"Agents see the reviewed cards until `{command}`.")
