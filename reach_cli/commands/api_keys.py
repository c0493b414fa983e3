"""`api-key`."""

from typing import Annotated

import typer

from agent_reach.connection import finish
from reach_cli.changes import report_changes
from reach_cli.options import Json, read_duration
from reach_cli.output import Styled, print_json, say
from reach_cli.remote import connected

app = typer.Typer()
keys = typer.Typer()
app.add_typer(keys, name="api-key", help="Make, rotate and revoke keys. `get api-keys` lists them.")

KeyId = Annotated[str, typer.Argument(metavar="ID", help="From `reach get api-keys`; or the key.")]


@keys.command()
def create(
    principal: Annotated[str, typer.Argument(metavar="PRINCIPAL", help="An applied Principal.")],
    env: Annotated[str, typer.Option("--env", metavar="ENV", help="Bind it to this one.")] = "",
    ttl: Annotated[str, typer.Option(metavar="DURATION", help="Let it expire: 90d.")] = "",
    as_json: Json = False,
) -> None:
    """Make a key for a principal. It is shown once."""
    seconds = read_duration(ttl, "--ttl") or 0
    with connected() as client:
        _show(finish(client.create_api_key(principal, env=env, ttl=seconds)), as_json)


@keys.command()
def rotate(
    key: KeyId,
    grace: Annotated[str, typer.Option(metavar="DURATION", help="The old key works on.")] = "1h",
    as_json: Json = False,
) -> None:
    """Replace a key with a like one."""
    seconds = 0 if grace in ("0", "0s") else read_duration(grace, "--grace") or 0
    with connected() as client:
        _show(finish(client.rotate_api_key(_id_of(key), grace=seconds)), as_json)


@keys.command()
def revoke(key: KeyId, as_json: Json = False) -> None:
    """End a key now, with its streams, sessions and parked calls."""
    with connected() as client:
        report_changes(finish(client.delete(_id_of(key), kind="ApiKey")), as_json)


def _id_of(key: str) -> str:
    return key.split("_")[1] if key.startswith("reach_") else key


def _show(key: str, as_json: bool) -> None:
    if as_json:
        print_json({"api_key": key, "id": _id_of(key)})
        return
    say(key)  # alone on stdout, for `REACH_API_KEY=$(reach api-key create ...)`
    say(
        Styled(f"Keep it now: Reach stores only its hash. Its id is {_id_of(key)}.", "dim"),
        err=True,
    )
