"""`reach demo` tells a true story, and leaves nothing behind."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from agent_reach import Client
from reach_cli.demo.story import STEPS
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

# The primary stays up, so the replica cannot have answered.
SABOTAGE = """
from reach_cli.demo import run, story
from reach_cli.main import main

async def fall_back(scene):
    stop, scene.shop.primary.stop = scene.shop.primary.stop, scene.shop.primary.start
    try:
        await story.fall_back(scene)
    finally:
        scene.shop.primary.stop = stop

run.STEPS = (fall_back, story.find)
main()
"""


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "tmp").mkdir()
    return tmp_path / "tmp"


@contextmanager
def demo(scratch, *options, program=("-m", "reach_cli"), **variables):
    with subprocess.Popen(
        [sys.executable, *program, "demo", *options],
        env=os.environ | {"TMPDIR": str(scratch)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def processes_of(scratch):
    """Whatever the demo starts inherits its TMPDIR."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"TMPDIR={scratch}".encode() in file.read_bytes().split(b"\0"):
                found.append(int(file.parent.name))
    return found


def read_until(process, words):
    assert any(words in line for line in process.stdout), process.stderr.read()


def test_every_step_holds_and_stay_restores_the_shop(scratch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as users_server:
        address = f"127.0.0.1:{users_server.getsockname()[1]}"
        users = {"REACH_HOME": str(tmp_path / "home"), "REACH_URL": address, "REACH_ETCD": address}
        with demo(scratch, "--stay", "--json", **users) as process:
            line = process.stdout.readline()
            assert line.startswith('{"ok": true'), (line, process.communicate())
            report = json.loads(line)
            assert [step["name"] for step in report["steps"]] == [step.__name__ for step in STEPS]
            assert all(step["ok"] and step["checks"] for step in report["steps"])
            with Client(report["grpc"], report["api_key"]) as agent:
                assert agent.call("inventory.query", {"sku": "AB12345678"}).ok
                assert agent.call("order.status", {"order_id": "SO-1001"}).ok
                assert agent.call("weather.current", {"city": "Beijing"}).ok
            process.terminate()
            assert (process.communicate(), process.returncode) == (("", ""), 0)
        users_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            users_server.accept()
    assert not (tmp_path / "home").exists()
    assert (processes_of(scratch), list(scratch.iterdir())) == ([], [])


def test_a_claim_that_does_not_hold_fails_the_demo(scratch):
    with demo(scratch, program=("-c", SABOTAGE)) as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (1, "")
    assert "✗ Not so: The same call succeeds" in out
    assert out.endswith("Step 1 failed.\n")
    assert (processes_of(scratch), list(scratch.iterdir())) == ([], [])


def test_ctrl_c_in_mid_story_leaves_nothing_behind(scratch):
    with demo(scratch) as process:
        read_until(process, "2. ")
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        _, err = process.communicate()
    assert (process.returncode, err) == (130, "")
    assert (processes_of(scratch), list(scratch.iterdir())) == ([], [])


async def test_kill_9_leaves_no_process_behind(scratch):
    with demo(scratch) as process:
        read_until(process, "2. ")
        assert len(processes_of(scratch)) >= 3  # the demo, etcd and the order desk
        process.kill()
    await eventually(lambda: not processes_of(scratch))
