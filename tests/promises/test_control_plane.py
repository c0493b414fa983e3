"""The four services as separate processes, with parts of the control plane killed."""

import asyncio
import stat
from contextlib import AsyncExitStack, aclosing

import pytest

from agent_reach import AsyncClient, Provider, ReachError
from agent_reach.home import Home
from agent_reach.v1 import registry_pb2 as pb
from tests.support.cards import card, schema
from tests.support.waiting import eventually


async def test_calls_go_on_without_etcd_registry_router_and_prober(
    processes, local_etcd, provider, replica
):
    await processes.start("registry", "--etcd", local_etcd.target)
    await asyncio.gather(*map(processes.start, ["executor", "router", "prober"]))
    async with (
        AsyncClient() as reach,
        Provider(card("stock", replica.url, description="Units in stock"), ttl=2),
    ):
        await reach.apply([card("refund", provider.url, effect="write")])
        assert (await reach.find("units in stock")).match == "stock"

        async def healthy():
            return [each["state"] for each in await reach.health()] == ["HEALTHY"] * 2

        await eventually(healthy)
        assert (await reach.call("stock")).ok

        local_etcd.kill()
        with pytest.raises(ReachError, match="etcd"):
            await reach.apply([card("later", provider.url)])
        assert (await reach.call("refund", {"order": 1})).ok
        for service in ("registry", "router", "prober"):
            processes.kill(service)
        assert (await reach.call("stock")).ok
        assert (await reach.call("refund", {"order": 2})).ok

        await local_etcd.start()
        await asyncio.sleep(3)  # the provider's lease runs out while it has no registry to renew at
        await processes.start("registry", "--etcd", local_etcd.target)

        async def applied():
            assert (await reach.call("stock")).ok
            try:
                return await reach.apply([card("later", provider.url)])
            except ReachError:
                return None

        await eventually(applied)
        assert (await reach.call("later")).ok
    assert [each.json for each in provider.received if each.body] == [{"order": 1}, {"order": 2}]


async def test_every_applied_card_survives_kill_9_and_a_stop_is_graceful(processes, provider):
    await processes.start("up")
    assert stat.S_IMODE(Home().path.stat().st_mode) == 0o700
    async with AsyncClient() as reach:
        await reach.apply([card(f"c{n}", provider.url) for n in range(300)])
    processes.kill("up")

    await processes.start("up")

    async def slow(_):
        await asyncio.sleep(0.5)
        return "done"

    async with AsyncClient() as reach:
        assert len(await reach.health()) == 300
        provider.default = slow
        call = asyncio.create_task(reach.call("c299"))
        async with aclosing(reach.connection.stream(pb.WatchRequest(), pb.WatchResponse)) as watch:
            await anext(watch)
            await eventually(lambda: provider.received)
            assert await processes.stop("up") == 0
        assert (await call).data == "done"
    assert "Traceback" not in processes.log("up").read_text()


async def test_three_instances_roll_to_a_new_version_and_back_with_no_failed_call(
    processes, make_provider
):
    await processes.start("registry")
    await processes.start("executor")

    async def start(version):
        server, running = make_provider(), AsyncExitStack()
        field = "count" if version == "1.0.0" else "units"
        server.default = {field: 3}
        rules = schema(n="integer") if version == "1.0.0" else schema(n="integer", note="string")
        shared = {"version": version, "input_schema": rules, "result": {"select": field}}
        running.callback(server.stop)
        await running.enter_async_context(
            Provider(
                [
                    card("read", server.url, **shared),
                    card("write", server.url, effect="write", **shared),
                ]
            )
        )
        return running

    results = []

    async def load(reach, name, worker):
        for n in range(worker, 1_000_000, 8):
            results.append(await reach.call(name, {"n": n}))

    instances = [await start("1.0.0") for _ in range(3)]
    async with AsyncClient() as reach:
        workers = [
            asyncio.create_task(load(reach, name, n))
            for n, name in enumerate(["read", "write"] * 4)
        ]
        for version in ["1.1.0"] * 3 + ["1.0.0"] * 3:
            await instances.pop(0).aclose()
            instances.append(await start(version))
            enough = len(results) + 50
            await eventually(lambda enough=enough: len(results) > enough)
        for worker in workers:
            worker.cancel()
    for instance in instances:
        await instance.aclose()

    assert {(each.outcome, each.data, len(each.attempts)) for each in results} == {("OK", 3, 1)}
    assert {each.version for each in results} == {"1.0.0", "1.1.0"}
