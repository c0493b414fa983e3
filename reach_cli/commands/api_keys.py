"""`api-key`."""

from typing import Annotated

import typer

from agent_reach.connection import finish
from reach_cli.options import Json
from reach_cli.output import Styled, print_json, say
from reach_cli.remote import connected

app = typer.Typer()
keys = typer.Typer()
app.add_typer(keys, name="api-key", help="Make API keys. `get` and `delete` take api-key too.")


@keys.command()
def create(
    principal: Annotated[str, typer.Argument(metavar="PRINCIPAL", help="An applied Principal.")],
    as_json: Json = False,
) -> None:
    """Make a key for a principal. It is shown once."""
    with connected() as client:
        key = finish(client.create_api_key(principal))
    if as_json:
        print_json({"api_key": key})
        return
    say(key)  # alone on stdout, for `REACH_API_KEY=$(reach api-key create ...)`
    say(Styled("Keep it now: Reach stores only its hash.", "dim"), err=True)
