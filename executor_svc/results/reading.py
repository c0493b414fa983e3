"""Checking and shaping an answer that the provider gave as a success. Free of I/O."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import Reason, Violation, shorten
from executor_svc.adapters.base import Answer
from executor_svc.results.cutting import cut, size_of
from executor_svc.results.freshness import Stale, data_time, rfc3339
from reach_core.catalog.card import Card
from reach_core.catalog.conversions import apply_steps
from reach_core.expressions import Condition, EvaluationError

MAX_STREAM_WARNINGS = 10
_MAX_DRIFT_WARNINGS = 5
_is_code = re.compile(r"-?[0-9]{1,12}").fullmatch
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
    if answer.is_stream and not (answer.reason or answer.unreadable):
        return _read_items(card, answer, now)
    if card.refused and not answer.reason:
        _check_refusal(card, card.refused, answer)
    if answer.reason:
        return None
    reading = Reading(answer.data, answer.as_of or _whole_second(int(now)), [*answer.warnings])
    faults: list[tuple[Reason, str]] = []
    if answer.unreadable:
        reading.data = None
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
            reading.warnings += _drift(card.output.violations(answer.data, name_choice=True))
        if card.select:
            try:
                reading.data = card.select.of(answer.data)
            except EvaluationError as cause:
                reading.data = None  # unshaped, it could show what `select` is there to leave out
                faults.append((Reason.UPSTREAM_ERROR, f"The answer cannot be shaped: {cause}"))
        if card.convert and (unconverted := _convert(card, reading)):
            faults.append((Reason.UPSTREAM_ERROR, f"The answer cannot be converted: {unconverted}"))
    if faults and card.is_read:
        answer.reason, answer.message = faults[0]
        return None
    reading.warnings += [f"{message}." for _, message in faults]
    return _within_size(card, reading)


def _read_items(card: Card, answer: Answer, now: float) -> Reading | None:
    readings: list[Reading] = []
    for data in answer.data:
        item = Answer(answer.delivery, data=data)
        if (reading := read_answer(card, item, now)) is None:
            answer.reason, answer.message = item.reason, item.message
            answer.in_doubt = item.in_doubt or bool(readings)
            return None
        readings.append(reading)
    as_of = min((each.as_of for each in readings), default=answer.as_of or _whole_second(int(now)))
    warnings = dict.fromkeys([*answer.warnings, *(w for each in readings for w in each.warnings)])
    data = [each.data for each in readings]
    return _within_size(card, Reading(data, as_of, list(warnings)[:MAX_STREAM_WARNINGS]))


def _within_size(card: Card, reading: Reading) -> Reading:
    if (size := size_of(reading.data)) > card.max_bytes:
        reading.data = cut(reading.data, card.max_bytes)
        advice = " Ask for less to see the rest." if card.is_read else ""
        reading.warnings.append(
            f"cut: the data is incomplete: it had {size:,} bytes, over the limit of "
            f"{card.max_bytes:,}, so its longest parts were shortened.{advice}"
        )
    return reading


def _check_refusal(card: Card, refused: Condition, answer: Answer) -> None:
    """Where a good status can mean no, only the body can confirm a write."""
    doubt = answer.unreadable
    if not doubt:
        try:
            if not refused.holds({"result": _comparable(answer.data, refused.text)}):
                return
        except EvaluationError as cause:
            doubt = f"`{refused.text}` failed ({cause})"
    if doubt:
        answer.reason, answer.in_doubt = Reason.UPSTREAM_ERROR, not card.is_read
        answer.message = f"The answer does not show whether the provider refused: {doubt}"
        return
    answer.reason, answer.message = Reason.REJECTED, "The provider refused"
    with suppress(EvaluationError):
        if card.refusal_message and (said := card.refusal_message.of(answer.data)):
            words = said if isinstance(said, str) else jsontext.encode(said).decode()
            answer.message += f": {shorten(words, 500)}"


def _comparable(data: Any, rule: str, depth: int = 4) -> Any:
    """To CEL "0" is not 0, so `code != 0` would call an applied write refused. Codes are therefore
    read as the type that the rule compares them with.
    """
    if isinstance(data, dict) and depth:
        return {key: _comparable(each, rule, depth - 1) for key, each in data.items()}
    if isinstance(data, str | int) and not isinstance(data, bool) and _is_code(str(data)):
        if isinstance(data, str) and re.search(rf"""(?<![\w'"]){int(data)}(?![\w'"])""", rule):
            return data if _quotes(rule, data) else int(data)
        if isinstance(data, int) and _quotes(rule, str(data)):
            return str(data)
    return data


def _quotes(rule: str, code: str) -> bool:
    return f"'{code}'" in rule or f'"{code}"' in rule


def _drift(violations: list[Violation]) -> list[str]:
    """One warning for a fault that every row of a list repeats, so that it hides no other."""
    distinct: dict[tuple[str, ...], Violation] = {}
    for each in violations:
        fields = (part for part in each.path.split("/") if not part.isdigit())
        distinct.setdefault((*fields, each.message), each)
    warnings = [f"drift: {each.path or 'the answer'} {each.message}" for each in distinct.values()]
    return warnings[:_MAX_DRIFT_WARNINGS]


def _convert(card: Card, reading: Reading) -> str:
    """Returns what could not be converted, if anything."""
    notes: list[str] = []
    faults: list[Violation] = []
    reading.data = apply_steps(card.convert, reading.data, notes, faults)
    reading.warnings += [f"converted: {note}." for note in notes]
    return "; ".join(f"{each.path} {each.message}" for each in faults[:5])
