import json
import time
from random import Random

import pytest

from agent_reach.tools.signatures import MAX_ANSWER, MAX_ARGUMENTS, signature

STR, INT = {"type": "string"}, {"type": "integer"}
LONGEST = MAX_ARGUMENTS + MAX_ANSWER + len("f() -> ")


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": [*required]}


def array(items):
    return {"type": "array", "items": items}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def test_a_signature_gives_arguments_and_answer():
    takes = record("repo", repo=STR, state={"enum": ["open", "all"]}, page=INT)
    gives = array(record(id=INT, labels=array(ref("label")), user={"type": "object"}))
    assert signature("git.list", takes, gives | {"$defs": {"label": record(name=STR)}}) == (
        'git.list({repo: str, state?: "open"|"all", page?: int})'
        " -> [{id: int, labels: [{name: str}], user: {…}}]"
    )


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (True, "any"),
        ({"type": ["string", "null"]}, "str"),
        ({"enum": [1, True, 'a"\n']}, '1|True|"a\\"\\n"'),
        ({"enum": ["x" * 500, "y"]}, '"y"|…'),
        ({"allOf": [{"enum": ["a"]}, STR]}, '"a"'),
        ({"anyOf": [STR, {"const": ""}, array(INT), False]}, "str|[int]"),
        ({"additionalProperties": INT}, "{str: int}"),
        ({"prefixItems": [STR, INT]}, "[str|int]"),
        (
            {"oneOf": [record("k", "a", k={"const": 1}, a=STR), record("k", k={"const": 2})]},
            "{k: 1|2, a?: str}",
        ),
        ({"$ref": "https://example.com/elsewhere"}, "any"),
        (STR | {"format": "date-time"}, "str(date-time)"),
        (STR | {"description": "A Comma-separated list of names"}, "str(comma-separated)"),
        (INT | {"format": "int64", "description": "The page"}, "int"),
        (array({}) | {"description": "Ids\n(or names)"}, "[any](Ids or names)"),
    ],
)
def test_types_are_written_briefly(schema, written):
    assert signature("f", record(x=schema), None) == f"f({{x?: {written}}})"


def test_no_schema_takes_anything_and_an_empty_one_nothing():
    assert signature("f", None, None) == "f({…})"
    assert signature("f", record(never=False), {}) == "f({}) -> any"


def test_the_card_decides_what_the_caller_must_give():
    filled = INT | {"default": 1}
    takes = record("page", "user", "id", id=filled, page=filled, user=STR)
    written = signature("f", takes, None, required=["id", "path"], confirmed=["user"])
    assert written == "f({id: int, page?: int, path: any})"


def test_hidden_fields_are_in_no_level_of_the_answer():
    inner = {"anyOf": [record("SSN", SSN=STR, id=INT), record(**{"@x:ssn": STR})]}
    gives = record(ssn=STR, people=array(inner))
    written = signature("f", record(ssn=STR), gives, hidden={"ssn"})
    assert written == "f({ssn?: str}) -> {people: [{id: int}]}"


def test_an_answer_marks_the_nulls_that_matter():
    fields = {"a": {"type": ["string", "null"]}, "b": array(INT) | {"type": ["array", "null"]}}
    assert signature("f", None, record(**fields)).endswith("{a: str, b: [int]|None}")
    assert signature("f", None, record("a", **fields)).endswith("{a: str|None, b?: [int]|None}")


def test_recursion_is_shown_once():
    tree = record(name=STR, children=array({"$ref": "#"}))
    assert signature("f", None, tree) == "f({…}) -> {name: str, children: [{…}]}"


def test_shallow_and_identifying_fields_come_first():
    wide = record(**{f"field_{n}": STR for n in range(500)}, id=INT)
    written = signature("f", None, record(a=wide, b=wide, last=INT))
    assert written.count("id: int, …}") == 2
    assert written.endswith("last: int}")


def test_every_required_argument_is_there_however_many():
    names = [f"n{n}" for n in range(20_000)]
    chain = {str(n): {"allOf": [ref(n + 1)], "required": [name]} for n, name in enumerate(names)}
    written = signature("f", ref(0) | {"$defs": chain, "properties": {"extra": STR}}, None)
    assert [each.partition(":")[0] for each in written[3:-2].split(", ")] == [*names, "…"]


def doubling(keyword):
    return ref(0) | {"$defs": {str(n): {keyword: [ref(n + 1)] * 90} for n in range(60)}}


WIDE = record(**{f"p{n}": ref("wide") for n in range(5000)})
HOSTILE = {
    "anyOf": doubling("anyOf"),
    "allOf": doubling("allOf"),
    "lists": record(x=ref("x")) | {"$defs": {"x": array(ref("x"))}},
    "properties": WIDE | {"$defs": {"wide": WIDE}},
    "unions": {"allOf": [{"anyOf": [ref("wide")]} for _ in range(5000)], "$defs": {"wide": WIDE}},
    "enum": record(x={"enum": [*range(100_000)]}),
    "name": record(**{"x" * 100_000: STR}),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_schema_costs_little(name):
    started = time.process_time()
    written = signature("f", HOSTILE[name], HOSTILE[name])
    assert time.process_time() - started < 2
    assert len(written) <= LONGEST
    assert "…" in written


NAMES = ["id", "a b", 'q"', "line\nbreak", "\u2028", "名", "Secret", *(f"n{n}" for n in range(30))]


def any_schema(rng, depth):
    def inner():
        return any_schema(rng, depth - 1)

    match rng.randrange(8 if depth else 4):
        case 0:
            return rng.choice([True, {}, STR, {"type": ["integer", "null"]}])
        case 1:
            return {"enum": rng.sample(NAMES[7:], 20), "description": "a\nb"}
        case 2:
            return rng.choice([ref("a"), ref("b"), ref("missing"), {"$ref": "#"}])
        case 3:
            return {"description": 'one\r\n"two" {'}
        case 4:
            return {rng.choice(["items", "additionalProperties"]): inner()}
        case 5:
            return {rng.choice(["anyOf", "oneOf", "allOf"]): [inner() for _ in range(3)]}
    return any_record(rng, depth - 1)


def any_record(rng, depth):
    names = rng.sample(NAMES, rng.randrange(2, 12))
    return record(*names[:2], **{name: any_schema(rng, depth) for name in names})


@pytest.mark.parametrize("seed", range(3))
def test_any_schema_gives_one_bounded_line_with_its_required_arguments(seed):
    rng = Random(seed)
    for _ in range(50):
        schema = any_record(rng, 3) | {"$defs": {name: any_schema(rng, 2) for name in "ab"}}
        before = json.dumps(schema)
        written = signature("f", schema, schema, hidden={"secret"})
        takes, gives = written.split(" -> ")
        assert written.isprintable()
        assert len(written) <= LONGEST
        assert all(written.count(left) == written.count(right) for left, right in ("{}", "[]"))
        assert "Secret" not in gives
        for name in schema["required"]:
            spellings = name, json.dumps(name), json.dumps(name, ensure_ascii=False)
            assert any(f"{each}: " in takes for each in spellings)
        assert json.dumps(schema) == before
