import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_core.catalog.schemas import Schema, closed
from registry_svc.compatibility import breaking_changes
from tests.support.cards import schema

TEXT, WHOLE, NUMBER, NULL = ({"type": each} for each in ("string", "integer", "number", "null"))


def changes(old, new, side="input_schema"):
    return [f"{each.path}: {each.message}" for each in breaking_changes({side: old}, {side: new})]


def tagged(tag, **fields):
    return schema("kind", kind={"const": tag}, **fields)


def check(old, new, words, side):
    found = changes(schema(x=old), schema(x=new), side)
    assert len(found) == bool(words), found
    assert all(each.startswith(f"/{side}/properties/x") and words in each for each in found), found


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (schema(a=TEXT), schema(a=TEXT, b=TEXT), ""),
        (schema(a=TEXT), schema("b", a=TEXT, b=TEXT), "/b: the field is now required"),
        (schema(a=TEXT), schema("b", a=TEXT, b=TEXT | {"default": "x"}), ""),
        (schema(a=TEXT), schema("b", a=TEXT, b=TEXT | {"default": 1}), "now required"),
        (schema(a=TEXT, b=TEXT), schema(a=TEXT), "/b: the field was removed"),
        (schema(a=TEXT), schema() | {"additionalProperties": True}, ""),
        (WHOLE, NUMBER, ""),
        (NUMBER, WHOLE, "it took number, and now takes integer"),
        ({"type": ["string", "null"]}, {"anyOf": [NULL, TEXT]}, ""),
        ({"anyOf": [NULL, TEXT]}, TEXT, "took string or null"),
        ({"enum": ["a", "b"]}, {"enum": ["c", "a"]}, 'the value "b"'),
        ({"enum": ["a", "b"]}, {"oneOf": [{"const": "b"}, {"const": "a"}]}, ""),
        ({"enum": ["a", "b"]}, TEXT | {"maxLength": 1}, ""),
        (TEXT, {"enum": ["a"]}, "only listed values"),
        (WHOLE | {"exclusiveMinimum": 0}, WHOLE | {"minimum": 1}, ""),
        (WHOLE | {"maximum": 9}, {"allOf": [WHOLE, {"maximum": 8}]}, "tightened to 8"),
        (TEXT | {"pattern": "a"}, TEXT | {"pattern": "b"}, "`pattern`"),
        (TEXT | {"pattern": "a"}, TEXT, ""),
        ({"items": NUMBER}, {"items": WHOLE}, "/items: it took number"),
        (TEXT | {"not": {"enum": [1, 2]}}, TEXT | {"not": {"enum": [2, 1], "title": "t"}}, ""),
        ({"oneOf": [tagged(1), tagged(2)]}, {"oneOf": [tagged(3), tagged(2), tagged(1)]}, ""),
        ({"oneOf": [tagged(1), tagged(2)]}, {"oneOf": [tagged(2), tagged(1, a=TEXT)]}, ""),
        ({"oneOf": [tagged(1), tagged(2, a=TEXT)]}, {"oneOf": [tagged(1), tagged(2)]}, "removed"),
        (WHOLE, {"oneOf": [WHOLE, NUMBER]}, "two branches"),
    ],
)
def test_what_refuses_valid_arguments_is_named(old, new, words):
    check(old, new, words, "input_schema")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (schema(a=TEXT), schema("a", "b", a=TEXT, b=TEXT), ""),
        (schema("a", a=TEXT), schema(), "/a: the field was removed"),
        (schema("a", a=TEXT), schema(a=TEXT), "may now be missing"),
        (NUMBER, WHOLE, ""),
        (WHOLE, TEXT, "it was integer, and can now be string"),
        (TEXT, TEXT | {"nullable": True}, "string or null"),
        ({"enum": ["a"]}, {"enum": ["a", "b"]}, ""),
        ({"items": schema(a=TEXT)}, {"items": schema()}, "/items/properties/a"),
    ],
)
def test_what_a_reader_relied_on_is_named(old, new, words):
    check(old, new, words, "output_schema")


