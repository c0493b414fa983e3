"""Digits, files and headers arrive as the provider sent them, through every interface."""

import base64
import json
import random
from decimal import Decimal

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach import content, jsontext
from agent_reach.v1 import call_pb2, executor_pb2, executor_pb2_grpc
from reach_core.expressions import EvaluationError, projection
from tests.support.cards import card, credential, schema
from tests.support.mcp_server import HttpServer
from tests.support.provider import reply
from tests.support.raw_calls import over_mcp, post, tool_call

EXACT = '{"a":1.123456789012345678,"b":12345678901234567.89,"c":19.90,"d":0.00000001}'
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
IMAGE = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}


def use(name, **arguments):
    return [{"type": "tool_use", "id": "1", "name": name, "input": arguments}]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,24})\.[0-9]{1,30}", fullmatch=True))
def test_a_number_keeps_its_digits(text):
    assert jsontext.encode(jsontext.decode_data(text)).decode() == text
    assert Decimal(str(jsontext.decode(text))) == Decimal(text)


@pytest.mark.parametrize("text", ["1e400", "1e-999999999", "1e-99999999999999999999"])
def test_a_number_out_of_range_is_refused(text):
    with pytest.raises(ValueError, match="out of range"):
        jsontext.decode_data(text)


async def test_numbers_keep_their_digits_through_every_interface(stack, admin, provider, command):
    provider.default = reply(body=EXACT.encode())
    numbers = schema(**dict.fromkeys("abcd", "number"))
    shape = {"select": "{a: a, b: max([a, b]), c: c, d: d}"}
    await admin.apply(
        [
            card(
                "pay",
                provider.url,
                effect="write",
                repeats="allow",
                input_schema=numbers,
                result=shape,
            )
        ]
    )
    for _ in range(2):  # the second comes from the ledger
        assert EXACT in (await post(stack, "/v1/call/pay", EXACT, **{"idempotency-key": "k"})).text
    assert EXACT in (await post(stack, "/mcp", tool_call("pay", EXACT))).text
    printed = await command("call", "pay", "--args", EXACT, as_json=False)
    assert "".join(printed.split()) == EXACT
    call = {"type": "function_call", "call_id": "1", "name": "pay", "arguments": EXACT}
    (answer,) = await admin.run_tools(await admin.tools(format="openai-responses"), [call])
    assert EXACT in answer["output"]
    data = (await admin.call("pay", json.loads(EXACT, parse_float=Decimal))).data
    assert (data["b"], data["c"]) == (Decimal("12345678901234567.89"), 19.9)
    assert [each.body.decode() for each in provider.received] == [EXACT] * 5


async def test_numbers_keep_their_digits_in_a_query_the_cache_and_a_conversion(
    stack, admin, provider
):
    provider.default = reply(body=b'{"total":12345678901234567.89,"fen":1234567890123456789}')
    convert = {"fen": {"from_unit": "fen", "to_unit": "yuan"}}
    await admin.apply([card("sum", provider.url, cache={"ttl": "1m"}, result={"convert": convert})])
    for cached in ("false", "true"):
        text = (await post(stack, "/v1/call/sum", '{"least":0.00000001}')).text
        assert '{"total":12345678901234567.89,"fen":12345678901234567.89}' in text
        assert f'"cached":{cached}' in text
    await post(stack, "/v1/call/sum", '{"least":0.000000010}')
    assert [each.target[-3:] for each in provider.received] == ["001", "010"]


