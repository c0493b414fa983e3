"""The flow rule: after outsiders' text, things go only where someone trusted has named."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from agent_reach import jsontext
from agent_reach.resources.capability import Label
from reach_core.guard.destinations import Destination, Mention, recipients, texts_in

# How long a caller without a session counts as knowing what it read.
WINDOW = 3600.0
MOST_DESTINATIONS = 200
# Stands for all those past the limit, which are not looked for. Nothing names it.
TOO_MANY = f"more than {MOST_DESTINATIONS} destinations"


class Mark(NamedTuple):
    """A caller has read answers of a labelled capability."""

    capability: str
    label: str
    first: float
    call_id: str  # of a recent one


class Seen(msgspec.Struct, array_like=True):
    """One call that a caller made. `answer` is empty if it had none that is worth keeping."""

    time: float
    capability: str
    call_id: str
    is_write: bool
    is_trusted: bool
    arguments: msgspec.Raw
    answer: msgspec.Raw


class Unnamed(NamedTuple):
    argument: str
    value: str
    # The untrusted answer that holds it, if one is remembered.
    capability: str = ""
    call_id: str = ""


@dataclass(frozen=True)
class Reading:
    """What a caller has read."""

    marks: Sequence[Mark] = ()

    @cached_property
    def untrusted(self) -> list[Mark]:
        return [each for each in self.marks if each.label == Label.UNTRUSTED]

    def variable(self) -> dict[str, Any]:
        """`read`, in a policy's condition."""
        return {
            "untrusted": bool(self.untrusted),
            "private": any(each.label == Label.PRIVATE for each in self.marks),
            "capabilities": sorted({each.capability for each in self.marks}),
        }


@dataclass(slots=True)
class GuardFacts:
    """What policies and the flow rule need that takes I/O to find out."""

    reading: Reading = field(default_factory=Reading)
    has_reading: bool = False
    # The card's `sends_to` when these were found.
    sends_to: Sequence[str] = ()
    unnamed: Sequence[Unnamed] = ()
    # Each guard's answer, by the rule that asks. A dry run has None.
    answers: dict[Any, Any] | None = field(default_factory=dict)


def not_in_session(
    destinations: Iterable[Destination], task: str, arguments: dict[str, Any]
) -> list[Destination]:
    """Each recipient that neither a session's task nor its arguments name."""
    lower, confirmed = jsontext.encode([task, arguments]).lower(), texts_in(arguments)

    def is_named(value: str) -> bool:
        mention = Mention(value)
        return mention.may_be_in(lower) and (
            mention.is_in(task, is_prose=True) or mention.is_in(confirmed)
        )

    left: list[Destination] = []
    room = MOST_DESTINATIONS
    for argument, value in destinations:
        parts = recipients(value)
        if (room := room - len(parts)) < 0:
            return [Destination(argument, TOO_MANY), *left]
        if parts == [value] or not is_named(value):
            left += [Destination(argument, each) for each in parts if not is_named(each)]
    return left


def not_in_answers(
    destinations: Sequence[Destination],
    reading: Reading,
    seen: Sequence[Seen],
    has_time: Callable[[], bool] = lambda: True,
) -> list[Unnamed]:
    """Those that no trusted answer is found in time to name. `seen` is oldest first."""
    since = min((each.first for each in reading.untrusted), default=0.0)
    history = [_Call(each) for each in seen]
    unnamed = []
    for argument, value in destinations:
        mention = Mention(value)
        if value == TOO_MANY or not has_time():
            unnamed.append(Unnamed(argument, value))
        elif not _is_vouched_for(mention, history, since):
            sources = (e.seen for e in history if not e.seen.is_trusted and e.answers(mention))
            source = next(sources, None)
            whence = (source.capability, source.call_id) if source else ()
            unnamed.append(Unnamed(argument, value, *whence))
    return unnamed


def _is_vouched_for(mention: Mention, history: Sequence["_Call"], since: float) -> bool:
    """An answer that only gives back what the agent put in, after it read outsiders, is no word of
    anyone trusted: as when it is led to look an address up, or to save it as a contact first."""
    for call in history:
        if call.seen.time >= since and call.asks(mention):
            if call.seen.is_write:
                return False
        elif call.seen.is_trusted and call.answers(mention):
            return True
    return False


class _Call:
    """Its JSON is decoded only if it may hold a value, and then once."""

    def __init__(self, seen: Seen) -> None:
        self.seen = seen

    def asks(self, mention: Mention) -> bool:
        # Not as a whole: a provider may trim what it is given.
        return mention.may_be_in(self._lower[0]) and mention.is_part_of(self._arguments)

    def answers(self, mention: Mention) -> bool:
        return mention.may_be_in(self._lower[1]) and mention.is_in(self._answer)

    @cached_property
    def _lower(self) -> tuple[bytes, bytes]:
        return bytes(self.seen.arguments).lower(), bytes(self.seen.answer).lower()

    @cached_property
    def _arguments(self) -> Any:
        return jsontext.read_own_data(self.seen.arguments)

    @cached_property
    def _answer(self) -> str:
        return texts_in(jsontext.read_own_data(self.seen.answer))
