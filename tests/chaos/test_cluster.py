"""Mixed traffic on a whole cluster while each part is killed, paused and cut off: `make chaos`.

Meanwhile providers have blips or are slow, and another tenant is noisy.
CHAOS_SECONDS sets the length, and REACH_CHAOS_SEED the traffic and the order of the strikes.
"""

import asyncio
import json
import os
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack
from datetime import datetime
from itertools import count, product
from random import Random

import pytest

from agent_reach import AsyncClient, ReachError, jsontext
from agent_reach.v1.executor_pb2 import ListEventsRequest, ListEventsResponse
from tests.chaos import promises
from tests.chaos.campaign import EXECUTORS, write_cards
from tests.chaos.checker import broken_promises
from tests.chaos.cluster import MANNERS, VICTIMS, Cluster
from tests.chaos.faults import Fault
from tests.chaos.mixed import Mixed
from tests.chaos.noisy import Noisy
from tests.chaos.provider_log import ProviderLog
from tests.chaos.quiet import CALLERS, Quiet
from tests.chaos.served import RECOVERY, Served
from tests.chaos.traffic import Traffic, Write
from tests.support.cards import principal
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and 127.0.0.2")

SEED = int(os.environ.get("REACH_CHAOS_SEED", "1"))
SECONDS = float(os.environ.get("CHAOS_SECONDS", "30"))


async def strike_for(seconds, cluster, strikes):
    random, end = Random(SEED), time.monotonic() + seconds
    waiting = []
    while time.monotonic() < end:
        waiting = waiting or random.sample(plans := [*product(MANNERS, VICTIMS)], len(plans))
        manner, victim = waiting.pop()
        names, length = cluster.choose(victim, random), random.choice([1, 2, 3, 8])
        began = time.monotonic()
        await asyncio.gather(*(getattr(cluster, manner)(name, length) for name in names))
        strikes += [Fault(manner, name, began, time.monotonic()) for name in names]
        await asyncio.sleep(random.uniform(0.5, RECOVERY))


async def keep_writing(traffic, cards, stop):
    for first in count(0, 20):
        if stop.is_set():
            return
        writes = [Write(SEED, number, cards) for number in range(first, first + 20)]
        await traffic.send(writes)
        await traffic.repeat_some(writes)


async def own_stalls(stop):
    """They excuse nothing, but show when the machine was too busy to run the links."""
    stalls = []
    while not stop.is_set():
        began = time.monotonic()
        await asyncio.sleep(0.1)
        if (ended := time.monotonic()) - began > 1:
            stalls.append(Fault("stall", "of the campaign itself", began, ended))
    return stalls


async def audit_log(admin):
    request, pages = ListEventsRequest(page_size=1000), []
    while not pages or request.page_token:
        pages.append(await admin.connection.call(request, ListEventsResponse))
        request.page_token = pages[-1].next_page_token
    return b"".join(each.SerializeToString() for each in pages)


