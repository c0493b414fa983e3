"""`health`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer

from agent_reach.connection import Connection, finish
from agent_reach.messages import to_plain
from agent_reach.results import plain_health
from agent_reach.v1 import prober_pb2
from reach_cli.options import Env, Json
from reach_cli.output import Styled, print_json, print_table, say, state
from reach_cli.remote import connected

app = typer.Typer()


@app.command()
def health(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Default: every capability.")] = "",
    env: Env = "",
    watch: Annotated[
        bool, typer.Option("--watch", help="Go on to print each change, until Ctrl-C.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what the prober found. With NAME, each entrypoint too."""
    with connected() as client:
        if watch:
            if name:  # a watch would wait in silence for a name that is misspelt
                finish(client.health(name, env=env))
            with suppress(KeyboardInterrupt):
                finish(_watch(client.connection, name, env, as_json))
            return
        capabilities = finish(client.health(name, env=env))
    if as_json:
        print_json({"capabilities": capabilities})
    elif capabilities:
        rows = _rows(capabilities, with_entrypoints=bool(name))
        print_table(["NAME", "ENV", "STATE", "SCORE", "REASON"], rows)
    else:
        say("No capability yet. Add one with `reach apply FILE`.")


def _rows(
    capabilities: list[dict[str, Any]], *, with_entrypoints: bool
) -> Iterator[list[str | Styled]]:
    for each in capabilities:
        yield [each["name"], each["env"], state(each["state"]), str(each["score"]), each["reason"]]
        for part in each["entrypoints"] if with_entrypoints else ():
            about = Styled(f"{part['origin']} {part['reason']}", "dim")
            yield [f"  {part['id']}", "", state(part["state"]), str(part["score"]), about]


async def _watch(connection: Connection, name: str, env: str, as_json: bool) -> None:
    request = prober_pb2.WatchHealthRequest(name=name, env=env)
    async for message in connection.stream(request, prober_pb2.WatchHealthResponse):
        changes = to_plain(message)
        if as_json:
            changes["capabilities"] = [plain_health(each) for each in message.capabilities]
            print_json(changes, one_line=True)
            continue
        now = Styled(time.strftime("%H:%M:%S "), "dim")
        for each in changes["capabilities"]:
            verdict = f" {each['score']} {each['reason']}".rstrip()
            say(now, f"{each['name']} in {each['env']}: ", state(each["state"]), verdict)
        for each in changes["removed"]:
            say(now, f"{each['name']} in {each['env']}: ", state("deleted"))
