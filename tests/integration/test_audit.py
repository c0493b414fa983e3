"""The audit log, from real calls to `reach audit` and `reach trace`."""

import asyncio
import csv
import io
import json
import time
from functools import partial

import pytest

from agent_reach import ReachError
from agent_reach.resources import Workspace
from agent_reach.v1 import executor_pb2 as pb
from agent_reach.v1.event_pb2 import EventFilter
from executor_svc.db.database import Database
from executor_svc.events import queries
from executor_svc.events.event import Event
from executor_svc.events.log import EventLog, insert_events
from executor_svc.events.retention import Retention
from reach_cli.main import run
from tests.support.cards import card, schema
from tests.support.provider import drop, reply


async def listed(client, size=0, token="", **asked):
    request = pb.ListEventsRequest(filter=asked, page_size=size, page_token=token)
    return await client.connection.call(request, pb.ListEventsResponse)


def event(when, workspace="default", end_user=""):
    return Event(when, workspace, "prod", "call", "", "", "p", end_user, "c", "OK", "", 1, 2, "{}")


@pytest.fixture
def reach(capsys):
    async def command(*words, code=0):
        capsys.readouterr()
        assert await asyncio.to_thread(run, words) == code
        return capsys.readouterr().out

    return command


async def test_every_call_is_recorded_and_no_secret_with_it(
    database, stack, admin, provider, replica, reach
):
    urls = [f"{each.url}/u/{{phone}}?sig=fixed-key&q={{q}}" for each in (provider, replica)]
    await admin.apply(
        [
            card("user.get", *urls, sensitive=["phone"], cache={"ttl": "1m"}, cost=2),
            card("user.set", provider.url, effect="write", output_schema=schema("id")),
        ]
    )
    provider.script(reply(500, {"message": "no 13800138000", "seen": [13800138000]}))
    replica.default = {"name": "Li", "access_token": "fresh-token", "more": "x" * 10**6}
    arguments = {"phone": "13800138000", "q": "a\0b"}
    first = await admin.call("user.get", arguments, intent="look\0up")
    await admin.call("user.get", arguments)
    await admin.call("user.gte\0", arguments)
    for key in ("a", "a", "b"):
        assert (await admin.call("user.set", {"pwd": "hunter2\0"}, idempotency_key=key)).ok

    text = await reach("audit", "--json")
    assert not [each for each in ("13800138", "fixed-key", "fresh-t", "hunter") if each in text]
    assert len(text) < 10_000
    events = json.loads(text)["events"][::-1]
    read, cached, unknown, write, replayed, _ = [e for e in events if e["kind"] == "call"]
    assert (read["call_id"], read["env"], read["cost"]) == (first.call_id, "prod", 2)
    assert read["detail"]["arguments"] == {"phone": "***", "q": "a\0b"}
    assert (read["detail"]["intent"], read["detail"]["version"]) == ("look\0up", "1.0.0")
    fault, answer = read["detail"]["attempts"]
    assert fault["address"] == f"GET {provider.url}/u/{{phone}}?sig=***&q={{q}}"
    assert (fault["status"], fault["body"]) == (500, {"message": "no ***", "seen": ["***"]})
    assert answer["body"]["name"] == "Li"
    assert (cached["detail"]["cached"], cached["cost"]) == (True, 0)
    assert (unknown["reason"], unknown["detail"]["name"]) == ("NOT_FOUND", "user.gte\0")
    assert (replayed["detail"]["replayed"], replayed["call_id"]) == (True, write["call_id"])
    assert [e["detail"]["message"] for e in events if e["kind"] == "drift"] == ["/id is required"]


async def test_queries_filter_page_and_keep_to_what_the_caller_reaches(
    database, stack, admin, client_for, provider, reach
):
    await admin.apply([card("a_b.x", provider.url), card("acb.x", provider.url, env="test")])
    agent = await client_for("agent", "*")
    operator = await client_for("operator", roles=["operator"], envs=["pr*"])
    provider.script(reply(404), reply(404))
    results = [await agent.call("a_b.x", env="prod") for _ in range(5)]
    await admin.call("acb.x", env="test")
    stack.executor.events.log.append(event(time.time(), "another"))
    stack.executor.events.log.append(event(time.time())._replace(env="PROD", kind="drift"))

    seen, token = [], ""
    for _ in range(3):
        page = await listed(operator, 2, token)
        seen, token = [*seen, *page.events], page.next_page_token
    assert ([e.call_id for e in seen], token) == ([r.call_id for r in results[::-1]], "")
    assert "body" not in seen[0].detail
    for asked, count in [
        ({}, 7),
        ({"kind": "call"}, 6),
        ({"capability": "a_b.*"}, 5),
        ({"principal": "agent", "outcome": "ok"}, 3),
        ({"reason": "REJECTED"}, 2),
        ({"env": "test"}, 1),
        ({"end_user": "nobody"}, 0),
        ({"id": results[0].trace_id}, 1),
        ({"since": {"seconds": int(time.time()) + 9}}, 0),
        ({"until": {"seconds": int(time.time()) - 99}}, 0),
    ]:
        assert len((await listed(admin, **asked)).events) == count, asked
    for client, asked, words in [
        (agent, {}, "needs the role"),
        (operator, {"env": "test"}, "no access"),
        (admin, {"token": "junk"}, "page token"),
        (admin, {"principal": "\0"}, "NUL"),
        (admin, {"kind": "cal"}, "one of"),
    ]:
        with pytest.raises(ReachError, match=words):
            await listed(client, **asked)

    (group,) = json.loads(await reach("audit", "--failed", "--since", "15m", "--json"))["groups"]
    assert (group["capability"], group["reason"], group["count"]) == ("a_b.x", "REJECTED", 2)
    assert json.loads(await reach("audit", "--group", "--json"))["cost"] == 6
    assert results[1].call_id in await reach("audit", "--failed")
    assert len((await reach("audit", "--limit", "2")).splitlines()) == 3
    await reach("audit", "--since", "soon", code=2)


