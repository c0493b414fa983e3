"""`session`."""

from typing import Annotated

import typer

from agent_reach.connection import finish
from reach_cli.options import Env, Json, read_arguments, read_duration
from reach_cli.output import print_json, say
from reach_cli.remote import connected

app = typer.Typer()
sessions = typer.Typer()
app.add_typer(sessions, name="session", help="Open sessions for agents, as a trusted application.")


@sessions.command("open")
def open_session(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The principal that will use it.")],
    task: Annotated[str, typer.Option(metavar="TEXT")] = "",
    end_user: Annotated[str, typer.Option(metavar="ID", help="The person you have verified.")] = "",
    subject_token: Annotated[
        str,
        typer.Option(
            envvar="REACH_SUBJECT_TOKEN", metavar="TOKEN", help="That person's own token."
        ),
    ] = "",
    grant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=CALLS]", help="Lend a capability; 1 call by default."),
    ] = None,
    budget: Annotated[float | None, typer.Option(min=0, metavar="COST")] = None,
    args: Annotated[
        str, typer.Option("--args", metavar="JSON", help="Confirmed arguments.")
    ] = "{}",
    ttl: Annotated[str, typer.Option(metavar="DURATION")] = "1h",
    env: Env = "",
    as_json: Json = False,
) -> None:
    """Print a session's token. The agent sets it as REACH_SESSION, beside its own key."""
    grants = []
    for each in grant or ():
        name, _, calls = each.partition("=")
        if calls and not (calls.isdecimal() and 0 < int(calls) < 2**31):
            raise typer.BadParameter("write it like order.refund=2", param_hint="--grant")
        grants.append({"capabilities": [name], "calls": int(calls or 1)})
    arguments, seconds = read_arguments(args), read_duration(ttl, "--ttl") or 0
    with connected() as client:
        token = finish(
            client.open_session(
                agent,
                task=task,
                end_user=end_user,
                subject_token=subject_token,
                env=env,
                ttl=seconds,
                grants=grants,
                budget=budget,
                arguments=arguments,
            )
        )
    if as_json:
        print_json({"session": token})
    else:
        say(token)
