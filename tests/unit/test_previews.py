"""Previews and pages of generated answers: within the limit, and together the whole."""

import json
from copy import deepcopy
from decimal import Decimal
from random import Random

import pytest

from agent_reach import handles, jsontext
from agent_reach.content import binary_part, text_part
from agent_reach.errors import Violation
from agent_reach.results import Failure, Outcome, Result
from agent_reach.tools import mcp_result, report
from executor_svc.answers.previews import counts, page, shape_of
from executor_svc.results.views import Limits, read_on, show
from executor_svc.results.wholes import as_file, pack, unpack

HANDLE = handles.new_handle()


def text(rng, longest):
    return "".join(rng.choices('ab "\\\n库😀', k=rng.randrange(longest)))


def value(rng, depth):
    match rng.randrange(6 if depth else 3):
        case 0:
            return rng.choice([None, True, 2**70, Decimal("1.10"), -0.5])
        case 1 | 2:
            return text(rng, rng.choice([8, 8, 8, 80, 3000]))
        case 3:
            return [value(rng, depth - 1) for _ in range(rng.randrange(12))]
    return {text(rng, rng.choice([6, 6, 300])): value(rng, depth - 1) for _ in range(5)}


def shown(result, limits, select=""):
    before = deepcopy(result)
    seen, whole = show(result, select, limits, HANDLE, must_find=True)
    assert result == before
    return within(seen, limits), pack(whole)


def within(result, limits):
    if limits.model_bytes:
        answer = mcp_result(report("a.b", result))
        said = sum(len(part.get("text", "").encode()) for part in answer["content"])
        assert max(said, len(jsontext.encode(answer["structuredContent"]))) <= limits.model_bytes
    return result


def read(packed, limits, select="", offset=0, part=""):
    return within(read_on(unpack(packed, part), select, offset, limits, HANDLE), limits)


@pytest.mark.parametrize("seed", range(40))
def test_pages_keep_to_the_limit_and_add_up_to_the_whole(seed):
    rng = Random(seed)
    limits = Limits(rng.choice([None, 64, 2000]), rng.choice([None, 4000, 9000]))
    for whole in ([value(rng, 2) for _ in range(20)], text(rng, 20_000), value(rng, 3)):
        first, packed = shown(Result(Outcome.OK, whole), limits)
        if not first.more:
            assert first.data == whole
            continue
        assert first.warnings[0].startswith("cut:")
        if not isinstance(whole, str):
            assert as_file(packed, HANDLE, "").body == jsontext.encode(whole)
        if not isinstance(whole, list | str):
            assert first.more.offset is None
            continue
        assert len(first.data) - first.more.offset in (0, 1)  # a text's ellipsis
        pages, got = Limits(None, limits.model_bytes), whole[:0]
        while True:
            each = read(packed, pages, offset=len(got))
            data = each.data
            if any("too large for a page" in warning for warning in each.warnings):
                assert read(packed, Limits(), f"[{len(got)}]").data == whole[len(got)]
                data = [whole[len(got)]]
            got += data
            if not each.more:
                break
            assert data
            assert each.more.offset == len(got)
        assert jsontext.encode(got) == jsontext.encode(whole)


def test_a_preview_gives_the_shape_the_counts_and_the_way_on():
    whole = {
        "total": 200,
        "a-b": {"rows": [{"id": n, "tags": [] if n else ["x"]} for n in range(200)]},
    }
    assert (
        shape_of(whole) == '{total: number, "a-b": {rows: [200 of {id: number, tags: [string]}]}}'
    )
    assert counts(whole, page(whole, 0, 280)) == (
        '`"a-b".rows` has 200 items, of which the first 12 are shown. '
        'To read on, select `"a-b".rows` with offset 12.'
    )
    wide = dict.fromkeys(map(str, range(1000)), 0)
    assert "select `keys(@)`" in counts(wide, page(wide, 0, 100))


@pytest.mark.parametrize("most", [4000, 50_000])
def test_whatever_is_long_in_a_failure_keeps_to_the_limit(most):
    long = '库"' * 40_000
    error = Failure("REJECTED", long, [Violation("/a", "b" * 500)] * 50, fallback_message=long)
    files = [binary_part("AAAA", "application/zip")] * 500
    failed = Result(Outcome.FAILED, error=error, note=long, warnings=[long] * 3)
    failed.headers, failed.content = {"link": long}, [text_part(long), *files]
    first, packed = shown(failed, Limits(None, most))
    assert (first.outcome, first.error.reason) == (Outcome.FAILED, "REJECTED")
    assert read(packed, Limits()).data == long
    assert as_file(packed, f"{HANDLE}-500", "").body == b"\0\0\0"


def test_text_that_says_more_than_the_data_has_a_handle_of_its_own():
    result = Result(Outcome.OK, {"n": 3}, content=[text_part("x" * 9000)], mcp={"structured": True})
    first, packed = shown(result, Limits(None, 4000))
    assert first.data == {"n": 3}
    assert f"{HANDLE}-text" in first.warnings[0]
    assert read(packed, Limits(), part="text").data == "x" * 9000
    assert shown(result, Limits(), "n")[0].content == result.content
    result.content = [text_part(json.dumps(result.data))]
    assert shown(result, Limits(), "n")[0].content == []
