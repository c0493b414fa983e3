"""What `find` says when the best fit is doubtful, switched off or short of something."""

from tests.support.cards import card
from tests.support.waiting import eventually

URL = "http://127.0.0.1:1"
VOUCHER = card("voucher.redeem", URL, description="Redeem a gift voucher.")
WRAP = card("gift.wrap", URL, description="Wrap a gift.")


def needing(name, *needed, **fields):
    return card(name, URL, requires=[{"call": each} for each in needed], **fields)


def names(found):
    return [each.name for each in found.candidates]


async def test_a_destructive_card_matches_only_an_intent_that_is_very_close(with_model, admin):
    await admin.apply(
        [
            card("order.cancel", URL, description="取消订单", effect="destructive"),
            card("mail.send", URL, description="Send an email to a person.", effect="write"),
            card("fx.rate", URL, description="Exchange rate between two currencies."),
            card("hr.salary", URL, description="Look up the salary of an employee."),
        ]
    )

    async def is_semantic():
        return (await admin.find("salary")).router == "semantic"

    await eventually(is_semantic, 120)
    strays = ["place a new order", "下一个新订单", "取消我的会员订阅", "delete my account"]
    for intent in [*strays, "delete that email"]:
        assert (await admin.find(intent)).match is None, intent
    assert "Check that" in (await admin.find("place a new order")).message
    for intent in ("cancel my order", "帮我取消这个订单"):
        assert (await admin.find(intent)).match == "order.cancel"
    assert (await admin.find("send an email to Bob")).match == "mail.send"


async def test_a_disabled_best_fit_is_named_and_no_other_takes_its_place(
    admin, client_for, command
):
    await admin.apply([VOUCHER | {"enabled": False}, WRAP])
    found = await admin.find("redeem gift voucher")
    assert (found.match, found.candidates[0].blocked_by) == (None, "DISABLED")
    assert "voucher.redeem fits, but cannot be used now" in found.message
    assert "Redeem a gift voucher." in await command("find", "redeem voucher", as_json=False)
    wrapper = await client_for("wrapper", "gift.*")
    assert names(await wrapper.find("redeem gift voucher")) == ["gift.wrap"]


async def test_a_retired_card_offers_its_successor_to_those_who_may_use_it(admin, client_for):
    retired = VOUCHER | {"enabled": False, "successor": "coupon.use"}
    await admin.apply([retired, card("coupon.use", URL)])
    found = await admin.find("redeem gift voucher")
    assert (found.match, names(found)) == (None, ["voucher.redeem", "coupon.use"])
    found = await (await client_for("clerk", "voucher.*")).find("redeem gift voucher")
    assert names(found) == ["voucher.redeem"]
    assert "coupon" not in found.message


async def test_a_disabled_twin_does_not_take_the_match_away(admin):
    twins = [
        VOUCHER | {"name": "north.redeem", "enabled": False},
        VOUCHER | {"name": "south.redeem"},
    ]
    await admin.apply(twins)
    assert (await admin.find("redeem gift voucher", limit=1)).match == "south.redeem"


async def test_an_alternative_is_offered_only_if_its_prerequisites_can_be_used(admin, client_for):
    first = VOUCHER | {"alternatives": ["coupon.use"]}
    await admin.apply([first, needing("coupon.use", "secret"), card("secret", URL)])
    clerk = await client_for("clerk", "voucher.*", "coupon.*")
    assert list((await admin.find("redeem voucher")).candidates[0].alternatives) == ["coupon.use"]
    assert not (await clerk.find("redeem voucher")).candidates[0].alternatives


async def test_prerequisites_are_followed_all_the_way_down(admin, client_for):
    chain = [needing(f"link.n{n}", f"link.n{n + 1}") for n in range(3)]
    ends = [needing("voucher.redeem", "link.n0"), needing("link.n3", "secret"), card("secret", URL)]
    await admin.apply(chain + ends)
    assert (await admin.find("redeem voucher")).match == "voucher.redeem"
    found = await (await client_for("clerk", "voucher.*", "link.*")).find("redeem voucher")
    assert (found.match, found.candidates[0].blocked_by) == (None, "PREREQUISITE_FAILED")
    assert "link.n3 requires a capability that you may not use" in found.message
    assert "secret" not in found.message
