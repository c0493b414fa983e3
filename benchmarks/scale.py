"""More callers, larger answers, and a fleet of providers and watchers."""

import asyncio
import resource
import time
from contextlib import AsyncExitStack, aclosing
from statistics import median, quantiles
from typing import Any

from agent_reach import AsyncClient, Provider
from agent_reach.v1.registry_pb2 import WatchRequest, WatchResponse
from benchmarks import stock
from benchmarks.machine import tree_usage
from benchmarks.reach import Reach, start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig

_ROUNDS = 3
# Kilobytes of answer, and the calls in a round.
_ANSWERS = {1: 1600, 10: 960, 100: 320, 1000: 64}
_PROVIDERS, _WATCHERS, _CHANGES = 1000, 200, 30
_PATIENCE = 60
_COLUMNS = [Column("name", ""), Column("value", "", "{:,.1f}")]


def run(rig: Rig) -> Report:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    provider = stock.start_provider(rig)
    reach = start_reach(rig, "up", model="none")
    answers = {f"sized{size}": _answer_of(size) for size in _ANSWERS}
    served = [_served(rig, provider, *each) for each in answers.items()]
    key = reach.admit_agent(provider.card(), *served)
    figures: dict[str, list[float]] = {}

    def sample(label: str, name: str, calls: int, in_flight: int) -> None:
        load = reach.invoking(key, name, answers.get(name, stock.ANSWER_TEXT))
        before, started = tree_usage(reach.pid), time.perf_counter()
        load.send(rig, calls, in_flight)
        elapsed, after = time.perf_counter() - started, tree_usage(reach.pid)
        cpu = (after.cpu_seconds - before.cpu_seconds) / calls * 1e6
        wanted = {"calls a second": calls / elapsed, "RSS MiB": after.rss_mib}
        for unit, value in (wanted if name == stock.NAME else {"CPU µs a call": cpu}).items():
            figures.setdefault(f"{label}, {unit}", []).append(value)

    for _ in range(_ROUNDS):
        for callers in (32, 320):
            sample(f"{callers} callers", stock.NAME, 3200, callers)
    for size, calls in [*_ANSWERS.items()] * _ROUNDS:
        sample(f"An answer of {size:,} KB", f"sized{size}", calls, 32)
    delays = asyncio.run(_watch_a_fleet(reach, provider))
    fleet = f"A change, {_PROVIDERS:,} providers and {_WATCHERS} watchers"
    figures |= {f"{fleet}, p50 ms": delays, f"{fleet}, p95 ms": quantiles(delays, n=20)[-1:]}
    rows = [{"name": name, "value": median(values)} for name, values in figures.items()]
    method = (
        f"gRPC through `reach up` on one core, medians of {_ROUNDS} rounds. A change is timed from "
        "sending Apply until each watcher has it; all clients share one process."
    )
    return Report(method, _COLUMNS, rows, [])


def _answer_of(kilobytes: int) -> str:
    rows = [stock.ANSWER_TEXT] * (kilobytes * 1000 // (len(stock.ANSWER_TEXT) + 1))
    return f"[{','.join(rows)}]"


def _served(rig: Rig, provider: stock.Provider, name: str, answer: str) -> dict[str, Any]:
    (rig.folder / "files").mkdir(exist_ok=True)
    (rig.folder / "files" / name).write_text(answer)
    http = {"url": f"{provider.url}/files/{name}"}
    return provider.card() | {"name": name, "entrypoints": [{"http": http}]}


async def _watch_a_fleet(reach: Reach, provider: stock.Provider) -> list[float]:
    login = reach.grpc, reach.admin_key
    arrivals: asyncio.Queue[float] = asyncio.Queue()

    async def watch(client: AsyncClient) -> None:
        async with aclosing(client.connection.stream(WatchRequest(), WatchResponse)) as stream:
            async for response in stream:
                if any(
                    each.key.endswith(f"/Capability/{stock.NAME}@1") for each in response.records
                ):
                    arrivals.put_nowait(time.perf_counter())

    async def arrival() -> float:
        try:
            async with asyncio.timeout(_PATIENCE):
                return await arrivals.get()
        except TimeoutError:
            raise BenchmarkError(f"A watcher had not seen the card after {_PATIENCE} s.") from None

    async with AsyncExitStack() as cleanup:
        admin = await cleanup.enter_async_context(AsyncClient(*login))
        for _ in range(_WATCHERS):
            client = await cleanup.enter_async_context(AsyncClient(*login))
            cleanup.callback(asyncio.create_task(watch(client)).cancel)
            await arrival()
        fleet = [
            Provider(provider.card() | {"name": f"fleet{n}"}, *login) for n in range(_PROVIDERS)
        ]
        for start in range(0, _PROVIDERS, 50):
            await asyncio.gather(*map(cleanup.enter_async_context, fleet[start : start + 50]))
        await asyncio.sleep(10)  # their first verdicts are changes too
        delays = []
        for number in range(_CHANGES):
            sent = time.perf_counter()
            await admin.apply([provider.card() | {"owner": f"team-{number}"}])
            delays += [(await arrival() - sent) * 1000 for _ in range(_WATCHERS)]
            await asyncio.sleep(0.2)
        return delays
