import json
import re

import jsonschema_rs
import pytest
from anthropic.types import ToolParam
from google.genai import types as genai
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.types import Tool
from openai.types.chat import ChatCompletionFunctionTool
from openai.types.responses import FunctionTool
from pydantic import TypeAdapter

from agent_reach.errors import ReachError
from agent_reach.results import Failure, Outcome, Result
from agent_reach.tools import Format, Offer, alias, define, read_calls, report, resolve, unpack
from agent_reach.tools.schemas import MAX_SCHEMA_BYTES, portable
from tests.support.cards import schema

NODE = schema("name", name="string", children={"type": "array", "items": {"$ref": "#/$defs/n"}})
BY_ID, BY_MAIL = schema("id", id="integer"), schema("mail", mail="string")
# Each with arguments that it accepts.
AWKWARD = {
    "anyOf": ({"anyOf": [BY_ID, BY_MAIL]}, {"mail": "a"}),
    "oneOf": ({"oneOf": [schema(k={"const": 1}), schema(k={"const": "b"})]}, {"k": "b"}),
    "allOf": ({"allOf": [BY_ID, BY_MAIL]}, {"id": 1, "mail": "a"}),
    "cycle": ({"$ref": "#/$defs/n", "$defs": {"n": NODE}}, {"name": "a", "children": []}),
    "self": ({"anyOf": [{"$ref": "#"}, BY_ID]}, {"id": 1}),
    "bare": (schema(a="array", b="object", c=True), {"a": [1], "b": {"x": 1}, "c": 2}),
    "map": (schema(a={"type": "object", "additionalProperties": BY_ID}), {"a": {"x": {"id": 1}}}),
    "null": (schema(a={"enum": [1, None]}, b={"type": ["string", "array"]}), {"a": None}),
    "tuple": (schema(a={"prefixItems": [BY_ID, {"type": "string"}]}), {"a": [{"id": 1}, "b"]}),
}


def defined(form, input_schema=None, **fields):
    return json.loads(
        define(Offer("a.b", "Does it.", "read", input_schema, **fields), form).definition
    )


def nodes(node):
    yield node
    for child in [*node.get("properties", {}).values(), *node.get("anyOf", ())]:
        yield from nodes(child)
    if "items" in node:
        yield from nodes(node["items"])


def check_every_form(original):
    chat = ChatCompletionFunctionTool.model_validate(defined(Format.OPENAI, original))
    published = chat.function.parameters
    assert FunctionTool.model_validate(defined(Format.OPENAI_RESPONSES, original)).strict is False
    anthropic = TypeAdapter(ToolParam).validate_python(defined(Format.ANTHROPIC, original))
    assert anthropic["name"] == "a__b"
    assert Tool.model_validate(defined(Format.MCP, original)).input_schema == published
    assert published["type"] == "object"
    assert published.keys() <= {"type", "properties", "required", "additionalProperties"}
    assert "$ref" not in json.dumps(published)
    assert all("items" in each for each in nodes(published) if "array" in each.get("type", ()))
    gemini = defined(Format.GEMINI, original)
    genai.FunctionDeclaration.model_validate(gemini)
    for each in nodes(gemini["parameters"]) if "parameters" in gemini else ():
        assert "additionalProperties" not in each
        assert list(each) == ["anyOf"] or isinstance(each["type"], str)
        assert each.get("type") != "OBJECT" or each["properties"]
        assert each.get("type") != "ARRAY" or each["items"]
    return published


