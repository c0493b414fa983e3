"""One program in a Monty worker process. Every method blocks, and so is run on a thread.

The program is hostile. It can reach the names of the prelude too, so nothing that comes out of the
sandbox is trusted to have the form that the prelude gives it.
"""

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from time import thread_time
from typing import Any, NamedTuple

import pydantic_monty as monty

from agent_reach import jsontext
from agent_reach.errors import shorten
from agent_reach.limits import MAX_ARGUMENT_BYTES
from executor_svc.fingerprints import fingerprint
from executor_svc.runs.programs import limits, mistakes
from executor_svc.runs.programs.prelude import AFTERWARDS, SEND, STOP, prelude
from executor_svc.runs.programs.values import NeedsLostAnswer, as_json

_PROGRAM_FILE = "<python-input-1>"  # Monty numbers a session's inputs, and the prelude is first
_ONLY_CALL = "A program has no files, network or environment; it can only `call`."
_TOO_MUCH_TRANSFER = "It passed more data in and out of its sandbox than a program may."
# Lower than the executor's, so that a busy program takes the CPU from no call.
_NICENESS = 10
_MAX_NAME_CHARACTERS = 200


class Asked(NamedTuple):
    """One `call`."""

    number: int  # in the order in which the program wrote them
    name: str
    arguments: bytes
    identity: str  # the same for equal calls
    fault: str = ""  # why it cannot be made


class Reply(NamedTuple):
    kind: str  # `data` with JSON, `error` with its text, or `lost`
    value: bytes | str = ""


class Finished(NamedTuple):
    data: bytes


class Raised(NamedTuple):
    error: str
    line: int = 0
    # Without a line: the number of a call whose line says where it was.
    at_call: int = 0
    # A limit stopped it, whatever its answers were.
    is_limit: bool = False


class UsedLostAnswer(NamedTuple):
    pass


class WorkerDied(Exception):
    """Not for anything that the program did, as far as is known."""


class _OverLimit(Exception):
    pass


Progress = list[Asked] | Finished | Raised | UsedLostAnswer


