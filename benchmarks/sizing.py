"""The memory of each service alone. The routing benchmark has the router's."""

import time
from typing import Any

from agent_reach import Client
from benchmarks import catalogue, stock
from benchmarks.machine import tree_usage
from benchmarks.reach import start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import Rig
from benchmarks.rounds import IN_FLIGHT

_SERVICES = {"registry": "Registry, with its etcd", "executor": "Executor", "prober": "Prober"}
_CARDS = (1000, 10_000)
_CALLS = 3200
_FIRST_PROBES_SECONDS = 10


def run(rig: Rig) -> Report:
    provider = stock.start_provider(rig)
    rows: dict[str, dict[str, Any]] = {each: {"name": name} for each, name in _SERVICES.items()}
    for cards in _CARDS:
        servers = {
            each: start_reach(rig, "serve", each, deployment=str(cards)) for each in _SERVICES
        }
        registry = servers["registry"]
        with Client(registry.grpc, registry.admin_key) as admin:
            admin.apply(catalogue.cards(cards, provider.url)[0])
        key = registry.admit_agent(provider.card(), provider.write_card())
        time.sleep(_FIRST_PROBES_SECONDS)
        for name in (stock.NAME, stock.WRITE_NAME):
            servers["executor"].invoking(key, name).send(rig, _CALLS, IN_FLIGHT)
        for each, server in reversed(servers.items()):
            rows[each][str(cards)] = tree_usage(server.pid).rss_mib
            rig.stop(server.pid)
    columns = [Column(str(cards), f"{cards:,}\ncards", "{:,.0f}") for cards in _CARDS]
    method = f"`reach serve`, after one apply of every card, {_CALLS:,} reads and as many writes."
    return Report(method, [Column("name", "RSS MiB"), *columns], list(rows.values()), [])
