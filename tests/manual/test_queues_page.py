"""The page on queues."""

from tests.integration.test_jetstream_queues import streams  # noqa: F401
from tests.integration.test_nats_providers import broker  # noqa: F401
from tests.manual.pages import follows
from tests.support.cards import card


@follows("docs/start/queues.md")
async def test_a_message_becomes_a_call(reader, admin, streams, provider):  # noqa: F811
    reader.swaps = {"nats://mq.example.com": streams.server.url, "results.orders": "results"}
    await admin.apply([card("order.refund", provider.url, effect="write")])
    await reader.apply("kind: Queue")
    assert "order-worker" in await reader.type("reach get queues")
    await streams.js.publish("calls", reader.text("order_id").encode())
    assert (await streams.read(1))[0]["outcome"] == "OK"
    assert [each.json for each in provider.received] == [{"order_id": "A1"}]
    await reader.type("reach delete queue orders --env prod")
