import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from agent_reach import Capability, ReachError, load_cards
from agent_reach.connection import SERVICES
from agent_reach.durations import format_duration, parse_duration
from agent_reach.messages import to_plain
from agent_reach.resources import parse_card, parse_resource
from agent_reach.resources.parsing import _model_in
from agent_reach.v1 import capability_pb2
from agent_reach.yamltext import BadText, dump_yaml, parse_yaml
from reach_core.access.rpcs import RPC_ROLES
from reach_core.catalog.card import compile_card
from tests.support.cards import card, credential, schema

GOOD = """\
name: stock
env: prod
description: 库存
effect: read
entrypoints:
  - http: {url: "http://127.0.0.1:1/{sku}"}
"""


def test_the_card_and_its_proto_twin_have_the_same_fields():
    def compare(model, message):
        assert set(model.model_fields) == set(message.fields_by_name), message.name
        for name, field in model.model_fields.items():
            if inner := _model_in(field.annotation):
                twin = message.fields_by_name[name].message_type
                compare(
                    inner,
                    twin.fields_by_name["value"].message_type
                    if twin.GetOptions().map_entry
                    else twin,
                )

    assert issubclass(Capability, BaseModel)
    compare(Capability, capability_pb2.Capability.DESCRIPTOR)


def test_a_card_survives_the_wire():
    entrypoint = {
        "timeout": "1.5s",
        "idempotency": "header",
        "http": {"headers": {"A": "b"}, "arguments": {"n": {"to": "query"}}},
    }
    full = parse_card(
        card(
            "a",
            "http://h",
            entrypoint=entrypoint,
            input_schema=schema(n={"maximum": 2**63 - 1}),
            probe={"arguments": {"n": 1}},
            retry={"retries": 0},
            cost=0,
            freshness={"field": "t", "max_age": "30m"},
        )
    )
    assert parse_card(to_plain(full.to_proto(), only_set=True)) == full


def test_every_rpc_has_its_roles():
    assert sorted(RPC_ROLES) == sorted(m.name for s in SERVICES.values() for m in s.methods)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            GOOD.replace("effect", "efect"),
            r"cards.yaml:4: efect: unknown field. Did you mean 'effect'",
        ),
        (GOOD + "    timeot: 3s\n", r"cards.yaml:7: entrypoints.0.timeot: .* 'timeout'"),
        (GOOD + "    timeout: 3\n", r":7: .*needs a unit"),
        (GOOD + "---\n" + GOOD + "version: 1.2\n", r":14: version: must be text"),
        (GOOD + GOOD, r":7: 'name' appears twice"),
        (GOOD + "\towner: x\n", r":7: not valid YAML"),
        (GOOD.replace("env: prod\n", ""), r":1: env: is required; add it, or pass --env"),
        ("x: " + "[" * 100_000, "nested deeper|not valid YAML"),
        (
            "a: &a [x,x,x,x]\n"
            + "".join(
                f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
            ),
            "aliases expand",
        ),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named_by_line_and_cause(tmp_path, text, message):
    (tmp_path / "cards.yaml").write_text(text)
    with pytest.raises(ReachError, match=message):
        load_cards(tmp_path)


@pytest.mark.parametrize(
    ("text", "line", "cure"),
    [
        ("a:\u00a0 1\nb: 2\n", 1, "no-break space"),
        ("a: 1\nb:\u00a02\n\nc: 3\n", 2, "no-break space"),
        ("a: 1\nb:\u00a02\n", 2, "no-break space"),
        ("```yaml\na: 1\n```\n", 1, "Markdown fence"),
        ("a: 1\n```\n", 2, "Markdown fence"),
    ],
)
def test_yaml_pasted_from_a_page_is_refused_with_the_cure(text, line, cure):
    with pytest.raises(BadText, match=cure) as refused:
        next(parse_yaml(text))
    assert refused.value.line == line


def test_files_as_people_save_them_read_the_same(tmp_path):
    (tmp_path / "clean.yaml").write_text(GOOD)
    [clean] = load_cards(tmp_path / "clean.yaml")
    saved = {
        "windows.YML": "\ufeff"
        + ("---\n\n" + GOOD.replace("read", "Read") + "examples:\n---\n").replace("\n", "\r\n"),
        "list.json": "\ufeff" + json.dumps([clean.document()], indent="\t"),
        "lines.jsonl": "\n" + json.dumps(clean.document()) + "\n\n",
    }
    for name, text in saved.items():
        (tmp_path / name).write_bytes(text.encode())
        assert load_cards(tmp_path / name) == [clean]
    (tmp_path / "bad.json").write_text(
        "\n" + json.dumps([{**clean.document(), "onwer": "x"}], indent=1)
    )
    with pytest.raises(ReachError, match=r"bad.json:16: onwer"):
        load_cards(tmp_path / "bad.json")


def test_yaml_keeps_codes_dates_and_words_as_text():
    [(value, _)] = parse_yaml("[no, on, 007, 2027-01-02, 1:30, '3', 3, 1.5, true, ~]")
    assert value == ["no", "on", "007", "2027-01-02", "1:30", "3", 3, 1.5, True, None]


TEXT = st.text(st.characters(categories=["L", "N", "P", "Zs"]), max_size=12) | st.text(
    "01.e-n<o~", max_size=4
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_yaml_reads_back_what_it_writes(value):
    assert next(parse_yaml(dump_yaml([value])))[0] == [value]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab:-[]{}&*<,'\" \n#!|", max_size=25))
def test_any_text_parses_or_is_refused_with_a_line(text):
    try:
        lines = [lines[""] for _, lines in parse_yaml(text)]
    except BadText as error:
        lines = [error.line]
    assert all(1 <= line <= text.count("\n") + 2 for line in lines)


@settings(derandomize=True)
@given(st.integers(1, 10**10))
def test_durations_read_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (card("a", "http://{host}/x"), "would pick the host"),
        (card("a", "http://h{path}"), "would pick the host"),
        (card("a", "http://h/x/{a/b}/y"), "Rename that argument"),
        (card("a", "http://h/x/{a?b}/y"), "Rename that argument"),
        (card("a", "http://me:pw@h/x"), "user or password"),
        (card("a", "file:///etc/hosts"), "does not start like"),
        (
            card("a", "http://h", entrypoint={"http": {"headers": {"Authorization": "x"}}}),
            "Credential",
        ),
        (
            card("a", "http://h", input_schema={"$ref": "http://127.0.0.1:1/x"}),
            "not a valid JSON Schema",
        ),
        (card("a", "http://h", effect="write", probe={}), "probe"),
        (
            card("a", "http://h", input_schema=schema("sku"), probe={"every": "5s"}),
            "/probe/arguments/sku",
        ),
        (card("a", "http://h", result={"select": "nope(a)"}), "no function"),
        (card("a", "http://h", result={"select": "&a"}), "belongs only"),
        (credential("c", "http://h", bearer="hunter22"), "never write the secret"),
    ],
)
def test_unsafe_or_unworkable_resources_are_refused(document, message):
    with pytest.raises(ReachError, match=message) as raised:
        compile_card(parse_resource(document))
    assert "hunter22" not in str(raised.value)
