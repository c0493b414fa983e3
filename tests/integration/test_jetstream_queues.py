"""Calls from a real JetStream, judged by what the provider received."""

import asyncio
import json
from collections import Counter

import nats
import pytest
import structlog
from structlog.testing import CapturingLogger

from agent_reach import AsyncClient, ReachError
from executor_svc.queues import rules
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from tests.integration.test_nats_providers import broker  # noqa: F401
from tests.support.cards import card, credential, principal
from tests.support.provider import reply
from tests.support.waiting import eventually


class Streams:
    """The publisher's side."""

    def __init__(self, server):
        self.server, self.results = server, []

    async def connect(self, **login):
        self.client = await nats.connect(self.server.url, allow_reconnect=False, **login)
        self.js = self.client.jetstream()
        await self.js.add_stream(name="CALLS", subjects=["calls"])
        await self.js.add_stream(name="RESULTS", subjects=["results"])

    def queue(self, **fields):
        own = {"url": self.server.url, "stream": "CALLS", "results": "results", "ack_wait": "1s"}
        return {"kind": "Queue", "name": "q", "env": "prod", "principal": "worker"} | own | fields

    async def send(self, id_, name="put", headers=None, **arguments):
        body = json.dumps({"name": name, "arguments": arguments}).encode()
        await self.js.publish("calls", body, headers={"Nats-Msg-Id": id_} if id_ else headers)

    async def read(self, count, timeout=20):
        """The results, once there are that many."""

        async def stored():
            return (await self.js.stream_info("RESULTS")).state.messages >= count

        await eventually(stored, timeout)
        for sequence in range(len(self.results), count):
            message = await self.js.get_msg("RESULTS", sequence + 1)
            self.results.append(json.loads(message.data) | {"said": message.headers})
        return self.results

    async def is_drained(self):
        consumer = await self.js.consumer_info("CALLS", "q")
        return not (consumer.num_pending or consumer.num_ack_pending)


@pytest.fixture
async def streams(broker):  # noqa: F811
    await (made := Streams(broker)).connect()
    yield made
    await made.client.close()


@pytest.fixture
def logged(monkeypatch):
    """Waits for new words in the queues' log, wherever another test has sent the process's."""
    captured = CapturingLogger()
    for module in ("worker", "consumer"):
        log = structlog.wrap_logger(captured, [], structlog.BoundLogger)
        monkeypatch.setattr(f"executor_svc.queues.{module}.log", log)

    def has(words):
        said = str(captured.calls)
        captured.calls.clear()
        return words in said

    return lambda words: eventually(lambda: has(words))


def basics(provider, **fields):
    return [card("put", provider.url, effect="write", **fields), principal("worker", "put")]


async def test_each_message_gets_a_result_and_none_stops_the_rest(admin, streams, provider):
    queue = streams.queue(concurrency=1)
    await admin.apply([*basics(provider), card("other", provider.url), queue])
    provider.script({"ok": True}, {"ok": True}, {"ok": True}, {"rows": ["x" * 100] * 100})
    await streams.js.publish("calls", b"\xff not JSON")
    await streams.send("denied", "other")
    await streams.send("k" * 300)
    await streams.send("a", n=2**70)
    await streams.send(None, n=2)
    await streams.send(None, headers={"Status": "404"}, n=2)
    await streams.send("large", n=3)
    *refused, first, _, second, large = await streams.read(7)
    assert [each["error"]["reason"] for each in refused][::2] == ["INVALID_REQUEST"] * 2
    assert [each["outcome"] for each in refused] == ["FAILED"] * 3
    assert [each.json["n"] for each in provider.received] == [2**70, 2, 2, 3]
    assert (first["said"]["Reach-Message-Id"], first["data"]) == ("a", {"ok": True})
    assert second["said"]["Reach-Sequence"] == "6"
    assert (large["outcome"], large["data"]) == ("OK", None)
    async with AsyncClient(api_key=await admin.create_api_key("worker")) as worker:
        assert len((await worker.read_result(large["more"]["handle"])).data["rows"]) == 100
        assert (await worker.call("put", {"n": 2**70}, idempotency_key="a")).replayed
    await eventually(streams.is_drained)


async def test_a_passing_failure_is_retried_and_a_parked_call_is_followed(admin, streams, provider):
    rule = {"kind": "Policy", "name": "p", "capabilities": ["put"], "when": "args.n > 1"}
    resources = basics(provider, retry={"retries": 0})
    await admin.apply([*resources, rule | {"then": "approve"}, streams.queue(concurrency=1)])
    provider.script(reply(429))
    for n in (2, 3, 1):
        await streams.send(str(n), n=n)
    yes, no, retried = await streams.read(3)
    assert [each["outcome"] for each in (yes, no, retried)] == ["PENDING", "PENDING", "OK"]
    await admin.approve(yes["call_id"])
    await admin.deny(no["call_id"])
    ends = {each["call_id"]: each["outcome"] for each in (await streams.read(5))[3:]}
    assert ends == {yes["call_id"]: "OK", no["call_id"]: "FAILED"}
    await eventually(streams.is_drained)
    assert [each.json["n"] for each in provider.received] == [1, 1, 2]


