"""A private Reach for as long as a `with` block lasts.

It runs in a child process. So the program's logging, signals and event loop stay its own, and code
that blocks, or stops at a breakpoint, does not stall the server.
"""

import asyncio
import json
import os
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, Self

from agent_reach.client import AsyncClient, Client
from agent_reach.connection import Connection
from agent_reach.errors import ReachError, Reason
from agent_reach.files import locate, read_documents

# The first start on a machine may have to fetch etcd.
_START_TIMEOUT = 960.0
_STOP_TIMEOUT = 30.0
_QUOTED_LOG_LINES = 10
# These could point it at a real deployment's database or collector.
_NOT_INHERITED = ("REACH_", "OTEL_")

FilePath = str | os.PathLike[str]


class LocalReach:
    """Use it in `with` or `async with`. It listens on free loopback ports.

    `resources` are files, folders or documents to apply. State is temporary, unless `home` names a
    folder to keep it in. `model` is the router's; the default needs no download. `environ` adds to
    the server's variables, for its settings and for `{env: NAME}` secrets.
    """

    url: str
    http_url: str
    admin_key: str
    home: Path

    def __init__(
        self,
        *resources: FilePath | Mapping[str, Any],
        home: FilePath | None = None,
        model: str = "none",
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self._resources = resources
        self._kept_home = home
        self._environ = {"REACH_ROUTER_MODEL": model, **(environ or {})}
        self._cleanup: ExitStack | None = None
        self._async_clients: list[AsyncClient] = []
        self._is_async = False

    def __enter__(self) -> Self:
        self._start(threading.Event())
        return self

    def __exit__(self, *_: object) -> None:
        cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            cleanup.close()

    async def __aenter__(self) -> Self:
        cancelled = threading.Event()
        starting = asyncio.create_task(asyncio.to_thread(self._start, cancelled))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.gather(starting, return_exceptions=True)
            await asyncio.to_thread(self.__exit__)
            raise
        self._is_async = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_async = False
        try:
            while self._async_clients:
                await self._async_clients.pop().close()
        finally:
            await asyncio.shield(asyncio.to_thread(self.__exit__))

    def client(self, api_key: str | None = None) -> Client:
        """The admin's, unless a key is given. It is closed when the block ends."""
        if self._cleanup is None:
            raise RuntimeError("Reach is not running. Ask for a client inside its `with` block.")
        return self._cleanup.enter_context(Client.over(self._connect(api_key, blocking=True)))

    def async_client(self, api_key: str | None = None) -> AsyncClient:
        """As `client`, within `async with`."""
        if not self._is_async:
            raise RuntimeError("Ask for an async client inside `async with LocalReach(...)`.")
        self._async_clients.append(client := AsyncClient.over(self._connect(api_key)))
        return client

    def log(self) -> str:
        """What the server has logged so far, as lines of JSON."""
        if self._cleanup is None:
            raise RuntimeError("Reach is not running. Read its log inside its `with` block.")
        return _read(self._log)

    def _connect(self, api_key: str | None, *, blocking: bool = False) -> Connection:
        key = api_key or self.admin_key
        return Connection(self.url, key, blocking=blocking, local={}, environ={})

    def _start(self, cancelled: threading.Event) -> None:
        if self._cleanup:
            raise RuntimeError("This LocalReach is already running. Make another.")
        if find_spec("reach_stack") is None:
            message = "Only the SDK is installed. LocalReach needs the package agent-reach."
            raise ReachError(Reason.UNAVAILABLE, message)
        files = [each for each in self._resources if not isinstance(each, Mapping)]
        documents = read_documents(files) if files else []
        values = [each.value for each in documents]
        values += [each for each in self._resources if isinstance(each, Mapping)]
        with ExitStack() as cleanup:
            home = self._kept_home or cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="reach-", ignore_cleanup_errors=True)
            )
            self.home = Path(home).expanduser().absolute()
            self._log = cleanup.enter_context(tempfile.TemporaryFile())
            server = cleanup.enter_context(self._spawn())
            cleanup.callback(_stop, server)
            ready = self._await_ready(server, cancelled)
            self.url, self.http_url = f"grpc://{ready['grpc']}", ready["http"]
            self.admin_key = ready["admin_key"]
            if values:
                with Client.over(self._connect(None, blocking=True)) as admin:
                    try:
                        admin.apply(values)
                    except ReachError as error:
                        is_from_files = len(documents) == len(values)
                        raise (locate(error, documents) if is_from_files else error) from None
            self._cleanup = cleanup.pop_all()

    def _spawn(self) -> subprocess.Popen[bytes]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        own = {"REACH_PORT": "0", "REACH_HTTP_PORT": "0"}
        temporary = [] if self._kept_home else ["--temporary", str(self.home)]
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "reach_stack.child", *temporary],
            env=inherited | own | self._environ | {"REACH_HOME": str(self.home)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for the program, whose block then ends
        )

    def _await_ready(
        self, server: subprocess.Popen[bytes], cancelled: threading.Event
    ) -> dict[str, str]:
        assert server.stdout is not None
        output = select.poll()
        output.register(server.stdout, select.POLLIN)
        give_up = time.monotonic() + _START_TIMEOUT
        while not (cancelled.is_set() or time.monotonic() > give_up):
            if output.poll(50):
                if line := server.stdout.readline():
                    return dict(json.loads(line))
                _stop(server)  # so that its last words are in the log
                break
        said = "\n".join(_read(self._log).splitlines()[-_QUOTED_LOG_LINES:])
        raise ReachError(Reason.UNAVAILABLE, f"Reach did not start. Its log ends:\n{said}")


def _read(log: IO[bytes]) -> str:
    """Without moving the offset, which the server shares."""
    return os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0).decode(errors="replace")


def _stop(server: subprocess.Popen[bytes]) -> None:
    assert server.stdin is not None
    # A byte as well as the end of the file, which a forked copy of this process would hold back.
    with suppress(OSError, ValueError), server.stdin:
        server.stdin.write(b"\n")
    try:
        server.wait(_STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
