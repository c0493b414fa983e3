"""How long a change to a card takes to be served by another process."""

import json
import time
from statistics import median, quantiles
from typing import Any

from agent_reach import Client
from agent_reach.connection import Connection, finish
from agent_reach.v1.registry_pb2 import ApplyRequest, ApplyResponse, Resource
from benchmarks.reach import start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig
from benchmarks.stock import ANSWER, ARGUMENTS, NAME, start_provider

CHANGES = 200
_TARGET_P95_MS = 100
_PATIENCE_SECONDS = 10
_COLUMNS = [
    Column("name", ""),
    Column("p50_ms", "p50 ms", "{:.2f}"),
    Column("p95_ms", "p95 ms", "{:.2f}"),
    Column("target_p95_ms", "target p95 ms"),
]


def run(rig: Rig) -> Report:
    provider = start_provider(rig)
    registry = start_reach(rig, "serve", "registry", under_test=False)
    executor = start_reach(rig, "serve", "executor")
    key = registry.admit_agent(provider.card())
    # Not `Client.apply`, which waits for the executors itself.
    admin = Connection(registry.grpc, registry.admin_key, blocking=True)
    rig.cleanup.callback(lambda: finish(admin.close()))
    agent = rig.cleanup.enter_context(Client(executor.grpc, key))

    changes, plain_calls = [], []
    _served_note(agent)
    for number in range(CHANGES):
        note = f"change {number}"
        card = {**provider.card(), "result": {"note": note}}
        request = ApplyRequest(resources=[Resource(json=json.dumps(card))])
        started = time.perf_counter()
        finish(admin.call(request, ApplyResponse))
        while _served_note(agent) != note:
            if time.perf_counter() - started > _PATIENCE_SECONDS:
                raise BenchmarkError(f"A change was not served within {_PATIENCE_SECONDS} s.")
        served = time.perf_counter()
        _served_note(agent)
        plain_calls.append(time.perf_counter() - served)
        changes.append(served - started)

    method = (
        "from sending Apply to the registry until another process has answered a call with the "
        f"changed card, over {CHANGES} changes."
    )
    rows = [_row("change, then call", changes, _TARGET_P95_MS), _row("call alone", plain_calls)]
    return Report(method, _COLUMNS, rows, warnings=[])


def _served_note(agent: Client) -> str:
    result = agent.call(NAME, ARGUMENTS)
    if not result.ok or result.data != ANSWER:
        raise BenchmarkError(f"A call failed: {result}")
    return result.note


def _row(name: str, seconds: list[float], target: int | None = None) -> dict[str, Any]:
    return {
        "name": name,
        "p50_ms": median(seconds) * 1000,
        "p95_ms": quantiles(seconds, n=20)[-1] * 1000,
        "target_p95_ms": target,
    }