async def test_limits_and_rules_see_the_last_digit(admin, provider):
    most = Decimal("12345678901234567.89")
    limited = schema(amount={"type": "number", "maximum": most})
    policy = {"kind": "Policy", "name": "p", "capabilities": ["tip"], "then": "deny"}
    await admin.apply(
        [
            card("pay", provider.url, input_schema=limited),
            card("tip", provider.url),
            policy | {"when": "args.amount > 500"},
        ]
    )
    assert (await admin.call("pay", {"amount": most})).ok
    over = await admin.call("pay", {"amount": Decimal("12345678901234567.90")})
    assert over.error.reason == "INVALID_ARGUMENTS"
    assert (await admin.call("tip", {"amount": Decimal("500.00")})).ok
    over = await admin.call("tip", {"amount": Decimal("500.00000000000000000001")})
    assert over.error.reason == "POLICY_DENIED"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sum(n)", "3.30"),
        ("n[?@ == `1.1`]", "[1.10]"),
        ("n[?@ <= `1.1`]", "[1.10]"),
        ("sort_by([{v: n[1]}, {v: n[0]}], &v)[0].v", "1.10"),
        ("to_string(n[0])", '"1.10"'),
        ("to_number('12345678901234567.89')", "12345678901234567.89"),
        ("{x: nothing}", '{"x":null}'),
        ("{x: nothing.inner}", '{"x":null}'),
        ("none[0]", "null"),
        ("rows[?flag].id", "[]"),
        ("errors || `[]`", "[]"),
        ("{id: rows[0].id, name: name}", '{"id":1,"name":null}'),
        ("{stock: data.stock}", None),
        ("rows[*].name", None),
        ("[*].id", None),
        ("[0].id", None),
        ("rows.*.id", None),
        ("{stock: data.stock, unit: 'pcs'}", None),
        ("{stock: to_string(data.stock)}", None),
        ("{unit: 'pcs'}", '{"unit":"pcs"}'),
        ("`1.123456789012345678`", "1.123456789012345678"),
        ("avg(`[12345678901234567.89, 12345678901234567.89]`)", "12345678901234567.89"),
        ("n == `[1.1, 2.20]`", "true"),
    ],
)
def test_select_is_exact_and_knows_when_it_finds_nothing(expression, expected):
    data = jsontext.decode_data('{"n":[1.10,2.2],"nothing":null,"none":[],"rows":[{"id":1}]}')
    if expected is None:
        with pytest.raises(EvaluationError, match="finds nothing"):
            projection(expression).found_in(data)
    else:
        assert jsontext.encode(projection(expression).found_in(data)).decode() == expected


async def test_a_fallback_has_its_own_form(admin, provider, replica):
    provider.default, replica.default = reply(500), {"qty": 3, "status": "fine"}
    fields = {"result": {"select": "{stock: data.stock}", "note": "Units."}}
    stock = card("stock", provider.url, replica.url, **fields)
    await admin.apply([stock])
    assert "finds nothing" in (await admin.call("stock")).error.message
    stock |= {"refusal": {"when": "result.code != 0"}}
    stock["entrypoints"][1] |= {
        "result": {"select": "{stock: qty}"},
        "refusal": {"when": "result.status != 'fine'"},
    }
    await admin.apply([stock])
    result = await admin.call("stock")
    assert (result.data, result.note) == ({"stock": 3}, "Units.")
    stock["entrypoints"][1]["freshness"] = {"field": "at", "max_age": "1m"}
    await admin.apply([stock])
    assert (await admin.call("stock")).error.reason == "STALE_DATA"


async def test_text_is_shown_as_it_is_unless_the_card_selects(stack, admin, provider):
    text = '{"a": 1.10,   "b": 1}\r\n'
    provider.default = reply(body=text.encode(), content_type="text/plain")
    await admin.apply([card("file", provider.url), card("b", provider.url, result={"select": "b"})])
    result = await admin.call("file")
    assert (result.data, result.content) == ({"a": 1.1, "b": 1}, [{"type": "text", "text": text}])
    facts, shown = (await over_mcp(stack, "file", {}))["content"]
    assert (shown["text"], "data" in json.loads(facts["text"])) == (text, False)
    (message,) = await admin.run_tools(await admin.tools(format="openai"), use("file"))
    assert message["content"].endswith(text)
    assert (await admin.call("b")).content == []


@pytest.mark.parametrize(
    ("body", "label", "data"),
    [
        ("朱镕基€𠀀".encode("gb18030"), "text/plain; charset=gb2312", "朱镕基€𠀀"),
        ('{"名":"镕"}'.encode("gbk"), "application/json; charset=GB2312", {"名": "镕"}),
        (b"\x93hi\x94", "text/plain; charset=iso-8859-1", "“hi”"),
        (b"success", "application/json", "success"),
        (b"true", "application/json", True),
        (b"caf\xe9", "text/plain", {"media_type": "text/plain", "base64": "Y2Fm6Q=="}),
    ],
)
async def test_labels_are_read_as_browsers_read_them(admin, provider, body, label, data):
    provider.default = reply(body=body, content_type=label, headers={"x-policy": "p" * 9000})
    await admin.apply([card("read", provider.url)])
    assert (await admin.call("read")).data == data


