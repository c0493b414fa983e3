"""`reach backup` and `reach restore`, judged by what the provider receives afterwards."""

import asyncio
import stat
from contextlib import asynccontextmanager

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_reach import AsyncClient, ReachError
from agent_reach.home import Home
from reach_stack.backup import archive, restoring
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from registry_svc import layout
from tests.support.cards import card, principal
from tests.support.waiting import eventually


@asynccontextmanager
async def running(key=None):
    chosen = StackSettings(services=("registry", "executor"), port=0, http_port=0)
    async with Stack(chosen) as stack, AsyncClient(stack.grpc, key or stack.admin_key) as client:
        yield client


@pytest.fixture
def move(monkeypatch, tmp_path, request):
    """Points the environment at a new state folder and an empty database."""

    def to(name, kind="sqlite"):
        monkeypatch.setenv("REACH_HOME", str(tmp_path / name))
        url = request.getfixturevalue("postgres").new_database() if kind != "sqlite" else ""
        monkeypatch.setenv("REACH_DATABASE", url)

    return to


@pytest.fixture
async def file(command, provider, tmp_path):
    """The backup of a Reach that has made one write, taken after it stopped."""
    async with running() as reach:
        await reach.apply([card("pay", provider.url, effect="write")])
        assert (await reach.call("pay", idempotency_key="first")).ok
    assert (await command("backup", tmp_path / "backup"))["rows"]["calls"] == 1
    return tmp_path / "backup"


@pytest.mark.parametrize(
    "kinds", [("sqlite", "postgresql"), ("postgresql", "sqlite")], ids="-".join
)
async def test_nothing_that_was_open_in_a_backup_is_sent_again(
    postgres, kinds, move, command, provider, replica, tmp_path
):
    released = []

    async def held(_):
        await eventually(lambda: released, 30)
        return {}

    steps = [{"id": "one", "call": "slow", "args": "{step: `1`}"}, {"id": "two", "call": "pay"}]
    documents = [
        card("pay", provider.url + "/pay", effect="write"),
        card("slow", provider.url + "/slow", effect="write"),
        card("later", replica.url, effect="write"),
        card("wipe", provider.url + "/wipe", effect="destructive"),
        {"kind": "Workflow", "name": "run", "env": "prod", "description": "Both."}
        | {"effect": "write", "steps": steps},
        principal("agent", "*"),
    ]
    opened, path = ["slow", "run", "later", "wipe"], tmp_path / "backup"
    move("old", kinds[0])
    async with running() as admin:
        await admin.apply(documents)
        key = await admin.create_api_key("agent")
        async with AsyncClient(api_key=key) as agent:
            done = await agent.call("pay", {"n": 2**60 + 1}, idempotency_key="done")
            provider.script(held, held)
            replica.stop()
            later = await agent.call("later", idempotency_key="later", defer=600)
            wipe = await agent.call("wipe", idempotency_key="wipe")
            sending = asyncio.gather(*(agent.call(n, idempotency_key=n) for n in opened[:2]))
            await eventually(lambda: len(provider.received) == 3)
            await command("backup", path)
            released.append(True)
            replica.start()
            await command("approve", wipe.call_id)
            assert all(each.ok for each in await sending)
            assert [(await agent.wait(each.call_id)).ok for each in (later, wipe)] == [True, True]
    sent = len(provider.received), len(replica.received)
    assert (sent, stat.S_IMODE(path.stat().st_mode)) == ((5, 1), 0o600)
    with archive.reading(path) as backup:
        assert not [name for name in backup.head.catalogue if name.startswith(layout.LIVE)]
        assert Home().read("admin.key").encode() not in b"".join(backup.head.catalogue.values())

    move("new", kinds[1])
    assert (await command("restore", path))["unknown"] == 5
    async with running(key) as agent:
        again = await agent.call("pay", {"n": 2**60 + 1}, idempotency_key="done")
        assert (again.replayed, again.call_id) == (True, done.call_id)
        repeats = [await agent.call(name, idempotency_key=name) for name in opened]
        assert {each.outcome for each in repeats} == {"UNKNOWN"}
        doubts = {each["call_id"] for each in (await command("calls", "--unknown"))["calls"]}
        (step,) = doubts - {each.call_id for each in repeats}
        assert (await command("resolve", step, "--applied"))["outcome"] == "OK"
        # A deferred write goes through the resumer, which has by then seen all that was due.
        replica.stop()
        fresh = await agent.call("later", {"new": True}, defer=600)
        replica.start()
        assert (await agent.wait(fresh.call_id)).ok
        assert (await command("resolve", repeats[1].call_id, "--applied"))["outcome"] == "OK"
        assert done.call_id in await command("trace", done.trace_id, as_json=False)
    assert (len(provider.received), len(replica.received)) == (5, 2)


async def test_a_restore_replaces_nothing(file, command, move):
    old = Home().path
    assert "etcd already holds" in (await command("restore", file))["error"]["message"]
    move("new")
    refused = await command("restore", file, "--database", f"sqlite:///{old}/records.sqlite")
    assert "database already holds" in refused["error"]["message"]
    move("new")
    assert (await command("restore", file))["unknown"] == 0


async def test_a_bad_file_is_refused_before_anything_changes(file, command, move):
    move("new")
    good = file.read_bytes()
    with archive.writing(file) as write:
        write(archive.Head(0, "99", {layout.FORMAT_KEY: b"1"}))
    for content, complaint in [
        (file.read_bytes(), "records format 99"),
        (good.replace(b"backup 1", b"backup 2", 1), "Upgrade Reach"),
        (good[:-1], "damaged"),
        (b"", "not a file that"),
    ]:
        file.write_bytes(content)
        assert complaint in (await command("restore", file))["error"]["message"]
    assert not Home().path.exists()


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 10_000), st.integers(1, 255))
def test_any_changed_byte_is_noticed(tmp_path, position, flip):
    with archive.writing(path := tmp_path / "backup") as write:
        write(archive.Head(0, "1", {"key": b"value"}))
    content = bytearray(path.read_bytes())
    content[position % len(content)] ^= flip
    path.write_bytes(content)
    with pytest.raises(ReachError), archive.reading(path):
        pass


@pytest.mark.parametrize("committed", [False, True])
async def test_nothing_starts_on_half_a_restore_and_repeating_it_finishes_it(
    file, command, move, provider, monkeypatch, committed
):
    load = restoring._load

    def break_off(database, frames, connection):
        load(database, frames, connection)
        if committed:
            connection.commit()
        raise OSError("the power failed")

    move("new")
    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_load", break_off)
        assert "error" in await command("restore", file)
    with pytest.raises(ReachError, match="unfinished-restore"):
        async with running():
            pass
    assert (await command("restore", file))["rows"]["calls"] == 1
    async with running() as reach:
        assert (await reach.call("pay", idempotency_key="first")).replayed
    assert len(provider.received) == 1


async def test_a_backup_of_the_wrong_stores_fails_and_keeps_the_last_one(file, command, move):
    old, before = Home().path, file.read_bytes()
    move("new")
    assert "holds no catalogue" in (await command("backup", file))["error"]["message"]
    async with running():
        refused = await command("backup", file, "--database", f"sqlite:///{old}/records.sqlite")
    assert "another database" in refused["error"]["message"]
    assert (file.read_bytes(), list(file.parent.glob(".reach-backup-*"))) == (before, [])