def test_documenting_breaks_nothing_and_a_new_effect_does():
    described = schema("a", a=TEXT)
    assert not changes(None, described) + changes(None, described, "output_schema")
    assert not changes(described, None, "output_schema")
    assert breaking_changes({"effect": "read"}, {"effect": "write"})[0].path == "/effect"


def test_shared_and_cyclic_definitions_are_compared_once():
    def ring(name, leaf):
        links = [{"$ref": f"#/$defs/{name}{(n + 1) % 2000}"} for n in range(2000)]
        nodes = {f"{name}{n}": schema(a=to, b={"anyOf": [to, NULL]}) for n, to in enumerate(links)}
        nodes[f"{name}1999"]["properties"]["leaf"] = leaf
        return schema(top=links[-1]) | {"$defs": nodes}

    assert not changes(ring("a", WHOLE), ring("b", NUMBER))
    (found,) = changes(ring("a", NUMBER), ring("b", WHOLE))
    assert found.endswith("/leaf: it took number, and now takes integer")


def test_wide_unions_are_compared_and_explosive_ones_refused():
    branches = [tagged(n) for n in range(1000)]
    assert not changes(schema(x={"oneOf": branches[1:]}), schema(x={"oneOf": branches[::-1]}))
    explosive = {"allOf": [{"anyOf": [schema(f"a{n}"), schema(f"b{n}")]} for n in range(40)]}
    assert "too many unions" in changes(explosive, explosive | {"minProperties": 1})[0]


LEAVES = [TEXT, WHOLE, NUMBER, NULL, {}, {"enum": ["a", 1]}, {"enum": ["a", "abc", 1, None]}]
LEAVES += [TEXT | {"maxLength": 2}, NUMBER | {"minimum": 1}, WHOLE | {"exclusiveMaximum": 1}]
LEAVES += [{"type": ["string", "null"]}, TEXT | {"pattern": "b"}]
SCALARS = [None, True, 0, 1, 7, 0.5, 1.5, "", "a", "abc"]
VALUES = SCALARS + [[each] for each in SCALARS] + [{"a": each} for each in SCALARS] + [{}, []]
VALUES += [{"a": a, "b": b} for a, b in itertools.product(VALUES[::3], repeat=2)]


def twice(build):
    return lambda drawn: tuple(build(*each) for each in zip(*drawn, strict=True))


def grown(pairs):
    required = st.sampled_from([((), ()), (("a",), ()), ((), ("a",)), (("a",), ("a",))])
    return st.one_of(
        st.tuples(pairs).map(twice(lambda each: {"type": "array", "items": each})),
        st.tuples(pairs, pairs).map(twice(lambda *both: {"anyOf": list(both)})),
        st.tuples(pairs, pairs).map(twice(lambda *both: {"allOf": list(both)})),
        st.tuples(required, pairs, pairs).map(twice(lambda r, a, b: schema(*r, a=a, b=b))),
        st.tuples(pairs, pairs).map(lambda two: (two[0][0], {"anyOf": [two[1][1], two[0][1]]})),
    )


leaves = st.sampled_from(LEAVES)
PAIRS = st.recursive(leaves.map(lambda x: (x, x)) | st.tuples(leaves, leaves), grown, max_leaves=4)


def reworded(node):
    if isinstance(node, list):
        return [reworded(each) for each in reversed(node)]
    if not isinstance(node, dict):
        return node
    fields = {key: reworded(node[key]) for key in reversed(node)}
    return fields | {"description": "new"} if "type" in node else fields


@settings(derandomize=True, deadline=None, max_examples=300)
@given(PAIRS, st.sampled_from(["input_schema", "output_schema"]))
def test_a_schema_never_breaks_itself_however_worded(pair, side):
    assert not changes(schema(x=pair[1]), reworded(schema(x=pair[1])), side)


@settings(derandomize=True, deadline=None, max_examples=600)
@given(PAIRS)
def test_a_compatible_schema_accepts_all_that_was_valid(pair):
    old, new = (schema(x=each) for each in pair)
    before, after = Schema(closed(old)), Schema(closed(new))
    if any(before.accepts({"x": each}) and not after.accepts({"x": each}) for each in VALUES):
        assert changes(old, new)
