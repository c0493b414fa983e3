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


def start_of(value: Any, room: list[int]) -> Any:
    """Its first `room[0]` characters or so."""
    room[0] -= 1
    if isinstance(value, dict):
        return {start_of(k, room): start_of(each, room) for k, each in value.items() if room[0] > 0}
    if isinstance(value, list):
        return [start_of(each, room) for each in value[: max(room[0], 0)] if room[0] > 0]
    if isinstance(value, str):
        value = value[: max(room[0], 0)]
        room[0] -= len(value)
    return value
