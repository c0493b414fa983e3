"""`Route` with the real model."""

import pytest

from agent_reach import Provider
from agent_reach.v1 import router_pb2 as pb
from tests.support.cards import card
from tests.support.waiting import eventually

URL = "http://127.0.0.1:1"
SHOP = {
    "inventory.query": "Units of one SKU that are in stock and can be sold now.",
    "order.status": "Where an order is: paid, shipped or delivered.",
    "order.refund": "Pay the money for an order back to the customer.",
}
WEATHER = card("weather.current", URL, description="Current weather and temperature in a city.")


@pytest.fixture
async def shop(with_model, admin):
    await admin.apply([card(name, URL, description=text) for name, text in SHOP.items()])

    async def loaded():
        state = await admin.connection.call(pb.AwaitIndexRequest(), pb.AwaitIndexResponse)
        return state.router == "semantic"

    await eventually(loaded, 170)


async def test_intents_in_both_languages_find_only_what_is_granted_and_usable(
    shop, admin, client_for
):
    assert (
        await admin.find("how many units of AB123 are left in stock?")
    ).match == "inventory.query"
    assert (await admin.find("我要给这个订单退款")).match == "order.refund"
    poem = await admin.find("write me a poem about the sea")
    assert (poem.match, poem.fit) == (None, "NOTHING")

    clerk = await client_for("clerk", "inventory.*")
    found = await clerk.find("refund this order")
    assert (found.match, [each.name for each in found.candidates]) == (None, ["inventory.query"])

    async with Provider(WEATHER):
        assert (await admin.find("what is the weather in Shanghai?")).match == "weather.current"
    found = await admin.find("what is the weather in Shanghai?")
    best = found.candidates[0]
    assert (found.match, best.name, best.usable, best.blocked_by) == (
        None,
        "weather.current",
        False,
        "UNAVAILABLE",
    )

    await admin.delete("order.refund")
    assert "order.refund" not in [each.name for each in (await admin.find("refund")).candidates]