async def test_a_write_outlasts_a_lost_result_stream_a_new_principal_and_a_restart_of_nats(
    admin, streams, provider, logged
):
    await admin.apply([*basics(provider), principal("second", "put"), streams.queue()])
    await logged("serving a queue")
    await streams.js.delete_stream("RESULTS")
    await streams.send("a", n=1)
    await logged("a result cannot be published")
    assert not await streams.is_drained()
    await streams.client.close()
    streams.server.process.terminate()  # so that it saves the consumer's state
    streams.server.process.wait()
    await admin.apply([streams.queue(principal="second")])
    await streams.server.start()
    await streams.connect()
    await logged("would be applied again")
    await admin.apply([streams.queue()])
    [result] = await streams.read(1)
    assert (result["outcome"], result["replayed"], len(provider.received)) == ("OK", True, 1)


async def test_a_message_that_outlived_its_key_is_not_sent(admin, streams, provider, monkeypatch):
    monkeypatch.setattr(rules, "_SURELY_KEPT_FOR", 0.0)
    await admin.apply([basics(provider)[0], card("get", provider.url), principal("worker", "*")])
    async with AsyncClient(api_key=await admin.create_api_key("worker")) as worker:
        await worker.call("put", {"n": 1}, idempotency_key="kept")
    await streams.send("kept", n=1)
    await streams.send("forgotten", n=2)
    await streams.send("read", "get")
    await admin.apply([streams.queue(concurrency=1)])
    assert [each["outcome"] for each in await streams.read(3)] == ["OK", "UNKNOWN", "OK"]
    await streams.send("new", n=3)  # its first delivery, however old it is
    assert (await streams.read(4))[-1]["outcome"] == "OK"
    assert [each.json["n"] for each in provider.received if each.body] == [1, 3]


async def test_only_an_admins_queue_is_served_and_only_within_its_bounds(
    admin, client_for, streams, provider, logged, monkeypatch
):
    operator = await client_for("operator", roles=["operator"])
    with pytest.raises(ReachError, match="Managing a Queue"):
        await operator.apply([streams.queue()])
    await streams.client.close()
    rights = "$JS.ACK.> $JS.API.STREAM.NAMES $JS.API.STREAM.INFO.* $JS.API.CONSUMER.> results"
    user = {"user": "reach", "password": "sesame"}
    user["permissions"] = {"publish": rights.split(), "subscribe": ["_INBOX.>"]}
    users = json.dumps([user, {"user": "me", "password": "mine"}])
    await streams.server.start(f"authorization {{users: {users}}}")
    await streams.connect(user="me", password="mine")
    await streams.send("a", n=1)
    monkeypatch.setenv("PASSWORD", "sesame")
    login = {"basic": {"username": "reach", "password": {"env": "PASSWORD"}}}
    workspace = {"kind": "Workspace", "name": "default"}
    await admin.apply([streams.queue()])
    await logged("There is no Principal 'worker'")
    await admin.apply(basics(provider))
    await logged("Authorization Violation")
    await admin.apply([credential("mq", provider.url, **login), streams.queue(credential="mq")])
    await logged("under `origins`")
    await admin.apply([workspace | {"egress": ["public"]}])
    await admin.apply([credential("mq", streams.server.url, **login)])
    await logged("egress")
    await admin.apply([workspace, streams.queue(credential="mq", results="calls")])
    await logged("Results would be read as calls")
    assert provider.received == []
    await admin.apply([streams.queue(credential="mq")])
    assert (await streams.read(1))[0]["outcome"] == "OK"


async def test_a_stopping_executor_finishes_a_call_that_outlasts_ack_wait(
    make_stack, streams, provider
):
    registry = await make_stack("registry")
    provider.default = reply(data={"ok": True}, delay=1.5)
    async with Stack(StackSettings(services=("executor",), port=0, http_port=0)):
        async with AsyncClient(registry.grpc, registry.admin_key) as admin:
            await admin.apply([*basics(provider), streams.queue()])
        await streams.send("a", n=1)
        await eventually(lambda: provider.received)
    [result] = await streams.read(1)
    assert (result["outcome"], result["replayed"]) == ("OK", False)
    await eventually(streams.is_drained)
    assert (await streams.js.consumer_info("CALLS", "q")).delivered.consumer_seq == 1


async def test_killing_an_executor_under_a_backlog_applies_each_write_once(
    make_stack, processes, streams, provider
):
    registry = await make_stack("registry")
    await asyncio.gather(*(streams.send(f"m{n}", n=n) for n in range(1000)))
    await processes.start("executor")
    is_held = True

    async def apply(request):
        while is_held and len(provider.received) > 300:  # so that writes are under way at the kill
            await asyncio.sleep(0.01)
        return {"ok": True}

    provider.default = apply
    async with AsyncClient(registry.grpc, registry.admin_key) as admin:
        await admin.apply([*basics(provider), streams.queue()])
    await eventually(lambda: len(provider.received) > 305, 60)
    processes.kill("executor")
    is_held = False
    await make_stack("executor")
    await make_stack("executor")
    await eventually(streams.is_drained, 120)

    applied = Counter(each.json["n"] for each in provider.received)
    count = (await streams.js.stream_info("RESULTS")).state.messages
    results = await streams.read(count)
    outcomes = {int(each["said"]["Reach-Message-Id"][1:]): each["outcome"] for each in results}
    tally = Counter(outcomes.values())
    assert set(applied.values()) == {1}
    assert (len(outcomes), tally.keys()) == (1000, {"OK", "UNKNOWN"})
    assert tally["UNKNOWN"] <= 16
    assert all(n in applied for n, outcome in outcomes.items() if outcome == "OK")
