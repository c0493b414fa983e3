"""Whether anything grows while calls go on and the catalogue keeps changing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path
from typing import Any

from agent_reach import AsyncClient, Provider
from benchmarks import catalogue, stock
from benchmarks.machine import tree_usage
from benchmarks.reach import Reach, start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig, progress

_LIVE_CARDS = 200
_COLUMNS = [
    Column("minute", "minute", "{:.1f}"),
    Column("calls", "calls", "{:,}"),
    Column("changes", "changes", "{:,}"),
    Column("reach_mib", "Reach\nRSS MiB", "{:.0f}"),
    Column("etcd_mib", "etcd\nRSS MiB", "{:.0f}"),
    Column("descriptors", "descriptors"),
    Column("etcd_file_mib", "etcd\nfile MiB", "{:.1f}"),
]


def run(rig: Rig) -> Report:
    provider = stock.start_provider(rig)
    reach = start_reach(rig, "up")
    reach.admit_agent(provider.card(), provider.write_card())
    method = (
        "`reach up` under up to 100 reads, 10 writes and 5 new intents a second. Each second, up "
        f"to 5 of {_LIVE_CARDS} cards give way to ones with new names and texts, and a provider "
        "registers and withdraws."
    )
    return Report(method, _COLUMNS, asyncio.run(_soak(rig, reach, provider)), [])


async def _soak(rig: Rig, reach: Reach, provider: stock.Provider) -> list[dict[str, Any]]:
    done = {"calls": 0, "changes": 0}
    texts = [english for english, _ in catalogue.intents(10_000)]
    rows = []
    async with AsyncClient(reach.grpc, reach.admin_key) as admin, asyncio.TaskGroup() as tasks:

        async def call(name: str) -> None:
            if (result := await admin.call(name, stock.ARGUMENTS)).error:
                raise BenchmarkError(f"A call failed: {result.error.message}")
            done["calls"] += 1

        async def churn(n: int) -> None:
            text = texts[n % len(texts)]
            await admin.apply([provider.card() | {"name": f"c{n}", "description": text}])
            if n >= _LIVE_CARDS:
                await admin.delete(f"c{n - _LIVE_CARDS}")
            done["changes"] += 1 + (n >= _LIVE_CARDS)

        async def register(_: int) -> None:
            cards = [provider.card() | {"name": "leased"}]
            async with Provider(cards, url=reach.grpc, api_key=reach.admin_key):
                await call("leased")

        loops = [
            tasks.create_task(each)
            for each in (
                _paced(100, lambda _: call(stock.NAME)),
                _paced(10, lambda _: call(stock.WRITE_NAME)),
                _paced(5, lambda n: admin.find(texts[-n % len(texts)])),
                _paced(5, churn),
                _paced(1, register),
            )
        ]
        for number in range(1, rig.rounds + 1):
            await asyncio.sleep(rig.seconds)
            rows.append({"minute": number * rig.seconds / 60, **done, **_sizes(rig, reach.pid)})
            progress(str(rows[-1]))
        for each in loops:
            each.cancel()
    return rows


async def _paced(per_second: float, act: Callable[[int], Awaitable[object]]) -> None:
    for number in count():
        due = time.monotonic() + 1 / per_second
        await act(number)
        await asyncio.sleep(due - time.monotonic())


def _sizes(rig: Rig, pid: int) -> dict[str, float]:
    process = Path(f"/proc/{pid}")
    children = " ".join(each.read_text() for each in process.glob("task/*/children")).split()
    etcd = sum(tree_usage(int(child)).rss_mib for child in children)
    return {
        "reach_mib": tree_usage(pid).rss_mib - etcd,
        "etcd_mib": etcd,
        "descriptors": len(list((process / "fd").iterdir())),
        "etcd_file_mib": next(rig.folder.glob("home/**/snap/db")).stat().st_size / 2**20,
    }
