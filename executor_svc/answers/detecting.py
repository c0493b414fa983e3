"""Keeping detection off the event loop, and what it finds out of the audit log."""

from collections.abc import Callable, Iterable
from contextlib import closing
from math import inf
from typing import Any, TypeVar

from reach_core.catalog.policies import Rule
from reach_core.providers.turns import AnswerBudget, Turn

T = TypeVar("T")

# Text that is made of near misses takes 5 ms a kilobyte, a thousand times the usual.
ON_THE_LOOP_BYTES = 4096


class DetectionThreads:
    """Workspaces take turns on them, as they do for large answers."""

    def __init__(self) -> None:
        self._budget = AnswerBudget()

    def close(self) -> None:
        self._budget.close()

    async def run(self, workspace: str, size: int, work: Callable[..., T], *arguments: Any) -> T:
        if size <= ON_THE_LOOP_BYTES:
            return work(*arguments)
        with closing(Turn(self._budget, workspace, True, inf)) as turn:
            return await turn.run(size, work, *arguments)


def undetected(rules: Iterable[Rule], value: Any) -> Any:
    for detector in filter(None, (each.detector for each in rules)):
        value = detector.redact(value)[0]
    return value


def first_characters(value: Any, room: int) -> Any:
    """The start of a JSON value, of about `room` characters."""

    def take(value: Any) -> Any:
        nonlocal room
        room -= 1
        if isinstance(value, dict):
            return {take(key): take(each) for key, each in value.items() if room > 0}
        if isinstance(value, list):
            return [take(each) for each in value[: max(room, 0)] if room > 0]
        if isinstance(value, str):
            value = value[: max(room, 0)]
            room -= len(value)
        return value

    return take(value)
