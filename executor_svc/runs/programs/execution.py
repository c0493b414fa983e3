"""Executing a program once: replaying its recorded steps, then going on until it ends or waits."""

import math
from collections.abc import Callable
from functools import partial
from time import monotonic, time

from agent_reach.errors import ReachError, Reason
from agent_reach.results import Failure, Outcome, Result
from executor_svc.ledger.row import Row
from executor_svc.runs.programs import endings, limits, mistakes
from executor_svc.runs.programs.calls import MustWait, MustYield, ProgramCalls, in_groups
from executor_svc.runs.programs.records import Ending
from executor_svc.runs.programs.replay import Answer, Diverged, Replay, answer_of
from executor_svc.runs.programs.sandbox import (
    Asked,
    Finished,
    Raised,
    Reply,
    Sandbox,
    UsedLostAnswer,
    too_many_calls,
)
from executor_svc.runs.programs.workers import Workers

_DIVERGED = (
    "When it was resumed, it did not make the calls that it had made before, so it was stopped."
)
_TOO_LONG = f"It ran for over {limits.RUNNING_SECONDS / 60:g} minutes, which is a program's limit."
_TOO_MUCH = f"Its calls' answers had over {limits.ANSWER_BYTES >> 20} MiB, a program's limit."


class _Stopped(Exception):
    def __init__(self, raised: Raised) -> None:
        self.raised = raised


class Execution:
    def __init__(
        self,
        workers: Workers,
        run: Row,
        replay: Replay,
        calls: ProgramCalls,
        must_stop: Callable[[], bool],
    ) -> None:
        self._workers, self._replay, self._calls, self._must_stop = (
            workers,
            replay,
            calls,
            must_stop,
        )
        request = run.read_request()
        self._code: str = (request.arguments or {})["code"]
        self._new_sandbox = partial(Sandbox, workers.pool, self._code, request.began, run.id)
        self._made: list[tuple[Asked, Answer]] = []
        self._rounds: list[list[Reply | None]] = []
        self._answer_room = limits.ANSWER_BYTES
        self._began = monotonic()
        self._give_up = self._began + limits.RUNNING_SECONDS
        self._yield_at = math.inf  # until it has made a new call, so that each turn gains something

    async def run(self) -> Ending:
        """Raises `MustWait`, `MustYield`, `WorkerDied` or `StoreUnavailable`."""
        sandbox = self._new_sandbox()
        try:
            progress = await self._workers.run(sandbox.start)
            while isinstance(progress, list):
                self._rounds.append(await self._answer(progress))
                progress = await self._workers.run(sandbox.resume, self._rounds[-1])
        except _Stopped as stopped:
            progress = stopped.raised
        except Diverged:
            progress = Raised(_DIVERGED, is_limit=True)
        except ReachError as error:
            if error.reason == Reason.UNAVAILABLE:
                raise
            return Ending(Result(Outcome.FAILED, error=Failure.of(error)))  # its rights are gone
        finally:
            await self._workers.run(sandbox.close)

        lost = [answer.call_id for _, answer in self._made if answer.reply.kind == "lost"]
        if isinstance(progress, Finished) and self._replay.is_over:
            result = endings.succeeded(progress.data, self._made, sandbox.printed, time())
            result.warnings += mistakes.unreturned(self._code, progress.data)
            return Ending(result)
        if isinstance(progress, Finished):
            progress = Raised(_DIVERGED, is_limit=True)
        if isinstance(progress, UsedLostAnswer):
            progress = Raised("It used an answer that was lost.")
        cause = endings.failed_call(progress, self._made)
        # Any error of its own may come from what it got in place of an answer.
        if lost and not (cause or progress.is_limit):
            return Ending(None, lost)
        at_call = progress.at_call or (cause[0].number if cause else 0)
        after = not (progress.line or at_call) and bool(self._made)
        if not progress.line and (at_call or after):
            line = await self._workers.run(self._line_of, at_call or self._made[-1][0].number)
            progress = progress._replace(line=line)
        return Ending(
            endings.failed(progress, self._made, self._code, sandbox.printed, after=after)
        )

    async def _answer(self, asked: list[Asked]) -> list[Reply | None]:
        if len(self._made) + len(asked) > limits.CALLS:
            raise _Stopped(too_many_calls(asked[limits.CALLS - len(self._made)].number))
        answers = {each.number: _refusal(each) for each in asked if each.fault}
        valid = [each for each in asked if not each.fault]
        for each, recorded in zip(valid, self._replay.answer(valid), strict=True):
            if recorded:
                answers[each.number] = self._counted(each, recorded)
        new = [each for each in valid if each.number not in answers] if self._replay.is_over else []
        for group in in_groups(new):
            if self._must_stop():
                raise MustWait
            if self._yield_at < monotonic() and self._workers.has_queue:
                await self._calls.record_reads()
                raise MustYield
            if monotonic() > self._give_up:
                raise _Stopped(Raised(_TOO_LONG, at_call=group[0].number, is_limit=True))
            for each, answer in zip(group, await self._calls.make(group), strict=True):
                answers[each.number] = self._counted(each, answer)
            self._yield_at = self._began + limits.TURN_SECONDS
        self._made += [(each, answers[each.number]) for each in asked if each.number in answers]
        return [found.reply if (found := answers.get(each.number)) else None for each in asked]

    def _counted(self, asked: Asked, answer: Answer) -> Answer:
        self._answer_room -= len(answer.reply.value)
        if self._answer_room < 0:
            raise _Stopped(Raised(_TOO_MUCH, at_call=asked.number, is_limit=True))
        return answer

    def _line_of(self, call: int) -> int:
        """Monty's traceback does not reach out of `gather`, so this replays it up to that call."""
        sandbox, rounds = self._new_sandbox(), iter(self._rounds)
        try:
            progress = sandbox.start(stop_at=call)
            while isinstance(progress, list) and (replies := next(rounds, None)):
                progress = sandbox.resume(replies)
        finally:
            sandbox.close()
        return progress.line if isinstance(progress, Raised) else 0


def _refusal(asked: Asked) -> Answer:
    return answer_of(Result(Outcome.FAILED, error=Failure(Reason.INVALID_ARGUMENTS, asked.fault)))
