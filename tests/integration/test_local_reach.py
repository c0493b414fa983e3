"""`LocalReach`, judged by what it leaves behind."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from agent_reach import LocalReach, ReachError
from tests.support.cards import card, credential
from tests.support.waiting import eventually


@pytest.fixture
def scratch(monkeypatch, tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


def processes_in(folder):
    """The server names the folder, and etcd works in it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder) in f"{(process / 'cwd').readlink()} {(process / 'cmdline').read_text()}":
                found.append(process.name)
    return found


async def test_it_serves_apart_from_the_users_reach_and_leaves_nothing(
    scratch, provider, monkeypatch, capfd
):
    monkeypatch.setenv("REACH_DATABASE", "postgresql://nobody@127.0.0.1:1/real")
    for name in ("REACH_WORKSPACE", "REACH_SESSION", "REACH_CA"):
        monkeypatch.setenv(name, "of-another-reach")
    before = dict(os.environ), signal.getsignal(signal.SIGTERM)
    resources = (
        card("put", provider.url, effect="write", entrypoint={"credential": "key"}),
        credential("key", provider.url, bearer={"env": "KEY"}),
    )
    async with LocalReach(*resources, environ={"KEY": "sesame"}) as reach:
        assert (await reach.async_client().call("put", {"n": 1})).ok
        assert reach.client().call("put", {"n": 2}).ok  # which blocks this loop
        assert processes_in(scratch)
    assert [each.headers["authorization"] for each in provider.received] == ["Bearer sesame"] * 2
    assert (processes_in(scratch), list(scratch.iterdir())) == ([], [])
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before
    assert capfd.readouterr() == ("", "")
    with pytest.raises(RuntimeError, match="not running"):
        reach.client()


async def test_a_start_that_fails_or_is_cancelled_leaves_nothing(scratch):
    with pytest.raises(ReachError, match="would expose keys"):
        LocalReach(environ={"REACH_PUBLIC_URL": "http://reach.example.com"}).__enter__()
    starting = asyncio.create_task(LocalReach().__aenter__())
    await eventually(lambda: processes_in(scratch))
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert (processes_in(scratch), list(scratch.iterdir())) == ([], [])


async def test_a_killed_program_leaves_nothing(scratch):
    code = "import os, agent_reach\nwith agent_reach.LocalReach(): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    await eventually(lambda: not processes_in(scratch) and not list(scratch.iterdir()))