@pytest.mark.timeout(300 + 2 * SECONDS)
async def test_the_promises_hold_while_every_part_is_struck(
    make_etcd_cluster,
    make_provider,
    tmp_path,
    tmp_path_factory,
):
    primary, replica, steps, flaky, stranger = (make_provider() for _ in range(5))
    writes, runs = ProviderLog(SEED), ProviderLog(SEED, rarity=6)
    writes.serve(primary, "primary")
    writes.serve(replica, "replica")
    runs.serve(steps, "primary")
    mixed, cards = (
        Mixed(flaky, stranger, steps.url, Random(SEED)),
        write_cards(primary.url, replica.url),
    )
    quiet, noisy = Quiet(SEED, make_provider), Noisy()
    strikes, stop = [], asyncio.Event()

    async with AsyncExitStack() as cleanup:
        cluster = Cluster(tmp_path, cleanup)
        admin = await cluster.start(make_etcd_cluster)
        await cluster.store_unchecked(mixed.bad_card())
        others = mixed.resources(tmp_path_factory.mktemp("secret") / "token") + quiet.resources()
        await admin.apply([*cards, principal("writer", "write*", envs=["prod"]), *others])
        await noisy.enrol(admin)
        clients = {
            name: await cleanup.enter_async_context(
                AsyncClient(cluster.url, await admin.create_api_key(name))
            )
            for name in ("agent", "writer", *CALLERS)
        }
        connections = {name: client.connection for name, client in clients.items()}
        executors = {name: cluster.processes.address(name) for name in EXECUTORS}
        # The links run in this process, so the flood goes round them.
        direct = [f"127.0.0.1:{cluster.processes.ports[name][0]}" for name in EXECUTORS]
        traffic = Traffic(connections["writer"], executors, writes)
        async with (
            asyncio.TaskGroup() as tasks,
            noisy.running(cluster.url, direct, quiet.providers["steady"].url),
        ):
            start, started_at = time.monotonic(), datetime.now().astimezone()
            tasks.create_task(keep_writing(traffic, cards, stop))
            tasks.create_task(mixed.keep_asking(clients["agent"], executors, stop))
            tasks.create_task(quiet.keep_asking(connections, executors, stop))
            stalls = tasks.create_task(own_stalls(stop))
            await strike_for(SECONDS, cluster, strikes)
            stop.set()

        async def at_rest():
            try:
                busy = await admin.calls(state="CLAIMED") or await admin.calls(
                    waiting_for="children"
                )
            except ReachError:
                return False
            return not (busy or writes.held or runs.held)

        await eventually(at_rest, 120)
        records = await admin.calls(limit=1_000_000)
        texts = {str(each): each.read_bytes() for each in cluster.stored_files()}
        texts["the audit log"] = await audit_log(admin)
    texts["a result"] = jsontext.encode([each.result for each in mixed.history])

    ledger = {e.result.trace_id: e.result for e in records if e.capability.startswith("write")}
    ends = {e.arguments["run"]: e.result for e in records if e.capability == "run"}
    programs = {e.intent: e.result for e in records if e.capability == "(program)"}
    by_programs = [each for each in runs.arrivals if each.write.startswith("program")]
    by_workflows = [each for each in runs.arrivals if each.write.startswith("run")]
    faults = [*strikes, *quiet.blips, *noisy.spells, *stalls.result()]
    served = Served(quiet.history, quiet.exchanges, sorted(faults, key=lambda e: e.began), start)
    history = mixed.history + quiet.history
    counts = {
        "strikes": Counter(f"{e.manner} {e.victim.rstrip('-ab012')}" for e in strikes),
        "writes": Counter(each.outcome for each in ledger.values()),
        "calls to write": len(traffic.history),
        "other calls": Counter(each.kind for each in mixed.history),
        "quiet callers": served.counts(),
        "blips": Counter(each.victim for each in quiet.blips),
        "their providers answered": Counter(str(each.status) for each in quiet.exchanges),
        "the noisy tenant was told": noisy.results,
        "stalls of the campaign itself": len(stalls.result()),
        "runs": Counter(each.outcome for each in ends.values()),
        "programs": Counter(each.outcome for each in programs.values()),
        "searches": len(mixed.found),
    }
    print(f"seed {SEED}, {SECONDS:g} s:", json.dumps(counts, indent=2, sort_keys=True))

    broken = [
        *broken_promises(writes.arrivals, traffic.history, ledger),
        *promises.broken_by_runs(by_workflows, ends),
        *promises.broken_by_programs(by_programs, programs),
        *promises.broken_by_calls(history),
        *promises.broken_by_the_bad_card(history, EXECUTORS),
        *promises.broken_by_leaks(mixed.secret, texts, mixed.stranger.received, mixed.found),
        *(f"a traceback in {name}" for name, text in texts.items() if b"Traceback" in text),
        *served.too_few(),
        *served.broken(),
    ]
    (tmp_path / "broken.txt").write_text("\n".join(broken))
    (tmp_path / "calls.txt").write_text("\n".join(map(served.describe, quiet.history)))
    where = f"Times count from {started_at}. Logs, broken.txt and calls.txt are in {tmp_path}"
    print(where)
    if broken:
        pytest.fail("\n".join([f"{len(broken)} complaints. {where}", *broken[:20]]), pytrace=False)
    # A campaign in which little got through would show nothing.
    assert all(
        [counts["writes"]["OK"], counts["runs"]["OK"], counts["programs"]["OK"], mixed.found]
    )
    assert {each.status for each in quiet.exchanges} >= {200, 429, 500, 503}
    assert noisy.results["flood"]["OK"]
    assert noisy.results["heavy inputs"]["INVALID_ARGUMENTS"]
    assert any(mixed.secret in each.headers.get("authorization", "") for each in flaky.received)