@pytest.mark.parametrize(("original", "arguments"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_schemas_take_a_form_that_each_vendor_accepts(original, arguments):
    published = check_every_form(original)
    assert arguments.keys() <= published["properties"].keys()
    assert jsonschema_rs.is_valid(published, arguments)


def test_a_union_requires_what_all_branches_do_and_says_the_rest():
    either = defined(Format.ANTHROPIC, AWKWARD["anyOf"][0])
    assert "required" not in either["input_schema"]
    assert "Give one of: id | mail." in either["description"]
    assert portable(AWKWARD["allOf"][0])["required"] == ["id", "mail"]


SCHEMAS = st.recursive(
    st.sampled_from(
        [True, False, {"$ref": "#"}, {"$ref": "#/$defs/n"}, {"enum": ["", 1]}, {"type": "null"}]
        + [{"type": kind} for kind in ("array", "object", ["integer", "string"])]
    ),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(st.sampled_from("abc"), inner),
            "required": st.lists(st.sampled_from("abc"), unique=True),
            "items": inner,
            "additionalProperties": inner,
            **dict.fromkeys(("anyOf", "oneOf", "allOf"), st.lists(inner, min_size=1, max_size=3)),
        },
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SCHEMAS, SCHEMAS)
def test_any_schema_exports_as_a_valid_one(root, shared):
    published = check_every_form({"allOf": [root], "$defs": {"n": shared}})
    assert jsonschema_rs.meta.is_valid(published)


@pytest.mark.parametrize("keyword", ["properties", "allOf", "anyOf"])
def test_a_large_cyclic_schema_stays_small(keyword):
    def linked(number):
        links = [{"$ref": f"#/$defs/{(number * 7 + step) % 500}"} for step in range(1, 30)]
        fields = {f"f{at}": each for at, each in enumerate(links)}
        own = {"description": "word " * 200, "properties": {f"own{number}": links[0]}}
        return own | {keyword: fields if keyword == "properties" else links}

    published = portable({"$ref": "#/$defs/0", "$defs": {str(n): linked(n) for n in range(500)}})
    assert published["properties"]
    assert len(json.dumps(published, separators=(",", ":"))) < MAX_SCHEMA_BYTES * 1.5


@settings(derandomize=True)
@given(
    st.sets(st.text("a1._-", min_size=1, max_size=5), max_size=40), st.sampled_from([0, 37, 120])
)
def test_aliases_are_short_portable_and_never_collide(endings, padding):
    names = ["x" * padding + each for each in endings]
    for name in names:
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,39}", alias(name))
        assert resolve(alias(name), names) == name


def test_ordinary_names_stay_readable_and_look_alikes_stay_apart():
    assert alias("inventory.query") == "inventory__query"
    assert len({alias(f"a{mark}b") for mark in (".", "_", "__", "-", "--", "._", "_.", "..")}) == 8


def test_refused_argument_names_are_replaced_and_restored():
    offer = Offer(
        "a", "A.", "read", schema("x-id", **dict.fromkeys(["x-id", "x_id", "仓库"], "string"))
    )
    tool = define(offer, Format.GEMINI)
    parameters = json.loads(tool.definition)["parameters"]
    assert (list(parameters["properties"]), parameters["required"]) == (
        ["x_id_2", "x_id", "arg"],
        ["x_id_2"],
    )
    assert unpack(tool, {"x_id_2": 1, "x_id": 2, "arg": 3}) == (
        {"x-id": 1, "x_id": 2, "仓库": 3},
        "",
    )


@pytest.mark.parametrize("arguments", ["{", "[1]", 7, {"a": float("nan")}, '{"idempotency_key":1}'])
def test_malformed_arguments_are_refused(arguments):
    with pytest.raises(ReachError) as refused:
        unpack(define(Offer("a", "A.", "write"), Format.MCP), arguments)
    assert refused.value.reason == "INVALID_ARGUMENTS"


def test_only_the_first_choice_and_no_tool_of_the_vendor_is_run():
    choice = {"message": {"tool_calls": [{"id": "1", "function": {"name": "a"}}]}}
    assert len(read_calls({"choices": [choice, choice]})) == 1
    assert read_calls([{"type": "server_tool_use", "name": "web_search", "input": {}}]) == []
    assert read_calls({"role": "assistant", "name": "bot", "content": "Hello."}) == []


def test_a_doubtful_write_is_never_to_be_repeated():
    told = report("a", Result(Outcome.UNKNOWN, error=Failure("TIMEOUT", "Late.", retry_after=1)))
    assert "Do not repeat" in told["next"]
    assert "data" not in told
