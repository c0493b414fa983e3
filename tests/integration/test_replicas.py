"""Several executors, which must behave as one."""

import asyncio
import socket
import subprocess
from contextlib import AsyncExitStack, suppress

import pytest

from agent_reach import AsyncClient
from reach_stack.programs import find_program
from tests.support.cards import card
from tests.support.stacks import free_port
from tests.support.waiting import eventually


@pytest.fixture
async def valkey(own_environment, monkeypatch, tmp_path):
    port = free_port()
    program = await find_program("valkey-server")
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:

        def listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        await eventually(listening)
        monkeypatch.setenv("REACH_VALKEY", f"valkey://127.0.0.1:{port}")
        yield process
        process.kill()


@pytest.fixture
async def pair(make_stack):
    """Returns a client of each of two executors."""
    async with AsyncExitStack() as cleanup:

        async def make():
            stacks = [await make_stack("registry", "executor"), await make_stack("executor")]
            return [
                await cleanup.enter_async_context(AsyncClient(each.grpc, stacks[0].admin_key))
                for each in stacks
            ]

        yield make


async def behave_as_one(one, two, provider, replica):
    await one.apply(
        [
            card("sms", provider.url, rate_limit="20/h"),
            card("stock", replica.url, cache={"ttl": "1h"}),
            card("sell", replica.url, effect="write", invalidates=["stock"], rate_limit="100/m"),
        ]
    )
    results = await asyncio.gather(*(client.call("sms") for client in [one, two] * 20))
    assert sum(each.ok for each in results) == len(provider.received) == 20
    assert [(await two.call("stock")).cached for _ in range(2)] == [False, True]
    await one.call("sell")
    assert not (await two.call("stock")).cached


async def test_two_executors_share_quotas_and_invalidations_by_the_database(
    database, pair, provider, replica
):
    await behave_as_one(*await pair(), provider, replica)


async def test_without_valkey_writes_under_a_quota_stop_and_reads_go_on(
    valkey, pair, provider, replica
):
    one, two = await pair()
    await behave_as_one(one, two, provider, replica)
    sent = len(replica.received)
    valkey.kill()
    valkey.wait()

    assert (await one.call("sell", {"n": 2})).error.reason == "UNAVAILABLE"
    assert len(replica.received) == sent
    assert (await two.call("sms")).ok
    assert [(await two.call("stock")).cached for _ in range(2)] == [False, False]
