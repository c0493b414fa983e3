"""`alerts`."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from agent_reach.connection import Connection, finish
from agent_reach.durations import roughly
from agent_reach.v1.alert_pb2 import NotifyRequest, NotifyResponse
from agent_reach.v1.event_pb2 import EventFilter
from reach_cli.events import list_events
from reach_cli.options import Env, Json, read_duration
from reach_cli.output import FAILED, Styled, print_json, print_table, say
from reach_cli.remote import connected

app = typer.Typer()

_TEST_TIMEOUT = 15.0


@app.command()
def alerts(
    env: Env = "",
    since: Annotated[
        str, typer.Option(metavar="AGE", help="How far back to show resolved alerts.")
    ] = "24h",
    test: Annotated[
        str, typer.Option(metavar="WEBHOOK", help="Send this Webhook a test message instead.")
    ] = "",
    as_json: Json = False,
) -> None:
    """Show the alerts that are firing, and those lately resolved."""
    oldest = time.time() - (read_duration(since, "--since") or 0)
    with connected() as client:
        if test:
            _test(client.connection, test, as_json)
            return
        latest = _latest(client.connection, env)
    firing = [each for each in latest if each["status"] == "firing"]
    resolved = [each for each in latest if each["status"] == "resolved" and each["at"] >= oldest]
    if as_json:
        print_json({"firing": [*map(_plain, firing)], "resolved": [*map(_plain, resolved)]})
        return
    if firing or resolved:
        print_table(["STATUS", "KIND", "ENV", "WHEN", "WHAT"], map(_row, firing + resolved))
    if not firing:
        say("No alert is firing.")


def _latest(connection: Connection, env: str) -> list[dict[str, Any]]:
    """The last change of each alert, newest first."""
    events = list_events(connection, EventFilter(kind="alert", env=env), None)
    changes = [event["detail"] for event in events if "key" in event["detail"]]
    last = {each["key"]: each for each in sorted(changes, key=lambda each: each["at"])}
    return sorted(last.values(), key=lambda each: -each["at"])


def _plain(change: dict[str, Any]) -> dict[str, Any]:
    times = {key: datetime.fromtimestamp(change[key], UTC).isoformat() for key in ("since", "at")}
    return {"key": change["key"], **change["alert"], **times}


def _row(change: dict[str, Any]) -> list[str | Styled]:
    alert, fires = change["alert"], change["status"] == "firing"
    age = roughly(max(time.time() - change["since" if fires else "at"], 0))
    status = Styled(change["status"], "red" if fires else "green")
    when = f"for {age}" if fires else f"{age} ago"
    return [status, alert["kind"], alert["env"] or "-", when, alert["summary"]]


def _test(connection: Connection, webhook: str, as_json: bool) -> None:
    request = NotifyRequest(webhook=webhook, test=True)
    answer = finish(connection.call(request, NotifyResponse, timeout=_TEST_TIMEOUT))
    if as_json:
        print_json({"delivered": not answer.fault, "status": answer.status, "fault": answer.fault})
    elif answer.fault:
        say(Styled("Not delivered. ", "red"), f"{answer.fault}.")
    else:
        say(Styled("Delivered. ", "green"), f"The receiver answered {answer.status}.")
    if answer.fault:
        raise typer.Exit(FAILED)
