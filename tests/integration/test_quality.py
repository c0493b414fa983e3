"""`eval`, `calibrate`, `lint` and `find --explain`."""

import json
from pathlib import Path

import pytest

import reach_cli.demo
from agent_reach import Provider
from agent_reach.yamltext import dump_yaml
from reach_cli.main import run
from tests.support.cards import card, schema
from tests.support.waiting import eventually

URL = "http://127.0.0.1:9/"
SKU = schema("sku", sku={"type": "string", "description": "The product's code."})
STOCK = card("stock.count", URL, description="Units of a product in stock.", input_schema=SKU)
WEATHER = card("weather.now", URL, description="The weather and temperature in a city.")
QUERIES = {
    "stock.count": ["how many units are in stock?", "is the product in stock", "units left"],
    "weather.now": ["weather in Paris", "temperature in the city", "北京天气怎么样"],
    None: ["tell me a joke", "book a flight", "play some jazz", "who wrote Hamlet?"],
}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "catalogue"
    folder.mkdir()
    rows = [
        json.dumps({"intent": intent, "expect": [name] if name else []})
        for name, intents in QUERIES.items()
        for intent in intents
    ]
    (folder / "queries.jsonl").write_text("\n".join(rows))
    (folder / "cards.yaml").write_text("---\n".join(map(dump_yaml, [STOCK, WEATHER])))
    return folder


async def test_eval_scores_card_files_without_a_server(folder, command):
    report = await command("eval", folder)
    assert (report["router"], report["top1"], report["out_of_scope_recall"]) == (
        "keyword",
        5 / 6,
        1,
    )
    assert report["accepted_correct"] > 0
    assert "北京天气怎么样" in await command("eval", folder, as_json=False)
    assert (await command("eval", folder, "--threshold", 1))["accepted_correct"] == 0
    assert "0 to 1" in (await command("eval", folder, "--threshold", "nan"))["error"]["message"]


async def test_eval_never_passes_keywords_off_as_the_model(folder, command, monkeypatch):
    monkeypatch.setenv("REACH_ROUTER_MODEL", str(folder / "absent"))
    assert (await command("eval", folder))["error"]["reason"] == "UNAVAILABLE"


async def test_calibrate_sets_the_threshold_that_the_router_then_uses(
    with_model, admin, folder, command
):
    async def is_semantic():
        found = await admin.find("weather in Paris")
        return found.router == "semantic" and found.candidates[0].name == "weather.now"

    strict = {"kind": "Routing", "name": "default", "env": "prod", "threshold": 1}
    await admin.apply([STOCK, strict])
    file = folder / "queries.jsonl"
    async with Provider([WEATHER]):
        await eventually(is_semantic, 120)
        tried = await command("calibrate", file, "--dry-run")
        assert tried["before"] == {"threshold": 1, "accepted_correct": 0, "out_of_scope_recall": 1}
        assert (await admin.find("weather in Paris")).match is None

        after = (await command("calibrate", file))["after"]
        assert after == tried["after"]
        assert after["accepted_correct"] > 0.8
        assert (await admin.find("weather in Paris")).match == "weather.now"
        assert f"{after['threshold']}" in await command("get", "routing", as_json=False)
        await command("delete", "routing", "default")
        assert (await command("get", "routing"))["resources"] == []

        file.write_text(file.read_text().replace("weather.now", "wether.now"))
        message = (await command("calibrate", file))["error"]["message"]
        assert "queries.jsonl:4" in message
        assert "Did you mean 'weather.now'" in message


async def test_calibrate_refuses_while_the_router_is_on_keywords(admin, folder, command):
    await admin.apply([STOCK, WEATHER])
    refusal = await command("calibrate", folder / "queries.jsonl")
    assert "on keywords" in refusal["error"]["message"]
    assert (await command("get", "routing"))["resources"] == []


def test_lint_names_file_and_line_and_exits_1(folder, capsys):
    assert run(["lint", str(folder)]) == 0
    (folder / "vague.yaml").write_text("name: misc\neffect: read\ndescription: Does stuff.\n")
    assert run(["lint", str(folder)]) == 1
    assert "vague.yaml:3: misc: vague-description" in capsys.readouterr().out


def test_the_demos_cards_pass_lint(with_model):
    assert run(["lint", str(Path(reach_cli.demo.__file__).parent)]) == 0


async def test_lint_finds_a_reworded_copy_among_the_servers_cards(admin, command, monkeypatch):
    copy = card("weather.current", URL, description="Current weather and temperature of a town.")
    await admin.apply([STOCK, WEATHER, copy])
    assert (await command("lint"))["findings"] == []
    monkeypatch.delenv("REACH_ROUTER_MODEL")
    (finding,) = (await command("lint"))["findings"]
    assert (finding["name"], finding["rule"]) == ("weather.now", "near-duplicate")


async def test_find_explains_the_score_and_names_what_is_missing(admin, command):
    await admin.apply([STOCK | {"alternatives": ["weather.now"]}, WEATHER])
    shown = await command("find", "units in stock", "--explain", as_json=False)
    for part in ("Fit: MATCH", "MISSING", "sku", "ALTERNATIVES", "weather.now", "units stock"):
        assert part in shown
    for known, blocked_by in (("sku", None), ("city", "MISSING_ARGUMENTS")):
        found = await command("find", "units in stock", "--known", known)
        assert found["candidates"][0]["blocked_by"] == blocked_by
