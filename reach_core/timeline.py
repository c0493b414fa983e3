"""Events and steps as people read them, in a terminal or a browser. Times are in milliseconds."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from agent_reach import jsontext
from agent_reach.messages import to_plain
from agent_reach.results import CallRecord
from agent_reach.v1 import event_pb2

Event = dict[str, Any]

# Matches the intents that the executor gives to the calls that it makes itself.
is_inner_call = re.compile(
    r"(step \S+ of|(required|read) by|guard of) \S+|verify that \S+ was applied"
).fullmatch


def plain_event(event: event_pb2.Event) -> Event:
    return to_plain(event) | {"detail": jsontext.decode(event.detail)}


def in_step_order(steps: Sequence[CallRecord]) -> list[CallRecord]:
    """A program's steps by their numbers, and a workflow's as they began. Their ids are hashes."""
    if all(each.step.isdecimal() for each in steps):
        return sorted(steps, key=lambda each: int(each.step))
    return sorted(steps, key=lambda each: (datetime.fromisoformat(each.created_at), each.step))


def remark_on(event: Event) -> str:
    detail = event["detail"]
    if event["kind"] == "drift":
        return str(detail.get("message", ""))
    if event["kind"] == "secret":
        return str(detail["action"])
    if "by" in detail:
        decided = "approved" if detail.get("approved") else "denied"
        found = "found applied" if event["outcome"] == "OK" else "found not applied"
        what = decided if event["kind"] == "approval" else found
        return f"{what} by {detail['by']}" + (f": {detail['note']}" if detail.get("note") else "")
    words = [event["reason"], *(flag for flag in ("cached", "replayed") if detail.get(flag))]
    if "waiting_for" in detail:
        words.append(f"waits for {detail['waiting_for']}")
    return " ".join(filter(None, words))


def name_in(event: Event) -> str:
    return str(event["capability"] or event["detail"].get("name", ""))


def who_made(event: Event) -> str:
    return " for ".join(filter(None, (event["principal"], event["end_user"])))


def start_of(event: Event) -> float:
    return datetime.fromisoformat(event["time"]).timestamp() * 1000 - float(event["duration_ms"])


def extent(events: Sequence[Event]) -> tuple[float, float]:
    """When the first began, and how long it was until the last had ended."""
    begin = min(map(start_of, events))
    return begin, max(start_of(each) + each["duration_ms"] for each in events) - begin


def attempts_of(event: Event) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each attempt, with how long after the call's start it is drawn."""
    attempts = event["detail"].get("attempts", ())
    # Only their lengths are known, so the time around them is shared out evenly.
    idle = max(event["duration_ms"] - sum(each["duration_ms"] for each in attempts), 0)
    offset = gap = idle / (len(attempts) + 1)
    for each in attempts:
        yield offset, each
        offset += each["duration_ms"] + gap