@pytest.mark.parametrize("size", [2_000_000, 9_000_000])
async def test_a_file_is_never_cut(stack, admin, provider, command, tmp_path, size):
    body = random.Random(size).randbytes(size)
    provider.default = reply(body=body, content_type="application/zip")
    await admin.apply([card("zip", provider.url, result={"max_bytes": 1000})])
    result = await admin.call("zip")
    assert (result.data, result.warnings) == ({"media_type": "application/zip", "bytes": size}, [])
    assert result.body() == body
    await command("call", "zip", "--output", tmp_path / "a.zip")
    assert (tmp_path / "a.zip").read_bytes() == body
    (part,) = (await post(stack, "/v1/call/zip", "")).json()["content"]
    assert base64.b64decode(part["resource"]["blob"]) == body
    (listed,) = (await over_mcp(stack, "zip", {}))["structuredContent"]["files_not_shown"]
    assert (await admin.download(listed["handle"])).body == body
    replies = await admin.run_tools(await admin.tools(format="openai"), use("zip"))
    assert json.loads(replies[0]["content"])["files_not_shown"][0]["bytes"] == size
    assert replies.results[0].body() == body

    async with grpc.aio.insecure_channel(stack.grpc) as channel:  # with gRPC's default limit
        response = await executor_pb2_grpc.ExecutorServiceStub(channel).Invoke(
            executor_pb2.InvokeRequest(call=call_pb2.Call(name="zip")),
            metadata=[("authorization", f"Bearer {stack.admin_key}")],
        )
    if size < 4_000_000:
        assert response.result.content[0].data == body
    else:
        assert "large_response" in response.result.warnings[0]
        assert (await admin.download(response.result.more.handle)).body == body


async def test_data_that_the_default_limit_cuts_is_whole_in_content(stack, admin, provider):
    rows = provider.default = [{"id": n, "text": "x" * 1000} for n in range(2000)]
    await admin.apply([card("rows", provider.url)])
    result = await admin.call("rows")
    assert len(result.data) < len(rows)
    assert result.warnings[0].startswith("cut:")
    assert json.loads(result.body()) == rows
    assert len((await over_mcp(stack, "rows", {}))["content"]) == 1


async def test_output_is_checked_before_a_write_is_sent(admin, provider, command, tmp_path):
    await admin.apply([card("pay", provider.url, effect="write")])
    await command("call", "pay", "--output", tmp_path / "missing" / "a", as_json=False)
    assert provider.received == []


async def test_headers_and_what_they_say(stack, admin, provider, monkeypatch):
    monkeypatch.setenv("REACH_SECRET_KEY", "a-secret-token")
    login = credential("key", provider.url, query={"name": "token", "env": "REACH_SECRET_KEY"})
    named = {"result": {"headers": ["X-Request-Id"]}, "entrypoint": {"credential": "key"}}
    await admin.apply([login, card("list", provider.url, **named)])
    link = '</?page=2&token=a-secret-token>; rel="next"'
    headers = {"link": link, "x-total-count": "34", "x-request-id": "7", "set-cookie": "a=b"}
    provider.script(
        reply(data=[0] * 30, headers=headers),
        reply(202, body=b"", headers={"location": "/jobs/1"}),
        reply(422, {"message": "Invalid", "errors": [{"field": "title"}]}),
    )
    page, job, refused = [await admin.call("list") for _ in range(3)]
    masked = link.replace("a-secret-token", "***")
    assert page.headers == {"link": masked, "x-total-count": "34", "x-request-id": "7"}
    assert page.warnings == [
        "cut: this is one page, and it holds 30 of 34 rows; a further page follows."
    ]
    assert (job.headers, job.warnings[0][:9]) == ({"location": "/jobs/1"}, "accepted:")
    assert "title" in refused.content[0]["text"]


