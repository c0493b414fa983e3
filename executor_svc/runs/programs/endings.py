"""The result of a program, from how it ended and what its calls answered. Free of I/O."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Raw
from msgspec.structs import replace

from agent_reach.errors import Reason, shorten
from agent_reach.results import Failure, Outcome, Result
from executor_svc.answers.freshness import rfc3339
from executor_svc.runs.programs import mistakes
from executor_svc.runs.programs.replay import Answer
from executor_svc.runs.programs.sandbox import Asked, Raised

_MAX_WARNINGS = 10

Made = Sequence[tuple[Asked, Answer]]


def succeeded(data: bytes, made: Made, printed: str, now: float) -> Result:
    answers = [answer for _, answer in made]
    return Result(
        Outcome.OK,
        Raw(data),
        note=printed,
        returns=_labels(made),
        warnings=_warnings(made) + mistakes.doubts_about(data),
        as_of=min((each.as_of for each in answers if each.as_of), default=rfc3339(now)),
        used_fallback=any(each.used_fallback for each in answers),
    )


def failed_call(raised: Raised, made: Made) -> tuple[Asked, Failure] | None:
    """The call whose error the program did not catch, if that is how it ended."""
    for asked, answer in made:
        if answer.error and raised.error == shorten(f"RuntimeError: {answer.reply.value!s}", 2000):
            return asked, answer.error
    return None


def failed(raised: Raised, made: Made, code: str, printed: str, *, after: bool = False) -> Result:
    """With `after`, its line is only that of its last call."""
    error, what = Failure(Reason.PROGRAM_ERROR, ""), mistakes.advised(raised.error)
    if cause := failed_call(raised, made):
        error = replace(cause[1], fallback_message="")
        what = f"{cause[0].name or 'The call'} failed ({error.reason}). {error.message}"
    lines = code.split("\n")
    if 0 < raised.line <= len(lines):
        place = "After the call on line" if after else "Line"
        what = f"{place} {raised.line}, `{shorten(lines[raised.line - 1].strip(), 120)}`: {what}"
    error.message = what if what.endswith((".", "?", "!")) else f"{what}."
    return Result(Outcome.FAILED, error=error, note=printed, returns=_labels(made))


def _labels(made: Made) -> list[str]:
    return sorted({label for _, answer in made for label in answer.returns})


def _warnings(made: Made) -> list[str]:
    """Its caller does not see the calls, so it is told what they left out, and which failed."""
    calls = Counter(asked.name for asked, _ in made)
    counts: Counter[tuple[str, str]] = Counter()
    first: dict[tuple[str, str], str] = {}
    for asked, answer in made:
        said = [f"failed ({answer.error.reason}); the program went on."] if answer.error else []
        for text in said or answer.warnings:
            kind = asked.name, text[:24]  # the rest differs by call, as a page's address does
            counts[kind] += 1
            first.setdefault(kind, text)
    warnings = [
        f"{name or 'call'}, {count} of {calls[name]}: {first[name, start]}"
        for (name, start), count in counts.items()
    ]
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"Its calls had {len(warnings) - _MAX_WARNINGS} more warnings."]
    return warnings