class Sandbox:
    def __init__(self, pool: monty.Monty, code: str, began: float, seed: str) -> None:
        self.printed = ""
        self._pool, self._code = pool, code
        self._policy = monty.OSPolicy(
            datetime=datetime.fromtimestamp(began, UTC), random_start={"seed": seed}
        )
        self._stack = ExitStack()
        self._paused: monty.FunctionSnapshot | None = None
        self._argument_room = limits.ARGUMENT_BYTES
        self._known: dict[int, Asked] = {}
        self._print_room = limits.MOST_PRINTED_CHARACTERS
        self._transfer_seconds = 0.0
        self._pid: int | None = None

    def start(self, stop_at: int = 0) -> Progress:
        """With `stop_at`, it raises where it writes the call of that number, to show its line."""
        if mistake := mistakes.never_awaited(self._code):
            return Raised(*mistake)
        bounds = monty.ResourceLimits(
            max_feed_duration_secs=limits.CPU_SECONDS,
            max_memory=limits.MEMORY_BYTES,
            max_suspensions=10 * limits.CALLS,
            max_total_sleep_secs=0,
        )

        def begin() -> monty.SyncSnapshot:
            checkout = self._pool.checkout(limits=bounds, os_policy=self._policy)
            self._session = self._stack.enter_context(checkout)
            self._pid = self._session.worker_pid
            with suppress(OSError):
                if self._pid:
                    os.setpriority(os.PRIO_PROCESS, self._pid, _NICENESS)
            self._session.feed_run(prelude(stop_at))
            return self._session.feed_start(self._code, print_callback=self._print)

        return self._until_paused(begin)

    def resume(self, replies: Sequence[Reply | None]) -> Progress:
        """With one for each call that it asked for. A call that gets None is asked for again."""
        paused = self._paused
        assert paused is not None
        answers = [
            each and (each.kind, jsontext.read_own(each.value) if each.kind == "data" else each[1])
            for each in replies
        ]
        return self._until_paused(lambda: paused.resume({"return_value": answers}))

    def close(self) -> None:
        self._paused = None
        with suppress(monty.MontyError):
            self._stack.close()

    def _print(self, _: str, text: str) -> None:
        if (room := limits.PRINTED_CHARACTERS - len(self.printed)) >= 0:
            self.printed += text if len(text) <= room else f"{text[:room]}…"
        self._print_room -= len(text)
        if self._print_room < 0 and self._pid:  # an error from here would not stop the program
            with suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)
            self._pid = None

    def _check_transfer(self) -> None:
        """Handing one large value over again and again costs the sandbox next to nothing."""
        if self._transfer_seconds + thread_time() > limits.TRANSFER_SECONDS:
            raise _OverLimit

    def _until_paused(self, step: Callable[[], monty.SyncSnapshot]) -> Progress:
        self._transfer_seconds -= thread_time()  # each step may be on another thread
        try:
            snapshot = step()
            while not isinstance(snapshot, monty.MontyComplete):
                self._check_transfer()
                if isinstance(snapshot, monty.FunctionSnapshot):
                    if snapshot.function_name == SEND and not snapshot.is_os_function:
                        self._paused = snapshot
                        return self._asked(snapshot.args)
                    if snapshot.function_name == STOP:
                        snapshot = snapshot.resume({"exc_type": "SystemExit"})
                        continue
                snapshot = _refuse(snapshot)
            return self._finished(snapshot.output)
        except _OverLimit:
            return Raised(_TOO_MUCH_TRANSFER, is_limit=True)
        except NeedsLostAnswer:
            return UsedLostAnswer()
        except monty.MontyCrashedError as error:
            if self._print_room < 0:
                most = limits.MOST_PRINTED_CHARACTERS
                return Raised(f"It printed over {most:,} characters.", is_limit=True)
            if error.timed_out:
                return Raised(_in_words("TimeoutError: time limit exceeded"), is_limit=True)
            raise WorkerDied(str(error)) from None
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            lines = [each.line for each in error.traceback() if each.filename == _PROGRAM_FILE]
            said = error.display("type-msg")
            words = _in_words(said)
            return Raised(shorten(words, 2000), lines[-1] if lines else 0, is_limit=words != said)
        except monty.MontyError as error:
            return Raised(shorten(str(error), 500))
        finally:
            self._transfer_seconds += thread_time()

    def _asked(self, given: tuple[Any, ...]) -> Progress:
        match given:
            case _, True:
                return UsedLostAnswer()
            case [list(calls), False] if len(calls) > limits.CALLS:
                return too_many_calls(0)
            case [[_, *_] as calls, False] if all(map(_is_a_call, calls)):
                return [self._known.get(each[0]) or self._read_call(*each) for each in calls]
        return Raised("Names that start with `_reach` are not for programs. Use `await call(...)`.")

    def _read_call(self, number: int, name: Any, arguments: Any) -> Asked:
        self._check_transfer()
        text, fault = b"", ""
        try:
            if not (isinstance(name, str) and len(name) <= _MAX_NAME_CHARACTERS):
                as_json(name, MAX_ARGUMENT_BYTES)  # it may be a lost answer
                name, fault = "", "The first argument of `call` is a capability's name."
            text = as_json({} if arguments is None else arguments, MAX_ARGUMENT_BYTES)
        except ValueError as error:
            name, fault = "", f"An argument of `call` {error}."
        self._argument_room -= len(text)
        if self._argument_room < 0:
            text, fault = b"", f"A program's calls may have {limits.ARGUMENT_BYTES >> 20} MiB of "
            fault += "arguments in all."
        identity = "" if fault else fingerprint([name, jsontext.read_own_data(text)])
        asked = self._known[number] = Asked(number, name, text, identity, fault)
        return asked

    def _finished(self, output: Any) -> Progress:
        match self._session.feed_run(AFTERWARDS):
            case _, True:
                return UsedLostAnswer()
            case int(unmade), _ if unmade:
                return Raised("This call was not made, since nothing awaited it.", at_call=unmade)
        try:
            return Finished(as_json(output, limits.DATA_BYTES, lost_is_null=True))
        except ValueError as error:
            return Raised(f"Its last expression {error}.", _last_line(self._code))


def too_many_calls(at_call: int) -> Raised:
    return Raised(f"A program makes at most {limits.CALLS:,} calls.", 0, at_call, is_limit=True)


def _last_line(code: str) -> int:
    lines = enumerate(code.split("\n"), 1)
    return max((number for number, line in lines if line.strip()[:1] not in ("", "#")), default=0)


def _is_a_call(given: Any) -> bool:
    return type(given) is tuple and len(given) == 3 and type(given[0]) is int


def _refuse(snapshot: monty.SyncSnapshot) -> monty.SyncSnapshot:
    """Whatever else it asks of the host."""
    if isinstance(snapshot, monty.NameLookupSnapshot):
        return snapshot.resume()
    assert isinstance(snapshot, monty.FunctionSnapshot)  # it is given no future to wait for
    if not snapshot.is_os_function:
        message = f"name {shorten(snapshot.function_name, 60)!r} is not defined"
        return snapshot.resume({"exc_type": "NameError", "message": message})
    if snapshot.function_name == "import":
        message = f"No module named {shorten(str(snapshot.args[0]), 60)!r}. {_ONLY_CALL}"
        return snapshot.resume({"exc_type": "ModuleNotFoundError", "message": message})
    return snapshot.resume({"exc_type": "PermissionError", "message": _ONLY_CALL})


def _in_words(error: str) -> str:
    """Monty's errors for its limits, as the limits of a program."""
    if error.startswith("TimeoutError: ") and "sleep" in error:
        return "A program cannot sleep."
    if error.startswith("TimeoutError: ") and "time limit exceeded" in error:
        return f"It used over {limits.CPU_SECONDS:g} s of CPU time, which is a program's limit."
    if error.startswith("MemoryError: ") and "memory limit" in error:
        return f"It needed over {limits.MEMORY_BYTES >> 20} MiB of memory, a program's limit."
    return error
