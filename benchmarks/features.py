"""How long each feature takes as users run it, on a small catalogue and on large ones."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import httpx

from agent_reach import Client
from agent_reach.yamltext import dump_yaml
from benchmarks import catalogue, stock
from benchmarks.reach import Reach, start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig, progress
from benchmarks.timing import REPEATS, milliseconds

_SIZES = {"small": 10, "medium": 1000, "large": 10_000}
_STEPS = (5, 50)
_DOCUMENTS = {"small": "petstore.yaml", "medium": "box.json", "large": "stripe.yaml"}
_PAGES = ("/", "/catalogue", "/capability?name=tool.n1", "/playground", "/calls", "/quotas")
_COLUMNS = [
    Column("name", "ms, unless named"),
    *(Column(size, f"{cards:,}\ncards", "{:,.0f}") for size, cards in _SIZES.items()),
]

Actions = dict[str, Callable[[], object]]


def run(rig: Rig) -> Report:
    provider = stock.start_provider(rig)
    figures: dict[str, dict[str, float]] = {}
    for size in _SIZES:
        for name, value in _measure(rig, provider, size).items():
            figures.setdefault(name, {})[size] = value
    rows = [{"name": name} | dict.fromkeys(_SIZES) | each for name, each in figures.items()]
    method = (
        f"`reach up` on one core, routing by keyword but at the starts. Medians of {REPEATS}, but "
        "for starts and the first apply. Commands include Python's start. The imports are of "
        f"{', '.join(_DOCUMENTS.values())}."
    )
    return Report(method, _COLUMNS, rows, [])


def _measure(rig: Rig, provider: stock.Provider, size: str) -> dict[str, float]:
    start = partial(start_reach, rig, deployment=size)
    figures: dict[str, float] = {}

    def time_all(actions: Actions, repeats: int = REPEATS) -> None:
        for name, act in actions.items():
            figures[name] = milliseconds(act, repeats)
            progress(f"{size}: {name}: {figures[name]:,.0f}")

    def time_a_start(name: str, refusal: str | None = None) -> None:
        began = time.perf_counter()
        started = start("up")
        with Client(started.grpc, started.admin_key) as admin:
            error = admin.call(stock.NAME, stock.ARGUMENTS).error
        figures[name] = (time.perf_counter() - began) * 1000
        if (error and error.reason) != refusal:
            raise BenchmarkError(f"The first call ended with {error}.")
        rig.stop(started.pid)

    time_a_start("A first `reach up`, until it answers a call", "NOT_FOUND")
    reach = start("up", model="none")
    cards = catalogue.cards(_SIZES[size], provider.url)[0]
    (file := rig.folder / "cards.yaml").write_text(dump_yaml(*cards))
    time_all({"`reach apply` of them all": partial(reach.command, "apply", file)}, 1)
    key = reach.admit_agent(provider.card(), provider.write_card(), *map(_workflow, _STEPS))
    time.sleep(len(cards) / 1000)  # the index and the first probes
    with Client(reach.grpc, reach.admin_key) as admin, Client(reach.grpc, key) as agent:
        time_all(_in_the_sdk(admin, agent, cards[0]))
    time_all(_commands(rig, reach, size))
    with httpx.Client(base_url=reach.http, trust_env=False, timeout=60) as web:
        time_all(_over_http(web, reach))
    rig.stop(reach.pid)
    time_a_start("`reach up` again, until it serves a call")
    return figures


def _workflow(length: int) -> dict[str, Any]:
    return {
        "kind": "Workflow",
        "name": f"flow{length}",
        "env": "prod",
        "description": f"Count a product's units {length} times.",
        "effect": "write",
        "steps": [{"id": f"s{n}", "call": stock.WRITE_NAME, "keep": True} for n in range(length)],
    }


def _in_the_sdk(admin: Client, agent: Client, card: dict[str, Any]) -> Actions:
    serial, intents = count(), (english for english, _ in catalogue.intents(100))

    def run_flow(length: int) -> None:
        result = agent.call(f"flow{length}", stock.ARGUMENTS, idempotency_key=str(next(serial)))
        if not result.ok:
            raise BenchmarkError(f"A run failed: {result}")

    return {
        "Apply one change": lambda: admin.apply([card | {"owner": f"team-{next(serial)}"}]),
        "Find": lambda: admin.find(next(intents)),
        "Tools for an intent": lambda: admin.tools(next(intents)),
        **{f"A workflow of {length} writes": partial(run_flow, length) for length in _STEPS},
    }


def _commands(rig: Rig, reach: Reach, size: str) -> Actions:
    lines: dict[str, list[str | Path]] = {
        "call": [stock.NAME, "--args", json.dumps(stock.ARGUMENTS)],
        **{name: [] for name in ("get", "health", "tools", "audit", "report")},
        "simulate": ["--without", "tool.n1"],
        "backup": [rig.folder / "backup"],
    }
    if corpus := os.environ.get("REACH_CORPUS"):
        document = Path(corpus, "openapi", _DOCUMENTS[size])
        lines["import"] = ["openapi", document, "--env=prod", "--base-url=http://127.0.0.1:9"]
    return {f"`reach {name}`": partial(reach.command, name, *rest) for name, rest in lines.items()}


def _over_http(web: httpx.Client, reach: Reach) -> Actions:
    web.post("/login", data={"key": reach.admin_key}, headers={"origin": reach.http})
    headers = {
        "authorization": f"Bearer {reach.admin_key}",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2025-11-25",
    }

    def get(path: str) -> None:
        if (status := web.get(path, headers=headers).status_code) != 200:
            raise BenchmarkError(f"{path} answered {status}.")

    def list_tools() -> None:
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        if "result" not in (answer := web.post("/mcp", json=request, headers=headers).json()):
            raise BenchmarkError(f"tools/list failed: {answer}")

    return {
        "MCP `tools/list`": list_tools,
        **{f"`{path}`": partial(get, path) for path in ("/metrics", "/openapi.json")},
        **{f"Console `{path.partition('?')[0]}`": partial(get, path) for path in _PAGES},
    }
