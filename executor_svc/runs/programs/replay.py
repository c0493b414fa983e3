"""Answering a program's calls from its recorded steps. Free of I/O."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent_reach import jsontext
from agent_reach.call_warnings import WarningKind
from agent_reach.content import is_too_long, whole_data
from agent_reach.errors import Reason
from agent_reach.results import Failure, Result
from executor_svc.ledger.row import Row, has_no_answer
from executor_svc.runs.programs.sandbox import Asked, Reply

# A step that a crash cut off, and that surely did nothing. The program never hears of it.
_MADE_AGAIN = (Reason.INTERRUPTED, Reason.NOT_APPLIED)
_FOR_OPERATORS = (f"{WarningKind.DRIFT}:", f"{WarningKind.NORMALISED}:")


class Answer(NamedTuple):
    """How a call ended: what the program gets, and what its run's result says of it."""

    reply: Reply
    call_id: str
    error: Failure | None
    warnings: list[str]
    as_of: str = ""
    used_fallback: bool = False
    returns: Sequence[str] = ()


def answer_of(result: Result, *, is_write: bool = False) -> Answer:
    if result.error:
        said = f"{result.error.reason}: {result.error.message}"
        return Answer(
            Reply("error", said), result.call_id, result.error, [], returns=result.returns
        )
    left_out: tuple[str, ...] = _FOR_OPERATORS
    if any(map(is_too_long, result.content)):  # the program gets the whole
        left_out += (f"{WarningKind.CUT}: the data is incomplete", f"{WarningKind.CUT}: text is")
    warnings = [each for each in result.warnings if not each.startswith(left_out)]
    if is_write and has_no_answer(result):
        reply = Reply("lost")
    else:
        reply = Reply("data", jsontext.encode(whole_data(result.data, result.content)))
    return Answer(
        reply, result.call_id, None, warnings, result.as_of, result.used_fallback, result.returns
    )


def answer_in(step: Row) -> Answer | None:
    """Of a step that has ended. None if its call is to be made again."""
    result = step.read_result()
    # A workflow has the reason of the step that failed, and its other steps were made.
    if result.error and result.error.reason in _MADE_AGAIN and not step.read_request().has_steps:
        return None
    return answer_of(result, is_write=bool(step.is_write))


class Diverged(Exception):
    """The program asks for new calls, though it has not asked for all that it made before."""


class Replay:
    """Calls are matched by name and arguments, so their order within a round may change."""

    def __init__(self, steps: Iterable[Row]) -> None:
        self.steps = 0
        self._answers: dict[str, deque[Answer]] = defaultdict(deque)
        for step in sorted(steps, key=lambda each: int(each.step)):
            self.steps = int(step.step)
            if answer := answer_in(step):
                self._answers[step.request_hash].append(answer)

    @property
    def is_over(self) -> bool:
        return not self._answers

    def answer(self, calls: Sequence[Asked]) -> list[Answer | None]:
        """None for a call that has no record. It may be made once the replay `is_over`."""
        found = [self._take(each.identity) for each in calls]
        if calls and not (any(found) or self.is_over):
            raise Diverged
        return found

    def _take(self, identity: str) -> Answer | None:
        if not (answers := self._answers.get(identity)):
            return None
        if len(answers) == 1:
            del self._answers[identity]
        return answers.popleft()
