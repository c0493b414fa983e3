"""One benchmark's folder, cores and processes, all given back when it ends."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

_DEBIAN_PACKAGES = {
    "h2load": "nghttp2-client",
    "nginx": "nginx-light",
    "taskset": "util-linux",
    "wrk": "wrk",
}
# A first start may have to fetch etcd and the model.
_START_SECONDS = 300
_STOP_SECONDS = 30


class BenchmarkError(Exception):
    """A figure cannot be measured, or could not be trusted."""


@dataclass(frozen=True)
class Rig:
    seconds: float
    rounds: int
    folder: Path
    # The server under test has this core. All else shares another with the harness.
    server_core: int
    cleanup: ExitStack
    _processes: dict[int, subprocess.Popen[bytes]] = field(default_factory=dict)

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        ready: Callable[[], bool],
        under_test: bool = True,
        env: Mapping[str, str] | None = None,
    ) -> int:
        """Start a server, and return its process id once it is ready."""
        if under_test:
            command = [program("taskset"), "-c", str(self.server_core), *command]
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                # Ctrl-C reaches the harness alone, which stops the servers in order.
                process_group=0,
            )
        self.cleanup.callback(_stop, process)
        self._processes[process.pid] = process
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{name} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        return process.pid

    def stop(self, pid: int) -> None:
        _stop(self._processes.pop(pid))


@contextmanager
def open_rig(seconds: float, rounds: int) -> Iterator[Rig]:
    if sys.platform != "linux" or len(cores := os.sched_getaffinity(0)) < 2:
        raise BenchmarkError(
            "The benchmarks need Linux and two cores: for the server and the load."
        )
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="reach-bench-")))
        cleanup.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {min(cores)})
        # Not the last core, which is often the first one's twin or a slower kind.
        yield Rig(seconds, rounds, folder, sorted(cores)[1], cleanup)


def program(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise BenchmarkError(
        f"{name} is not installed. On Debian or Ubuntu: sudo apt install {_DEBIAN_PACKAGES[name]}"
    )


def output_of(
    command: Sequence[str | Path], timeout: float, env: Mapping[str, str] | None = None
) -> str:
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=env)
    except subprocess.TimeoutExpired:
        raise BenchmarkError(f"{name} did not finish within {timeout:.0f} s.") from None
    if done.returncode:
        raise BenchmarkError(f"{name} failed: {(done.stderr or done.stdout).strip()[-2000:]}")
    return done.stdout


def progress(text: str) -> None:
    print(text, file=sys.stderr)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
