"""What `reach apply` finds out about a card before and as it goes live."""

import json

import pytest

from agent_reach import ReachError
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from tests.support.cards import card, credential


async def test_a_card_goes_live_only_if_its_probe_passes(
    admin, provider, make_provider, monkeypatch, command, tmp_path
):
    monkeypatch.setenv("STOCK_TOKEN", "t0ken-of-stock")
    provider.default, new, dead = {"units": 1}, make_provider(), make_provider()
    dead.stop()
    await admin.apply([card("stock", provider.url)])
    checked = {"probe": {"expect": "result.units > 0"}, "entrypoint": {"credential": "depot"}}
    change = [
        credential("depot", new.url, bearer={"env": "STOCK_TOKEN"}),
        card("stock", new.url, **checked),
    ]
    new.default = {"units": 0}
    with pytest.raises(ReachError, match="ASSERTION_FAILED"):
        await admin.apply(change, probe=True)
    assert new.received[0].headers["authorization"] == "Bearer t0ken-of-stock"
    assert (await admin.call("stock")).data == {"units": 1}
    with pytest.raises(ReachError, match="fallback-1 failed"):
        await admin.apply([card("stock", provider.url, dead.url)], probe=True)
    new.default = {"units": 2}
    (tmp_path / "stock.yaml").write_text("\n---\n".join(map(json.dumps, change)))
    await command("apply", "--probe", tmp_path / "stock.yaml")
    assert (await admin.call("stock")).data == {"units": 2}


async def test_a_near_duplicate_is_applied_with_a_warning(
    admin, provider, command, tmp_path, monkeypatch
):
    monkeypatch.setenv("REACH_ROUTER_MODEL", "none")
    same = {"description": "Get the current weather for a city."}
    await admin.apply([card("weather.get", provider.url, **same)])

    async def warnings(name, **fields):
        (tmp_path / "card.yaml").write_text(json.dumps(card(name, provider.url, **fields)))
        [change] = (await command("apply", tmp_path / "card.yaml"))["changes"]
        return " ".join(change["warnings"])

    async with Stack(StackSettings(services=("router",), port=0, http_port=0)):
        assert "almost like weather.get" in await warnings("weather.now", **same)
        assert not await warnings("weather.now", **same, alternatives=["weather.get"])
        assert not await warnings("stock")
