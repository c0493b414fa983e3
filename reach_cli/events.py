"""Reading the event log, for the commands that show parts of it."""

import time
from collections.abc import Iterator
from datetime import datetime

import typer

from agent_reach.connection import Connection, finish
from agent_reach.durations import parse_moment
from agent_reach.v1 import event_pb2
from agent_reach.v1 import executor_pb2 as pb
from reach_core.timeline import Event, plain_event

_PAGE_SIZE = 1000


def read_moment(option: str, text: str) -> float:
    try:
        return parse_moment(text, time.time())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=f"--{option}") from None


def list_events(
    connection: Connection, asked: event_pb2.EventFilter, limit: int | None
) -> Iterator[Event]:
    request, sent = pb.ListEventsRequest(filter=asked), 0
    while True:
        request.page_size = min(limit - sent, _PAGE_SIZE) if limit else _PAGE_SIZE
        page = finish(connection.call(request, pb.ListEventsResponse))
        for event in page.events:
            yield plain_event(event)
        sent += len(page.events)
        request.page_token = page.next_page_token
        if not page.next_page_token or sent == limit:
            return


def local_time(moment: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%m-%d %H:%M:%S")
