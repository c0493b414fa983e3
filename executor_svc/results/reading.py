"""Checking and shaping an answer that the provider gave as a success. Free of I/O."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_reach.errors import Reason
from executor_svc.adapters.base import Answer
from executor_svc.results.freshness import Stale, data_time, rfc3339
from reach_core.catalog.card import Card
from reach_core.expressions import EvaluationError

_MAX_DRIFT_WARNINGS = 5
_whole_second = lru_cache(maxsize=1)(rfc3339)


@dataclass(slots=True)
class Reading:
    data: Any
    as_of: str
    warnings: list[str]


def read_answer(card: Card, answer: Answer, now: float) -> Reading | None:
    """What the agent gets; or None, with `answer` saying why not.

    A write that the provider has confirmed stays confirmed, so its faults are only warnings.
    """
    if answer.reason:
        return None
    reading = Reading(answer.data, _whole_second(int(now)), [])
    faults: list[tuple[Reason, str]] = []
    if answer.unreadable:
        faults.append((Reason.UPSTREAM_ERROR, f"The answer cannot be read: {answer.unreadable}"))
    else:
        if card.spec.freshness and card.data_time:
            try:
                reading.as_of = rfc3339(
                    data_time(card.spec.freshness, card.data_time, answer.data, now)
                )
            except Stale as cause:
                reading.as_of = ""
                faults.append((Reason.STALE_DATA, f"The data is stale: {cause}"))
        if card.output and not card.output.accepts(answer.data):
            reading.warnings += [
                f"drift: {each.path or 'the answer'} {each.message}"
                for each in card.output.violations(answer.data)[:_MAX_DRIFT_WARNINGS]
            ]
        if card.select:
            try:
                reading.data = card.select.of(answer.data)
            except EvaluationError as cause:
                reading.data = None  # unshaped, it could show what `select` is there to leave out
                faults.append((Reason.UPSTREAM_ERROR, f"The answer cannot be shaped: {cause}"))
    if faults and card.is_read:
        answer.reason, answer.message = faults[0]
        return None
    reading.warnings += [f"{message}." for _, message in faults]
    return reading
