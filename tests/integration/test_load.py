"""Quotas, the concurrency cap, batches, preflight and the cache."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from agent_reach import AsyncClient, ReachError
from tests.support.cards import card
from tests.support.provider import reply, stall
from tests.support.waiting import eventually


def quota(name, **fields):
    return {"kind": "Quota", "name": name, **fields}


async def test_a_rate_limit_warns_then_refuses_with_the_real_wait(admin, provider):
    await admin.apply([card("sms", provider.url, rate_limit="10/h", cost=2)])
    assert (await admin.preflight("sms")).allowed

    results = [await admin.call("sms") for _ in range(6)]

    assert [bool(each.warnings) for each in results[:5]] == [False, False, False, True, True]
    assert (
        results[5].error.reason == (await admin.preflight("sms")).error.reason == "QUOTA_EXCEEDED"
    )
    assert 700 < results[5].error.retry_after <= 720
    assert len(provider.received) == 5


async def test_a_caller_can_wait_briefly_or_durably_for_a_quota(admin, provider):
    await admin.apply([card("sms", provider.url, effect="write", rate_limit="1/s")])
    results = [
        await admin.call("sms", {"n": n}, **options)
        for n, options in enumerate([{}, {"wait": 3}, {"defer": 30}])
    ]
    assert [each.outcome for each in results] == ["OK", "OK", "PENDING"]
    assert (await admin.wait(results[2].call_id, 20)).ok
    assert [each.json["n"] for each in provider.received] == [0, 1, 2]


async def test_quotas_hold_per_principal_and_workspace_and_spare_unsent_calls(
    admin, client_for, provider, replica
):
    replica.stop()
    await admin.apply(
        [
            card("stock", provider.url),
            card("dead", replica.url, retry={"retries": 0}),
            quota("each", principals=["bot-*"], per_day=2),
            quota("all", env="prod", per_minute=1, burst=3),
        ]
    )
    one, two = await client_for("bot-1", "*"), await client_for("bot-2", "*")
    assert (await one.call("dead")).error.reason == "UNAVAILABLE"
    results = [await client.call("stock") for client in (one, one, one, two, two)]
    assert [each.ok for each in results] == [True, True, False, True, False]
    assert ("'each'" in results[2].error.message, "'all'" in results[4].error.message) == (
        True,
        True,
    )


async def test_a_restart_does_not_refill_a_quota(processes, provider):
    for expected in ("OK", "FAILED"):
        await processes.start("up")
        async with AsyncClient() as reach:
            await reach.apply([card("stock", provider.url), quota("daily", per_day=1)])
            assert (await reach.call("stock")).outcome == expected
        await processes.stop("up")


async def test_a_slow_provider_fails_fast_past_its_cap_and_starves_nobody(admin, provider, replica):
    provider.default = stall
    capped = {"max_concurrency": 3}
    await admin.apply(
        [
            card("a", provider.url, entrypoint=capped),
            card("b", provider.url, entrypoint=capped),
            card("c", replica.url),
        ]
    )
    stuck = [asyncio.create_task(admin.call("a")) for _ in range(3)]
    await eventually(lambda: len(provider.received) == 3)

    refused = (await admin.call("b")).error

    assert (refused.reason, bool(refused.retry_after), len(provider.received)) == (
        "OVERLOADED",
        True,
        3,
    )
    assert (await admin.call("c")).ok
    provider.default = {}
    for call in stuck:
        call.cancel()

    async def free_again():
        return (await admin.call("b")).ok

    await eventually(free_again)


async def test_a_batch_runs_in_parallel_under_one_deadline(admin, provider, replica):
    async def once_all_are_here(request):
        await eventually(lambda: len(provider.received) == 8)
        return request.query["n"]

    provider.default, replica.default = once_all_are_here, stall
    await admin.apply([card("echo", provider.url), card("slow", replica.url)])
    results = await admin.batch(
        [*(("echo", {"n": n}) for n in range(8)), ("slow", {}), ("none", {})], timeout=1.5
    )
    assert [each.data for each in results[:8]] == list("01234567")
    assert [each.error.reason for each in results[8:]] == ["TIMEOUT", "NOT_FOUND"]
    with pytest.raises(ReachError, match="1 to 100"):
        await admin.batch([("echo", {})] * 101)


async def test_preflight_claims_nothing(database, admin, provider):
    await admin.apply(
        [
            card("refund", provider.url, effect="write"),
            card("keyless", provider.url, entrypoint={"credential": "none"}),
        ]
    )
    assert (await admin.preflight("refund", {"n": 1}, idempotency_key="k")).allowed
    assert (await admin.preflight("keyless")).error.reason == "CREDENTIAL_FAILED"
    assert (provider.received, await admin.calls()) == ([], [])
    done = await admin.call("refund", {"n": 1}, idempotency_key="k")
    assert (await admin.preflight("refund", {"n": 1}, idempotency_key="k")).replays == done.call_id
    assert (
        await admin.preflight("refund", {"n": 2}, idempotency_key="k")
    ).error.reason == "IDEMPOTENCY_KEY_REUSED"


async def test_the_cache_shares_nothing_between_callers_and_keeps_no_error(
    admin, client_for, provider
):
    provider.script(reply(500))
    provider.default = reply(data="fresh", delay=0.2)
    stock = card("stock", provider.url, cache={"ttl": "1h"})
    await admin.apply([stock])
    assert not (await admin.call("stock", {"a": 1, "b": 2})).ok

    results = await asyncio.gather(*(admin.call("stock", {"a": 1, "b": 2}) for _ in range(10)))
    results.append(await admin.call("stock", {"b": 2, "a": 1}))

    assert (sum(each.cached for each in results), len({each.call_id for each in results})) == (
        10,
        11,
    )
    assert len(provider.received) == 2
    assert not (await (await client_for("other", "*")).call("stock", {"a": 1, "b": 2})).cached
    await admin.apply([{**stock, "owner": "changed"}])
    assert not (await admin.call("stock", {"a": 1, "b": 2})).cached


async def test_a_write_outdates_cached_reads_and_those_in_flight(admin, provider, replica):
    provider.script("old", reply(data="slow and old", delay=0.5))
    provider.default = "new"
    await admin.apply(
        [
            card("stock.query", provider.url, cache={"ttl": "1h"}),
            card("sell", replica.url, effect="write", invalidates=["stock.*"]),
        ]
    )
    await admin.call("stock.query", {"sku": 1})
    in_flight = asyncio.create_task(admin.call("stock.query", {"sku": 2}))
    await eventually(lambda: len(provider.received) == 2)

    await admin.call("sell")

    assert [(await admin.call("stock.query", {"sku": n})).data for n in (1, 2)] == ["new", "new"]
    await in_flight
    assert (await admin.call("stock.query", {"sku": 2})).data == "new"


async def test_an_old_entry_serves_last_and_only_while_it_is_fresh(stack, admin, provider):
    provider.script({"as_of": datetime.now(UTC).isoformat()})
    provider.default = reply(500)
    fresh = {"field": "as_of", "max_age": "30m"}
    await admin.apply(
        [card("rate", provider.url, freshness=fresh, cache={"ttl": "1m", "stale_if_error": "1d"})]
    )
    first = await admin.call("rate")

    stack.executor.pipeline.cache.clock = lambda: time.time() + 600
    old = await admin.call("rate")
    stack.executor.pipeline.cache.clock = lambda: time.time() + 1900
    too_old = await admin.call("rate")

    assert (old.cached, old.used_fallback, old.as_of) == (True, True, first.as_of)
    assert "10m old" in old.warnings[0]
    assert (too_old.outcome, len(provider.received)) == ("FAILED", 3)
