"""`learned`."""

from typing import Annotated

import typer

from agent_reach import lessons
from agent_reach.connection import finish
from agent_reach.durations import WHEN
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.v1.learning_pb2 import LessonFilter
from reach_cli.changes import report_changes
from reach_cli.events import read_moment
from reach_cli.options import Json
from reach_cli.output import Styled, print_json, print_table, say
from reach_cli.remote import connected

app = typer.Typer()
learned = typer.Typer()
app.add_typer(learned, name="learned", help="See, keep and forget what routing has learned.")

Capability = Annotated[str, typer.Option(metavar="NAME", help="`*` stands for any text.")]
Principal = Annotated[str, typer.Option(metavar="NAME")]
EndUser = Annotated[str, typer.Option(metavar="ID")]
OneEnv = Annotated[str, typer.Option("--env", metavar="ENV", help="Default: all of them.")]


@learned.command("list")
def list_(
    capability: Capability = "",
    principal: Principal = "",
    end_user: EndUser = "",
    env: OneEnv = "",
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N")] = 50,
    as_json: Json = False,
) -> None:
    """List the intents that calls have taught, newest first."""
    asked = LessonFilter(capability=capability, principal=principal, end_user=end_user, env=env)
    with connected() as client:
        found, more = finish(lessons.list_lessons(client, asked, limit))
    if as_json:
        print_json({"lessons": found, "more": more})
    elif found:
        fields = ("id", "env", "capability", "principal", "end_user", "times", "support", "intent")
        print_table(
            [field.upper().replace("_", " ") for field in fields],
            ([shorten(str(each[field]), 200) for field in fields] for each in found),
        )
        if more:
            say(Styled("There are older ones. Raise --limit to see them.", "dim"))
    else:
        say("No lesson. One is learned when a successful call follows a find.")


@learned.command()
def stats(
    since: Annotated[str, typer.Option(metavar="WHEN", help=WHEN)] = "24h",
    capability: Capability = "",
    principal: Principal = "",
    end_user: EndUser = "",
    env: OneEnv = "",
    as_json: Json = False,
) -> None:
    """Show how often the first candidate was the card that was called."""
    asked = LessonFilter(capability=capability, principal=principal, end_user=end_user, env=env)
    start = read_moment("since", since)
    with connected() as client:
        found = finish(lessons.find_stats(client, asked, start))
    if as_json:
        print_json(found)
        return
    say(f"Finds: {found['finds']:,}. Followed by a successful call: {found['called']:,}.")
    if found["called"]:
        share = f"{found['first_called']:,} ({found['first_called_rate']:.1%})"
        say(f"The first candidate was the one called: {share}.\n")
        print_table(
            ["CALLED", "WAS FIRST", "CAPABILITY"],
            (
                [f"{card['called']:,}", f"{card['first_called']:,}", card["capability"]]
                for card in found["cards"][:10]
            ),
        )


@learned.command()
def keep(
    lesson: Annotated[str, typer.Argument(metavar="ID")],
    text: Annotated[
        str, typer.Option("--as", metavar="TEXT", help="Keep these words in place of the caller's.")
    ] = "",
    as_json: Json = False,
) -> None:
    """Make a lesson an example of its card, which counts for every caller."""
    with connected() as client:
        report_changes(finish(lessons.keep_lesson(client, lesson, text=text)), as_json)


@learned.command()
def forget(
    context: typer.Context,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    capability: Capability = "",
    principal: Principal = "",
    end_user: EndUser = "",
    env: OneEnv = "",
    everything: Annotated[bool, typer.Option("--all", help="Needed if nothing else is.")] = False,
    as_json: Json = False,
) -> None:
    """Delete the lessons that match all that is given."""
    asked = LessonFilter(
        ids=ids, capability=capability, principal=principal, end_user=end_user, env=env
    )
    if not (everything or asked.ListFields()):
        context.fail("Give ids, an option that selects lessons, or --all.")
    with connected() as client:
        count = finish(lessons.forget_lessons(client, asked, everything=everything))
    if ids and not count:
        raise ReachError(Reason.NOT_FOUND, "No such lesson. `reach learned list` shows them.")
    (print_json({"forgotten": count}) if as_json else say(f"Lessons forgotten: {count:,}."))
