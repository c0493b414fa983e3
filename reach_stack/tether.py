"""Runs a program for no longer than its owner lives: `python tether.py LOG PROGRAM [ARG...]`.

The owner holds this process's standard input. When that closes, on purpose or because the owner
died, the program is stopped. The program's pid is printed on standard output, and what it prints
goes to LOG, which is bounded. This process ends when the program does.

It imports the standard library alone, to start quickly and stay small.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

LOG_BYTES = 1024 * 1024  # for the log, and again for the one before it
STOP_GRACE = 2.0
_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    """Cover the case in which the tether itself is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _stop_when_released(program: subprocess.Popen[bytes]) -> None:
    os.read(sys.stdin.fileno(), 1)
    program.terminate()
    try:
        program.wait(STOP_GRACE)
    except subprocess.TimeoutExpired:
        program.kill()


def _copy_to_log(output: IO[bytes], log: Path) -> None:
    while chunk := os.read(output.fileno(), 64 * 1024):
        with suppress(OSError):  # a full disk costs log lines, not the program
            if log.exists() and log.stat().st_size + len(chunk) > LOG_BYTES:
                log.replace(log.with_name(f"{log.name}.1"))
            with log.open("ab") as file:
                file.write(chunk)


def main(log: Path, command: list[str]) -> int:
    # Each run starts a log of its own, so that a failure is never explained by an older one.
    with suppress(FileNotFoundError):
        log.replace(log.with_name(f"{log.name}.1"))
    try:
        program = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=_die_with_parent,
        )
    except OSError as error:
        log.write_text(f"{error}\n")
        return 1
    # A service manager may signal every process at once. The owner decides when to stop.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_stop_when_released, args=(program,), daemon=True).start()
    with suppress(BrokenPipeError):  # the owner is gone already
        os.write(sys.stdout.fileno(), f"{program.pid}\n".encode())
    assert program.stdout is not None
    _copy_to_log(program.stdout, log)
    return program.wait()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
