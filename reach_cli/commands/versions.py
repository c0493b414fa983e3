"""A resource's versions: `history`, `diff`, `rollback`, `promote`, and switching a card."""

from typing import Annotated, Any

import typer

from agent_reach.connection import finish
from agent_reach.v1.registry_pb2 import GetRequest, GetResponse
from reach_cli.changes import report_changes
from reach_cli.kinds import KindArgument, NameArgument, kind_and_name
from reach_cli.options import Env, Json
from reach_cli.output import Styled, print_json, say, state
from reach_cli.remote import connected

app = typer.Typer()

Card = Annotated[
    str, typer.Argument(metavar="NAME", help="Every major version, or NAME@MAJOR for one.")
]


def _change(flag: str, meaning: str) -> Any:
    return typer.Option(
        flag, min=1, metavar="CHANGE", help=f"A number from `reach history`. {meaning}"
    )


@app.command()
def history(
    kind: KindArgument = "", name: NameArgument = "", env: Env = "", as_json: Json = False
) -> None:
    """Show a resource's changes, newest first, each with its author."""
    kind, name = kind_and_name(kind, name, "history")
    with connected() as client:
        versions = finish(client.history(name, kind=kind, env=env))
    if as_json:
        print_json({"versions": versions})
        return
    for each in versions:
        by = Styled(f" by {each['author']}, {each['changed_at']}", "dim")
        say(f"change {each['change']}: ", state(each["action"]), by)
        for difference in each["differences"]:
            say("    ", difference)


@app.command()
def diff(
    kind: KindArgument = "",
    name: NameArgument = "",
    old: Annotated[int | None, _change("--from", "Default: the version before.")] = None,
    new: Annotated[int | None, _change("--to", "Default: the current version.")] = None,
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Compare two versions of a resource. `apply --dry-run` compares a file."""
    kind, name = kind_and_name(kind, name, "diff")
    with connected() as client:
        found = finish(
            client.diff(name, kind=kind, env=env, from_change=old or 0, to_change=new or 0)
        )
    if as_json:
        print_json(found)
        return
    say(Styled(f"From change {found['from_change']} to {found['to_change']}:", "dim"))
    for difference in found["differences"] or ["No difference."]:
        say(difference)


@app.command()
def rollback(
    kind: KindArgument = "",
    name: NameArgument = "",
    to: Annotated[int | None, _change("--to", "Default: the version before.")] = None,
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Restore an earlier version, as a new change."""
    kind, name = kind_and_name(kind, name, "rollback")
    with connected() as client:
        report_changes(
            finish(client.rollback(name, kind=kind, env=env, to_change=to or 0)), as_json
        )


@app.command()
def promote(
    name: Annotated[str, typer.Argument(metavar="NAME@MAJOR")], env: Env = "", as_json: Json = False
) -> None:
    """Send the calls that pin no version to this major version."""
    with connected() as client:
        report_changes(finish(client.promote(name, env=env)), as_json)


@app.command()
def disable(name: Card, env: Env = "", as_json: Json = False) -> None:
    """Withdraw a card at once. Its provider cannot undo that."""
    _switch(name, env, as_json, enabled=False)


@app.command()
def enable(name: Card, env: Env = "", as_json: Json = False) -> None:
    """Serve a disabled or retired card again."""
    _switch(name, env, as_json, enabled=True, successor=None)


@app.command()
def retire(
    name: Card,
    successor: Annotated[str, typer.Option(metavar="NAME", help="What callers should use.")],
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Withdraw a card, and answer its calls with the name of its successor."""
    with connected() as client:
        finish(client.get(successor, env=env))
    _switch(name, env, as_json, enabled=False, successor=successor)


def _switch(name: str, env: str, as_json: bool, **fields: object) -> None:
    with connected() as client:
        found = finish(client.connection.call(GetRequest(name=name, env=env), GetResponse))
        cards = [finish(client.get(major, env=env)) | fields for major in found.majors]
        report_changes(finish(client.apply(cards)), as_json)
