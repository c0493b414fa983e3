"""Checking and shaping an answer that the provider gave as a success. Free of I/O."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_reach import jsontext
from agent_reach.call_warnings import CallWarning, WarningKind
from agent_reach.content import Part
from agent_reach.errors import Reason, Violation, shorten
from executor_svc.answers.freshness import Stale, data_time, rfc3339
from executor_svc.answers.limits import within_size
from reach_core.catalog.answer_rules import AnswerRules
from reach_core.catalog.conversions import apply_steps
from reach_core.expressions import Condition, EvaluationError
from reach_core.hidden_fields import HiddenFields
from reach_core.providers.adapter import Answer

MAX_STREAM_WARNINGS = 10
_MAX_DRIFT_WARNINGS = 5
_AUDITED_VALUES, _AUDITED_TEXT = 200, 2000
_whole_second = lru_cache(maxsize=1)(rfc3339)


@dataclass(slots=True)
class Shaped:
    data: Any
    # Empty if the data is stale, or was lost.
    as_of: str
    warnings: list[CallWarning]
    content: list[Part]


def read_answer(
    rules: AnswerRules, answer: Answer, now: float, *, is_item: bool = False
) -> Shaped | None:
    """What the agent gets; or None, with `answer` saying why not and holding what may be shown.

    A write that the provider has confirmed stays confirmed, so its faults are only warnings.
    """
    if answer.mcp and rules.reshapes:
        answer.mcp.pop("_meta", None)  # it could repeat what the card leaves out
    if answer.reason:
        _shape_error(rules, answer)
        return None
    if answer.is_stream and not answer.unreadable:
        return _read_items(rules, answer, now)
    content, answer.content = answer.content, []
    if rules.refused:
        _check_refusal(rules, rules.refused, answer)
        if answer.reason:
            return None
    as_of = answer.as_of or _whole_second(int(now))
    data = answer.data
    if rules.hidden:
        data, content = rules.hidden.in_answer(data, content)
    shaped = Shaped(data, as_of, [*answer.warnings], content and _shown(rules, content))
    faults: list[tuple[Reason, str]] = []
    if answer.unreadable:
        shaped.data, shaped.as_of = None, ""
        faults.append((Reason.UPSTREAM_ERROR, f"The answer cannot be read: {answer.unreadable}"))
    else:
        if rules.freshness and rules.data_time:
            try:
                shaped.as_of = rfc3339(
                    data_time(rules.freshness, rules.data_time, answer.data, now)
                )
            except Stale as cause:
                shaped.as_of = ""
                faults.append((Reason.STALE_DATA, f"The data is stale: {cause}"))
        if rules.output and not rules.output.accepts(answer.data):
            shaped.warnings += _drift(
                rules.output.violations(answer.data, name_choice=True), rules.hidden
            )
        if rules.select:
            try:
                # A stream's items differ in form: some only open or close it.
                select = rules.select.of if is_item else rules.select.found_in
                shaped.data = select(data)
            except EvaluationError as cause:
                # Unshaped, it could show what `select` is there to leave out.
                shaped.data, shaped.as_of = None, ""
                faults.append((Reason.UPSTREAM_ERROR, f"The answer cannot be shaped: {cause}"))
        if rules.convert and (unconverted := _convert(rules, shaped)):
            faults.append((Reason.UPSTREAM_ERROR, f"The answer cannot be converted: {unconverted}"))
    if faults and rules.is_read:
        answer.reason, answer.message = faults[0]
        return None
    shaped.warnings += [CallWarning(f"{message}.") for _, message in faults]
    # An item is cut with its list, or on its way to a caller that streams.
    return shaped if is_item else _limited(rules, shaped)


def read_large_answer(rules: AnswerRules, answer: Answer, now: float) -> Shaped | None:
    """Also lets go of most of `answer.data`, of which the audit log shows only the start."""
    shaped = read_answer(rules, answer, now)
    answer.data = _start_of(answer.data, [_AUDITED_VALUES])
    return shaped


def _start_of(value: Any, left: list[int]) -> Any:
    """Its first values, and nulls for the rest, so that the log can say how many there were."""
    left[0] -= 1
    if isinstance(value, dict):
        return {key: _start_of(each, left) if left[0] > 0 else None for key, each in value.items()}
    if isinstance(value, list):
        return [_start_of(each, left) if left[0] > 0 else None for each in value]
    return value[:_AUDITED_TEXT] if isinstance(value, str) else value


def _read_items(rules: AnswerRules, answer: Answer, now: float) -> Shaped | None:
    items: list[Shaped] = []
    for data in answer.data:
        item = Answer(answer.delivery, data=data)
        if (shaped := read_answer(rules, item, now, is_item=True)) is None:
            answer.reason, answer.message = item.reason, item.message
            answer.in_doubt = item.in_doubt or bool(items)
            return None
        items.append(shaped)
    as_of = min((each.as_of for each in items), default=answer.as_of or _whole_second(int(now)))
    warnings = dict.fromkeys([*answer.warnings, *(w for each in items for w in each.warnings)])
    data = [each.data for each in items]
    return _limited(rules, Shaped(data, as_of, list(warnings)[:MAX_STREAM_WARNINGS], []))


def _limited(rules: AnswerRules, shaped: Shaped) -> Shaped:
    shaped.data, shaped.content = within_size(rules, shaped.data, shaped.content, shaped.warnings)
    return shaped


def _shown(rules: AnswerRules, content: list[Part]) -> list[Part]:
    """The original content would show what `select` leaves out, or units that were converted."""
    if rules.select:
        return []
    return [part for part in content if part["type"] != "text"] if rules.convert else content


def _shape_error(rules: AnswerRules, answer: Answer) -> None:
    if answer.content or answer.details is not None:
        details, notes = None if rules.select else answer.details, [*answer.warnings]
        answer.details, answer.content = within_size(
            rules, details, _shown(rules, answer.content), notes
        )
        answer.warnings = tuple(notes)


def _check_refusal(rules: AnswerRules, refused: Condition, answer: Answer) -> None:
    """Some providers refuse with a success status, so only the body can confirm a write."""
    doubt = answer.unreadable
    if not doubt:
        try:
            if not refused.holds({"result": answer.data}):
                return
        except EvaluationError as cause:
            doubt = f"`{refused.text}` failed ({cause})"
    if doubt:
        answer.reason, answer.in_doubt = Reason.UPSTREAM_ERROR, not rules.is_read
        answer.message = f"The answer does not show whether the provider refused: {doubt}"
        return
    answer.reason, answer.message = Reason.REJECTED, "The provider refused"
    with suppress(EvaluationError):
        data = rules.hidden.in_error(answer.data) if rules.hidden else answer.data
        if rules.refusal_message and (said := rules.refusal_message.of(data)):
            words = said if isinstance(said, str) else jsontext.encode(said).decode()
            answer.message += f": {shorten(words, 500)}"


def _drift(violations: list[Violation], hidden: HiddenFields | None) -> list[CallWarning]:
    """One warning for a fault that every row of a list repeats, so that it hides no other."""
    distinct: dict[tuple[str, ...], Violation] = {}
    for each in violations:
        if hidden and hidden.covers(each.path):
            continue
        fields = (part for part in each.path.split("/") if not part.isdigit())
        distinct.setdefault((*fields, each.message), each)
    warnings = [
        CallWarning(f"{each.path or 'the answer'} {each.message}", WarningKind.DRIFT)
        for each in distinct.values()
    ]
    return warnings[:_MAX_DRIFT_WARNINGS]


def _convert(rules: AnswerRules, shaped: Shaped) -> str:
    """Returns what could not be converted, if anything."""
    notes: list[str] = []
    faults: list[Violation] = []
    shaped.data = apply_steps(rules.convert, shaped.data, notes, faults)
    shaped.warnings += [CallWarning(f"{note}.", WarningKind.CONVERTED) for note in notes]
    return "; ".join(f"{each.path} {each.message}" for each in faults[:5])