async def test_every_part_of_a_tools_result_is_kept(stack, admin, tmp_path):
    server = HttpServer(tmp_path / "calls.jsonl", "modern")
    server.descriptions["return"] = "Returns its argument."
    await server.start()
    await admin.apply([card("tool", entrypoints=[{"mcp": {"tool": "return", "url": server.url}}])])
    parts = [
        {"type": "text", "text": "3 of 9 shown", "annotations": {"priority": 0.5}},
        IMAGE,
        {"type": "resource", "resource": {"uri": "file:///a", "text": ""}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
    ]
    try:
        for failed in (False, True):
            sent = {"result": {"content": parts, "structuredContent": {"n": 3}, "isError": failed}}
            result = await admin.call("tool", sent)
            assert (result.ok, result.data, result.content) == (not failed, {"n": 3}, parts)
            assert (await over_mcp(stack, "tool", sent))["content"][1:] == parts
        (message,) = await admin.run_tools(
            await admin.tools(format="anthropic"), use("tool", **sent)
        )
    finally:
        await server.stop()
    text, image = message["content"][0]["content"]
    assert "3 of 9 shown" in text["text"]
    assert image["source"]["data"] == IMAGE["data"]


_FIELDS = st.dictionaries(
    st.sampled_from(["text", "data", "blob", "uri", "mimeType", "name"]),
    st.sampled_from(["", "AAAA", "not base64", 3, None]),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(["text", "image", "resource", "new"]), _FIELDS, _FIELDS)
def test_any_part_survives_grpc(kind, outer, inner):
    part = {"type": kind, **outer} | ({"resource": inner} if kind == "resource" else {})
    content.fill(part, message := call_pb2.Content())
    assert content.from_proto(message) == part


async def test_what_models_write_for_nothing_and_for_objects(stack, admin, provider):
    arguments = schema(
        "id",
        id="integer",
        page="integer",
        owner={"type": ["string", "null"]},
        labels={"type": "object", "properties": {}},
    )
    http = {"http": {"method": "POST"}}
    await admin.apply([card("find", provider.url, input_schema=arguments, entrypoint=http)])
    given = {"id": 1, "page": None, "owner": None, "labels": {"any": 1}}
    answer = await over_mcp(stack, "call_read", {"name": "find", "arguments": json.dumps(given)})
    assert len(answer["structuredContent"]["warnings"]) == 2
    assert provider.received[0].json == {"id": 1, "owner": None, "labels": {"any": 1}}
    assert (await admin.call("find", {"id": None})).error.reason == "INVALID_ARGUMENTS"


async def test_a_provider_decides_its_own_sampling(stack, admin, provider):
    await admin.apply([card("read", provider.url)])
    result = await admin.call("read")
    await post(stack, "/v1/call/read", "", traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
    alone, traced = (each.headers for each in provider.received)
    assert ("traceparent" in alone, alone["x-reach-trace"]) == (False, result.trace_id)
    assert traced["traceparent"].startswith(f"00-{'a' * 32}-")
    assert traced["traceparent"].endswith("-01")


async def test_an_entrypoint_keeps_the_select_that_it_does_not_replace(admin, provider):
    provider.script({"name": "a", "ssn": "123"}, reply(409, {"name": "a", "ssn": "123"}))
    own = {"result": {"note": "A replica."}}
    await admin.apply([card("who", provider.url, result={"select": "name"}, entrypoint=own)])
    assert (await admin.call("who")).data == "a"
    refused = await admin.call("who")
    assert ("ssn" in repr(refused), refused.error.status) == (False, 409)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/yaml", b"a: 1\n" * 260_000),
        ("application/xml", b"<r>" + b'<a b=""/>' * 170_000 + b"</r>"),
        ("application/x-ndjson", b'{"a": 1}\n{"a": 2}\n'),
        ("application/json", b'{ "a": "' + b"x" * 2_000_000 + b'" }'),
        ("text/csv; charset=gbk", "仓,1\r\n".encode("gbk")),
    ],
    ids=range(5),
)
async def test_an_attachment_is_saved_as_it_came(admin, provider, kind, body):
    provider.default = reply(
        body=body, content_type=kind, headers={"content-disposition": "attachment"}
    )
    await admin.apply([card("file", provider.url)])
    assert (await admin.call("file")).body() == body


async def test_a_later_step_gets_the_whole_of_an_answer_that_was_cut(admin, provider):
    provider.script(
        [{"id": n, "text": "x" * 1000} for n in range(2000)],
        reply(body=PNG, content_type="image/png"),
    )
    steps = [
        {"id": "rows", "call": "rows"},
        {"id": "file", "call": "file"},
        {"id": "put", "call": "put", "args": "{ids: steps.rows[*].id, file: steps.file.base64}"},
    ]
    await admin.apply(
        [
            card("rows", provider.url),
            card("file", provider.url, result={"max_bytes": 64}),
            card("put", provider.url, effect="write"),
            card("run", effect="write", steps=steps) | {"kind": "Workflow"},
        ]
    )
    assert (await admin.call("run")).ok
    assert provider.received[-1].json == {"ids": [*range(2000)], "file": IMAGE["data"]}


async def test_a_fault_does_not_quote_part_of_a_number(stack, admin, provider):
    await admin.apply([card("pay", provider.url, input_schema=schema(n={"maximum": 1}))])
    (fault,) = (await post(stack, "/v1/call/pay", '{"n": 1234.50}')).json()["error"]["violations"]
    assert fault["message"] == "the value is greater than the maximum of 1"