async def test_an_export_has_every_page_and_no_formula(database, stack, reach):
    for _ in range(1100):
        stack.executor.events.log.append(event(time.time() // 1, end_user='=1+1,"x"'))
    rows = list(csv.DictReader(io.StringIO(await reach("audit", "--export", "csv"))))
    assert [row["end_user"] for row in rows] == ['\'=1+1,"x"'] * 1100
    lines = (await reach("audit", "--export", "jsonl", "--limit", "1001")).splitlines()
    assert [json.loads(line)["end_user"] for line in lines] == ['=1+1,"x"'] * 1001


async def test_a_trace_draws_approval_attempts_and_resolution(
    database, stack, admin, client_for, provider, reach
):
    await admin.apply([card("wipe", provider.url, effect="destructive")])
    provider.script(drop)
    parked = await (await client_for("agent", "*")).call("wipe", {"password": "hunter2"})
    await admin.approve(parked.call_id, note="go on")
    await admin.resolve(parked.call_id, applied=True)

    drawn = await reach("trace", parked.call_id)

    steps = ["waits for approval", "approved by", "UNKNOWN", "MAYBE_SENT", "found applied"]
    assert sorted(steps, key=drawn.index) == steps
    assert "hunter2" not in drawn
    assert await reach("trace", parked.trace_id) == drawn
    await reach("trace", "0" * 24, code=1)


async def test_events_outlast_an_outage_within_a_bound_and_are_kept_30_days(database):
    store, now = Database(database), time.time()
    await store.open()
    log = EventLog(store, capacity=500_000)

    async def rename(old, new):
        await store.write(lambda c: c.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}"))

    async def stored():
        return len(await store.read(lambda c: queries.find([], 10**4, c)))

    await rename("events", "away")
    for _ in range(2000):
        log.append(event(now - 31 * 86400))
    await log.flush()
    await rename("away", "events")
    await asyncio.gather(log.flush(), log.flush())
    assert 600 < await stored() == 2000 - log.dropped < 2000

    log.append(event(now - 29 * 86400))
    await log.flush()
    await Retention(store).forget_old({})
    assert await stored() == 1
    await store.close()


async def test_each_workspace_keeps_its_events_as_long_as_it_says(database, monkeypatch):
    monkeypatch.setattr("executor_svc.events.retention._WINDOW_ROWS", 2)
    store, now = Database(database), time.time()
    await store.open()
    log, retention, ages = EventLog(store), Retention(store), (1, 8, 31, 400)
    for name in ("short", "long", "deleted"):
        log.extend([event(now - days * 86400)._replace(workspace=name) for days in ages])
    log.extend([event(now - d * 86400)._replace(workspace="short", kind="alert") for d in (9, 32)])
    await log.flush()

    async def left(**settings):
        named = {name: Workspace(name=name, audit_retention=settings[name]) for name in settings}
        await retention.forget_old(named)
        rows = await store.read(lambda c: queries.find([], 100, c))
        return {
            name: [round((now - row.time) / 86400) for row in rows if row.workspace == name]
            for name in {row.workspace for row in rows}
        }

    kept = {"short": [1, 9], "long": [1, 8, 31], "deleted": [1, 8]}
    assert await left(short="7d", long="365d") == kept
    assert await left(short="7d", long="7d") == kept | {"long": [1]}
    with pytest.raises(ValueError, match="at least 1d"):
        Workspace(name="typo", audit_retention="6m")
    await store.close()


@pytest.mark.parametrize(
    "asked",
    [
        {"capability": "rare"},
        {"principal": "rare"},
        {"end_user": "rare", "principal": "p"},
        {"failed": True, "capability": "c"},
        {"reason": "TIMEOUT"},
        {"kind": "health", "capability": "c"},
        {"id": "a" * 24, "principal": "p"},
    ],
    ids=str,
)
async def test_a_rare_event_is_found_without_reading_the_log(stack, asked):
    caller = await stack.authenticator.identify(f"Bearer {stack.admin_key}")
    old = event(time.time() - 5000)
    rare = [
        old._replace(capability="rare", principal="rare"),
        old._replace(end_user="rare", call_id="a" * 24, outcome="FAILED", reason="TIMEOUT"),
        old._replace(kind="health"),
    ]
    common = [event(old.time + n) for n in range(1, 3000)]
    await stack.executor.database.write(partial(insert_events, events=rare + common))
    conditions = queries.conditions_of(caller, EventFilter(**asked))

    def steps_and_rows(query, connection):
        steps = []
        sqlite = connection.connection.driver_connection
        sqlite.set_progress_handler(lambda: steps.append(1), 10)
        rows = query(conditions, 50, connection)
        sqlite.set_progress_handler(None, 0)
        return 10 * len(steps), len(rows)

    for query in (queries.find, queries.groups):
        steps, rows = await stack.executor.database.read(partial(steps_and_rows, query))
        assert (rows, steps < len(common)) == (1, True)
