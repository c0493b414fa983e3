"""One quota on two executors, and reads whose primary provider is killed under them."""

import asyncio
import os
import signal
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from agent_reach import AsyncClient
from benchmarks import stock
from benchmarks.reach import start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import Rig

_PER_MINUTE = 600
_CALLERS = 32
_SECONDS = 20
_COLUMNS = [
    Column("name", ""),
    Column("calls", "calls", "{:,}"),
    Column("ok", "OK", "{:,}"),
    Column("expected", "expected", "{:,.0f}"),
    Column("share", "share", "{:.2%}"),
]


def run(rig: Rig) -> Report:
    (folder := rig.folder / "primary").mkdir()
    primary = stock.start_provider(replace(rig, folder=folder))
    fallback = stock.start_provider(rig)
    one, two = start_reach(rig, "up"), start_reach(rig, "serve", "executor")
    both = primary.card()["entrypoints"] + fallback.card()["entrypoints"]
    key = one.admit_agent(
        fallback.card() | {"name": "limited", "rate_limit": f"{_PER_MINUTE}/m"},
        primary.card() | {"entrypoints": both},
    )
    pid = int((folder / "nginx.pid").read_text())
    rows = asyncio.run(_measure([one.grpc, two.grpc], key, pid))
    method = (
        f"{_CALLERS} callers on two executors for {_SECONDS} s. The quota's burst is spent first; "
        "the primary gets `kill -9` halfway."
    )
    return Report(method, _COLUMNS, rows, [])


async def _measure(addresses: list[str], key: str, primary_pid: int) -> list[dict[str, Any]]:
    async with AsyncExitStack() as cleanup:
        clients = [await cleanup.enter_async_context(AsyncClient(each, key)) for each in addresses]
        while (await clients[0].call("limited", stock.ARGUMENTS)).ok:
            pass
        calls, ok = await _load(clients, "limited")
        rows = [_row(f"A quota of {_PER_MINUTE} a minute", calls, ok, _PER_MINUTE * _SECONDS / 60)]
        asyncio.get_running_loop().call_later(_SECONDS / 2, os.kill, primary_pid, signal.SIGKILL)
        calls, ok = await _load(clients, stock.NAME)
        return [*rows, _row("Reads while the primary is killed", calls, ok, calls)]


async def _load(clients: list[AsyncClient], name: str) -> tuple[int, int]:
    end, outcomes = time.monotonic() + _SECONDS, []

    async def caller(client: AsyncClient) -> None:
        while time.monotonic() < end:
            outcomes.append((await client.call(name, stock.ARGUMENTS)).ok)

    await asyncio.gather(*map(caller, clients * (_CALLERS // len(clients))))
    return len(outcomes), sum(outcomes)


def _row(name: str, calls: int, ok: int, expected: float) -> dict[str, Any]:
    return {"name": name, "calls": calls, "ok": ok, "expected": expected, "share": ok / expected}
