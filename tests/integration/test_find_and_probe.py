"""`find` and `probe` with a running prober, at shortened intervals."""

import pytest

from tests.support.cards import card
from tests.support.provider import reply
from tests.support.waiting import eventually


@pytest.fixture
async def stack(quick_prober, make_stack):
    return await make_stack()


async def test_failing_calls_are_told_with_the_alternatives(admin, provider):
    provider.default = reply(500)
    failing = card("voucher.redeem", provider.url, alternatives=["coupon.use"])
    await admin.apply([failing, card("coupon.use", provider.url)])

    async def is_healthy():
        return (await admin.health("voucher.redeem"))[0]["state"] == "HEALTHY"

    await eventually(is_healthy)

    async def warned():
        await admin.call("voucher.redeem")
        found = await admin.find("redeem voucher")
        return "recent calls fail" in found.message and found

    found = await eventually(warned)
    assert "coupon.use does the same" in found.message
    assert [each.name for each in found.candidates] == ["voucher.redeem", "coupon.use"]


async def test_a_workflow_is_usable_only_if_its_steps_are(admin, client_for, provider):
    flow = {"kind": "Workflow", "name": "voucher.redeem", "env": "prod", "effect": "read"}
    flow |= {"description": "Redeem a voucher.", "steps": [{"id": "one", "call": "ledger"}]}
    ledger = card("ledger", provider.url, requires=[{"call": "secret"}])
    await admin.apply([flow, ledger, card("secret", provider.url)])
    assert (await admin.find("redeem voucher")).match == "voucher.redeem"
    for name, allowed in (("outsider", []), ("clerk", ["ledger"])):
        found = await (await client_for(name, "voucher.*", *allowed)).find("redeem voucher")
        assert found.match is None
        assert "that you may not use" in found.message
    provider.stop()

    async def is_down():
        return "ledger is out of routing" in (await admin.find("redeem voucher")).message

    await eventually(is_down)


async def test_a_probe_is_slow_by_the_default_latency_sla(admin, provider, command):
    provider.default = reply(200, {}, delay=0.82)
    await admin.apply([card("stock", provider.url, entrypoint={"timeout": "1s"}, probe={})])
    checks = (await command("probe", "stock"))["checks"]
    assert [each["outcome"] for each in checks] == ["PASSED", "SLOW"]


async def test_calibrating_adds_nothing_to_the_intents_that_found_nothing(admin, command):
    await admin.apply([card("stock", "http://127.0.0.1:1")])
    await admin.find("juggling lessons", calibrating=True)
    await admin.find("tell me a joke")

    async def missed():
        return (await command("report"))["missed_intents"]

    assert [each["intent"] for each in await eventually(missed)] == ["tell me a joke"]


async def test_a_read_probe_vouches_for_a_failed_ping(admin, provider, command):
    provider.default = lambda request: reply(503 if request.path == "/up" else 200, {})(request)
    pinged = {"http": {"health_path": "/up"}}
    await admin.apply([card("stock", f"{provider.url}/stock", entrypoint=pinged, probe={})])
    checks = (await command("probe", "stock"))["checks"]
    assert [each["outcome"] for each in checks] == ["VOUCHED", "PASSED"]

    async def vouched():
        pings = sum(each.target == "/up" for each in provider.received)
        return pings > 8 and (await admin.health("stock"))[0]["state"] == "HEALTHY"

    await eventually(vouched)
