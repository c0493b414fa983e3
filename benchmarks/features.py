"""How long each feature takes as users run it, on a small catalogue and on a large one."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import Request, urlopen

from agent_reach import Client
from benchmarks import catalogue, stock
from benchmarks.machine import tree_usage
from benchmarks.reach import Reach, start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig, progress

# Cards, and principals.
_SIZES = {"small": (10, 1), "medium": (1000, 100), "large": (10_000, 1000)}
_REPEATS = 3
_CALLS = 3200
_COLUMNS = [
    Column("name", ""),
    *(Column(size, f"{cards:,}\ncards", "{:,.0f}") for size, (cards, _) in _SIZES.items()),
]


def run(rig: Rig) -> Report:
    provider = stock.start_provider(rig)
    started = time.perf_counter()
    reach = start_reach(rig, "up", model="none")
    ready = (time.perf_counter() - started) * 1000
    steps = [{"id": f"s{n}", "call": stock.WRITE_NAME, "keep": True} for n in range(5)]
    flow = {"kind": "Workflow", "name": "flow", "env": "prod", "effect": "write", "steps": steps}
    key = reach.admit_agent(
        provider.card(), provider.write_card(), flow | {"description": "Five writes."}
    )
    figures: dict[str, dict[str, float | None]] = {
        "`reach up` until it serves, ms": {"small": ready}
    }
    for size, (cards, principals) in _SIZES.items():
        progress(f"{cards} cards")
        for name, value in _measure(rig, reach, provider, key, cards, principals).items():
            figures.setdefault(name, {})[size] = value
    if corpus := os.environ.get("REACH_CORPUS"):
        [stripe] = Path(corpus, "openapi").glob("*stripe*")
        importing = _command(
            rig, "import", "openapi", str(stripe), "--env=prod", "--base-url=http://127.0.0.1:9"
        )
        figures["`reach import openapi`, Stripe, ms"] = {"small": _milliseconds(importing, 1)}
    rows = [{"name": name} | dict.fromkeys(_SIZES) | each for name, each in figures.items()]
    method = (
        f"`reach up` on one core, routing by keyword. Medians of {_REPEATS}, but for the start, "
        "an apply and the import. Commands include Python's start."
    )
    return Report(method, _COLUMNS, rows, [])


def _measure(
    rig: Rig, reach: Reach, provider: stock.Provider, key: str, cards: int, principals: int
) -> dict[str, float]:
    # A size replaces the smaller one's cards, with another owner so that each one changes.
    documents = [
        each
        | {"owner": f"team-{cards}", "entrypoints": provider.card()["entrypoints"][:1]}
        | {"input_schema": provider.card()["input_schema"]}
        for each in catalogue.cards(cards)[0]
    ]
    people = [{"kind": "Principal", "name": f"p{n}", "allow": ["t*"]} for n in range(principals)]
    with Client(reach.grpc, reach.admin_key) as admin, Client(reach.grpc, key) as agent:
        admin.apply(people)
        figures = {"Apply them all, ms": _milliseconds(lambda: admin.apply(documents), 1)}
        time.sleep(cards / 1000)  # the index and the first probes
        before = tree_usage(reach.pid).cpu_seconds
        for _ in range(_CALLS // 32):
            if not all(each.ok for each in agent.batch([(stock.NAME, stock.ARGUMENTS)] * 32)):
                raise BenchmarkError("A call failed.")
        spent = tree_usage(reach.pid).cpu_seconds - before
        figures["A call in a batch, CPU µs"] = spent / _CALLS * 1e6
        keys = iter(range(_REPEATS))

        def run_flow() -> None:
            if not agent.call("flow", stock.ARGUMENTS, idempotency_key=f"{cards}/{next(keys)}").ok:
                raise BenchmarkError("A run failed.")

        arguments = json.dumps(stock.ARGUMENTS)
        timed: dict[str, Callable[[], object]] = {
            "A workflow of 5 writes": run_flow,
            "Tools for an intent": lambda: admin.tools("list the open invoices"),
            "MCP `tools/list`": partial(_list_tools, reach),
            "`reach call`": _command(rig, "call", stock.NAME, "--args", arguments),
            "`reach get`": _command(rig, "get"),
            "`reach health`": _command(rig, "health"),
            "`reach audit`": _command(rig, "audit"),
            "`reach report`": _command(rig, "report"),
            "`reach simulate`": _command(rig, "simulate", "--without", "flow"),
        }
        figures |= {f"{name}, ms": _milliseconds(act) for name, act in timed.items()}
    executor = start_reach(rig, "serve", "executor")
    figures["A lone executor, RSS MiB"] = tree_usage(executor.pid).rss_mib
    rig.stop(executor.pid)
    return figures


def _milliseconds(act: Callable[[], object], repeats: int = _REPEATS) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        act()
        times.append((time.perf_counter() - started) * 1000)
    return median(times)


def _command(rig: Rig, *words: str) -> Callable[[], None]:
    def act() -> None:
        done = subprocess.run(
            [sys.executable, "-m", "reach_cli", *words],
            env={"REACH_HOME": str(rig.folder / "home")},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise BenchmarkError(f"reach {words[0]} failed: {done.stderr[-1000:]}")

    return act


def _list_tools(reach: Reach) -> Any:
    headers = {
        "authorization": f"Bearer {reach.admin_key}",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2025-11-25",
    }
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode()
    with urlopen(Request(f"{reach.http}/mcp", body, headers)) as answer:
        return json.load(answer)["result"]["tools"]
