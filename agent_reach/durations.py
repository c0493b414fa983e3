"""Durations as people write them: 200ms, 1.5s, 30m, 24h, 7d."""

import re
from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING

from agent_reach.errors import ReachError, Reason

if TYPE_CHECKING:
    from google.protobuf.duration_pb2 import Duration

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(ms|[smhd]) ?")
_LONGEST = 3650 * _UNITS["d"]
WHEN = "An age such as 15m, or a time such as 2027-01-02T08:00Z."


def parse_duration(text: str) -> float:
    """Seconds, or ValueError."""
    text = text.strip().lower()
    if not text or _PART.sub("", text):
        raise ValueError(f"{text[:40]!r} is not a duration; write it like 200ms, 1.5s, 30m or 7d")
    total = round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text)), 3)
    if not 0 < total <= _LONGEST:
        raise ValueError(f"{text[:40]!r} is not between 1ms and 3650d")
    return total


def parse_deferral(text: str) -> float:
    """A `defer`, which may also be zero, to turn a card's off."""
    return 0.0 if text.strip().lower() in ("0", "0s") else parse_duration(text)


def parse_moment(text: str, now: float, zone: tzinfo | None = None) -> float:
    """An age or an ISO time, as Unix seconds; or ValueError. `zone` defaults to the local one."""
    try:
        return now - parse_duration(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
        except (ValueError, OverflowError):
            raise ValueError(f"{text[:40]!r} is not a time. {WHEN}") from None


def format_duration(seconds: float) -> str:
    """The exact form that `parse_duration` reads back."""
    for unit in "dhm":
        if seconds >= _UNITS[unit] and seconds % _UNITS[unit] == 0:
            return f"{seconds / _UNITS[unit]:.0f}{unit}"
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


def roughly(seconds: float) -> str:
    """A duration for a sentence."""
    unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "ms")
    return f"{round(seconds / _UNITS[unit], 1):g}{unit}"


def to_seconds(duration: "Duration") -> float:
    return duration.seconds + duration.nanos / 1e9


def set_seconds(
    duration: "Duration", seconds: float | str, parse: Callable[[str], float] = parse_duration
) -> None:
    try:
        seconds = parse(seconds) if isinstance(seconds, str) else seconds
        if not abs(seconds) <= _LONGEST:
            raise ValueError(f"{seconds} is not a number of seconds up to ten years")
    except ValueError as error:
        raise ReachError(Reason.INVALID_REQUEST, f"{error}.") from None
    duration.FromMicroseconds(round(seconds * 1e6))
