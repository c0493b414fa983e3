import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

from agent_reach.files import parse_file
from agent_reach.resources import parse_card
from agent_reach.yamltext import parse_yaml
from reach_cli.commands.scaffold import resources_schema
from reach_core.catalog.card import compile_card
from tests.support.cards import card, principal

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def accepts():
    return jsonschema_rs.validator_for(resources_schema(), offline=True).is_valid


async def test_the_committed_schema_is_current(command):
    committed = json.loads((ROOT / "docs/resources.schema.json").read_text(encoding="utf-8"))
    assert committed == await command("schema"), "Run: reach schema > docs/resources.schema.json"


def test_the_demos_files_pass_the_schema(accepts):
    files = (ROOT / "reach_cli/demo/shop/cards").glob("*.yaml")
    documents = [each.value for file in files for each in parse_file(file)]
    assert len(documents) >= 6
    assert [each["name"] for each in documents if not accepts(each)] == []
    assert accepts(documents)


@pytest.mark.parametrize(
    "document",
    [
        card("a", "http://h", ownr="x"),
        card("a", "http://h", effect="reed"),
        card("a", "http://h", deadline=5),
        principal("a", description=1),
        [{"kind": "Nothing", "name": "a"}],
    ],
)
def test_the_schema_marks_mistakes(accepts, document):
    assert not accepts(document)


async def test_a_new_card_applies_and_calls_as_it_stands(
    admin, provider, command, accepts, tmp_path
):
    text = await command("new", "stock.get", "--url", f"{provider.url}/s/{{sku}}", as_json=False)
    assert text.startswith("# yaml-language-server: $schema=")
    file = tmp_path / "card.yaml"
    file.write_text(text)
    assert accepts(parse_file(file)[0].value)
    await command("apply", file)
    assert (await admin.call("stock.get", {"sku": "007"})).outcome == "OK"
    assert [request.target for request in provider.received] == ["/s/007"]


async def test_every_commented_field_is_valid_once_uncommented(command):
    text = await command("new", "007", "--url", "http://h/{sku}", as_json=False)
    uncommented = re.sub(r"(?m)^( *)# (?=\w+: )", r"\1", text)
    compiled = compile_card(parse_card(next(parse_yaml(uncommented))[0]))
    assert (compiled.name, compiled.spec.rate_limit) == ("007", "60/m")


@pytest.mark.parametrize(
    "words", [["a b"], ["a", "--url", "ftp://h:1"], ["a", "--effect", "read\nowner: x"]]
)
async def test_bad_options_are_refused(command, words):
    assert (await command("new", *words))["error"]["reason"] == "INVALID_RESOURCE"
