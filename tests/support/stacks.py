"""Reach on real etcd and real sockets: in the test's own loop, or as separate processes."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from agent_reach import AsyncClient, ReachError
from agent_reach.connection import Connection
from agent_reach.home import Home
from reach_cli.main import run
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from tests.support.cards import principal
from tests.support.waiting import eventually

# A stack in this process logs to stdout.
_LOGGED = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \[").match


@pytest.fixture
async def make_stack():
    """Starts the named services in this loop, on free ports and in the test's REACH_HOME."""
    async with AsyncExitStack() as cleanup:

        async def make(*services, **settings):
            chosen = {"port": 0, "http_port": 0, **settings}
            if services:
                chosen["services"] = services
            return await cleanup.enter_async_context(Stack(StackSettings(**chosen)))

        yield make


@pytest.fixture
def quick_prober(own_environment, monkeypatch):
    monkeypatch.setenv("REACH_PROBER_PING_INTERVAL", "0.2")
    monkeypatch.setenv("REACH_PROBER_RECHECK_INTERVAL", "0.03")


@pytest.fixture
async def stack(make_stack):
    """All but the prober, so that providers receive only what a test sends."""
    return await make_stack("registry", "router", "executor")


@pytest.fixture
async def admin(stack):
    async with AsyncClient(stack.grpc, stack.admin_key) as client:
        yield client


@pytest.fixture
async def client_for(stack, admin):
    """Makes a principal and returns its client, which also has its `key`."""
    async with AsyncExitStack() as cleanup:

        async def make(name, *allow, **fields):
            await admin.apply([principal(name, *allow, **fields)])
            key = await admin.create_api_key(name)
            client = await cleanup.enter_async_context(AsyncClient(stack.grpc, key))
            client.key = key
            return client

        yield make


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Processes:
    """`reach` servers as processes, in the test's REACH_HOME. Each logs to `log(name)`."""

    def __init__(self, folder):
        self.running = {}
        self.ports = {}
        self._folder = folder

    def log(self, name):
        return self._folder / f"{name}.log"

    async def start(self, name, *options, env=None):
        """`name` is `up` or a service, with any suffix after `-`. It keeps its ports on restart."""
        service = name.partition("-")[0]
        port, http_port = self.ports.setdefault(name, (free_port(), free_port()))
        command = ["up"] if service == "up" else ["serve", service]
        command += ["--port", str(port), "--http-port", str(http_port), *options]
        before = await self._members()
        with self.log(name).open("ab") as log:
            process = self.running[name] = subprocess.Popen(
                [sys.executable, "-m", "reach_cli", *command],
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
            )

        async def joined():
            assert process.poll() is None, self.log(name).read_text()
            members = await self._members()
            return any(at == self.address(name) for id_, at in members.items() if id_ not in before)

        await eventually(joined, 60)

    def address(self, name):
        return f"127.0.0.1:{self.ports[name][0]}"

    def http(self, name):
        return f"http://127.0.0.1:{self.ports[name][1]}"

    def kill(self, name):
        process = self.running.pop(name)
        process.kill()
        process.wait()

    async def stop(self, name):
        """SIGTERM; returns the exit status."""
        process = self.running[name]
        process.terminate()
        await eventually(lambda: process.poll() is not None, 60)
        return self.running.pop(name).returncode

    async def _members(self):
        if not Home().addresses():
            return {}
        try:
            async with Connection() as connection:
                return {member.id: member.address for member in await connection.members()}
        except ReachError:
            return {}


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    for name in list(started.running):
        started.kill(name)


@pytest.fixture
def command(capfd):
    """Runs `reach ... --json` in a thread of this process, and returns what it printed."""

    async def reach(*words, as_json=True):
        capfd.readouterr()
        await asyncio.to_thread(run, [*map(str, words), *["--json"] * as_json])
        printed = "".join(
            line for line in capfd.readouterr().out.splitlines(True) if not _LOGGED(line)
        )
        return json.loads(printed) if as_json else printed

    return reach
