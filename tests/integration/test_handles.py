"""`select`, the model's limit and handles, on every door."""

import asyncio
import json
from base64 import b64decode
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random

import grpc
import httpx
import httpx2
import mcp
import pytest
from alembic import command as alembic
from alembic.config import Config
from mcp.client.streamable_http import streamable_http_client
from sqlalchemy import text

from agent_reach import ReachError
from agent_reach.results import Outcome, Result
from agent_reach.v1 import call_pb2, executor_pb2, executor_pb2_grpc
from executor_svc import db
from executor_svc.db.database import Database
from executor_svc.results.store import KEPT_FOR, Bounds, Kept, ResultStore
from reach_core.executor_api import View
from tests.support.cards import card, principal, schema
from tests.support.mcp_server import HttpServer
from tests.support.provider import reply
from tests.support.raw_calls import over_mcp

ROWS = [{"id": n, "title": f"Issue {n} " + "库" * 100, "ssn": "078-05-1120"} for n in range(300)]
SHOWN = [{"id": each["id"], "title": each["title"]} for each in ROWS]
HIDING = {"hide": ["ssn"]}


def web(stack, key):
    return httpx.AsyncClient(base_url=stack.http, headers={"authorization": f"Bearer {key}"})


@asynccontextmanager
async def model(stack, key, path="/mcp"):
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}) as http:
        transport = streamable_http_client(stack.http + path, http_client=http)
        async with mcp.Client(transport) as client:
            yield client


async def ask(client, tool, most=50_000, **arguments):
    result = await client.call_tool(tool, arguments)
    assert sum(len(getattr(part, "text", "").encode()) for part in result.content) <= most
    return result


async def told(client, tool, most=50_000, **arguments):
    return (await ask(client, tool, most, **arguments)).structured_content


async def refusal(work):
    with pytest.raises(ReachError) as raised:
        await work
    return raised.value


def use(tool, **arguments):
    return [{"type": "tool_use", "id": "1", "name": tool, "input": arguments}]


async def test_select_works_on_every_door_and_shows_nothing_hidden(stack, admin, provider, command):
    provider.default = ROWS
    await admin.apply(
        [
            card("rows", provider.url, result=HIDING, cache={"ttl": "1h"}, input_schema=schema()),
            card("put", provider.url, effect="write", result=HIDING),
        ]
    )
    pick, picked = "[:2].[id, ssn]", [[0, None], [1, None]]
    write = await admin.call("put", {"a": "x" * 2**20}, select=pick, idempotency_key="k")
    tools = await admin.tools(format="anthropic", select=True)
    async with web(stack, stack.admin_key) as http, model(stack, stack.admin_key) as client:
        seen = [
            write.data,
            (await admin.call("rows", select=pick)).data,
            (await admin.batch([("rows", {}, {"select": pick})]))[0].data,
            [each async for each in admin.stream("rows", select=pick)][-1].result.data,
            (await admin.wait(write.call_id, select=pick)).data,
            (await admin.run_tools(tools, use("rows", select=pick))).results[0].data,
            (await http.post("/v1/call/rows", params={"select": pick})).json()["data"],
            (await http.get(f"/v1/calls/{write.call_id}", params={"select": pick})).json()["data"],
            (await told(client, "rows", select=pick))["data"],
            (await told(client, "call_read", name="rows", select=pick))["data"],
            (await told(client, "get_call", call_id=write.call_id, select=pick))["data"],
            (await command("call", "rows", "--select", pick))["data"],
            (await command("calls", write.call_id, "--select", pick))["data"],
        ]
    assert seen == [picked] * 13
    # Neither the cache nor the ledger has been touched by it.
    assert (await admin.call("rows")).data == SHOWN
    again = await admin.call("put", {"a": "x" * 2**20}, idempotency_key="k")
    assert (again.replayed, again.data, again.more) == (True, SHOWN, None)
    assert [each.target for each in provider.received] == ["/"] * 3  # a stream is never cached


async def test_a_bad_select_sends_nothing_and_a_fruitless_one_loses_nothing(admin, provider):
    provider.default = reply(body=b'{"order": {"total": 19.90}}')
    await admin.apply([card("pay", provider.url, effect="write")])
    for bad in ("a[", "nope(@)", "a." * 1000 + "a", "(" * 1000 + "a" + ")" * 999):
        assert (await admin.call("pay", select=bad)).error.reason == "INVALID_REQUEST"
    assert provider.received == []
    for key, fruitless in enumerate(("orders[].total", "abs(order)")):
        paid = await admin.call("pay", select=fruitless, idempotency_key=str(key))
        assert (paid.outcome, paid.data) == ("OK", None)
        assert "{order: {total: number}}" in paid.warnings[0]
    assert (
        await admin.read_result(paid.more.handle, select="to_string(order.total)")
    ).data == "19.90"
    assert (
        "select one first" in (await refusal(admin.read_result(paid.more.handle, offset=1))).message
    )
    assert len(provider.received) == 2


async def test_a_model_pages_a_long_answer_within_its_limit(stack, admin, client_for, provider):
    provider.default = ROWS
    limited = HIDING | {"model_bytes": 20_000}
    await admin.apply(
        [card("rows", provider.url, result=HIDING), card("few", provider.url, result=limited)]
    )
    async with model(stack, stack.admin_key) as client:
        assert "read_result" in [each.name for each in (await client.list_tools()).tools]
        page = await told(client, "rows")
        assert "Of 300 items" in page["warnings"][0]
        assert "[300 of {id: number, title: string}]" in page["warnings"][0]
        handle, rows = page["more"]["handle"], page["data"]
        while "more" in page:
            assert f'read_result with handle "{handle}", offset {len(rows)}' in page["next"]
            page = await told(client, "read_result", handle=handle, offset=len(rows))
            rows += page["data"]
        assert rows == SHOWN
        assert (await told(client, "read_result", handle=handle, select="length(@)"))["data"] == 300
        assert len(provider.received) == 1

        provider.script(reply(422, {"errors": ["x" * 100] * 2000}))
        assert (await told(client, "rows"))["error"]["reason"] == "REJECTED"
    for allowed, name, most in (
        (200_000, "rows", 200_000),
        (200_000, "few", 20_000),
        (5000, "few", 5000),
    ):
        agent = await client_for("agent", "*", model_bytes=allowed)
        async with model(stack, agent.key) as client:
            page = await told(client, name, most)
            assert ("more" in page) == (name == "few")
            if "more" in page:
                await told(client, "read_result", most, handle=page["more"]["handle"])


@pytest.mark.parametrize("form", ["openai", "gemini"])
async def test_run_tools_lists_a_way_to_read_on_once_it_is_needed(admin, provider, form):
    provider.default = reply(body=("库" * 60_000).encode(), content_type="text/plain")
    await admin.apply([card("page", provider.url)])
    tools = await admin.tools(format=form)
    assert "read_result" not in json.dumps(tools)
    replies, said = await admin.run_tools(tools, use("page")), ""
    while True:
        assert len(json.dumps(replies, ensure_ascii=False).encode()) <= 50_000
        said += (result := replies.results[0]).data
        if not result.more:
            break
        replies = await admin.run_tools(
            tools, use("read_result", handle=result.more.handle, offset=len(said), select=None)
        )
    assert (said, json.dumps(tools).count('"read_result"')) == ("库" * 60_000, 1)
    (lost,) = (await admin.run_tools(tools, use("read_result", handle="x"))).results
    assert lost.error.reason == "NOT_FOUND"


async def test_one_servers_tools_read_on_by_themselves_and_keep_their_schema(
    stack, admin, tmp_path
):
    server = HttpServer(tmp_path / "calls.jsonl", "modern")
    server.descriptions["return"] = "Returns its argument."
    await server.start()
    rows = {"type": "object", "properties": {"rows": {"type": "array"}}, "required": ["rows"]}
    schemas = {"open": rows, "closed": rows | {"additionalProperties": False}, "none": None}
    data = {"rows": ROWS}
    sent = {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}
    entrypoints = [{"mcp": {"tool": "return", "url": server.url}}]
    try:
        await admin.apply(
            [card(f"{k}.it", entrypoints=entrypoints, output_schema=v) for k, v in schemas.items()]
        )
        for source in schemas:
            async with model(stack, stack.admin_key, f"/mcp/{source}") as client:
                assert [each.name for each in (await client.list_tools()).tools] == ["return"]
                first = await ask(client, "return", result=sent)  # the client checks the schema
                assert first.is_error == (source == "closed")
                assert (first.structured_content is not None) == (source == "open")
                handle = first.meta["agent-reach/result"]["more"]["handle"]
                assert any(f'reach_handle "{handle}"' in part.text for part in first.content)
                on = {"reach_handle": handle, "reach_select": "rows", "reach_offset": 298}
                assert json.loads((await ask(client, "return", **on)).content[0].text) == ROWS[298:]
        assert len(server.calls()) == 3

        # As the reference filesystem server answers: a closed schema, and an image given twice.
        closed = schema("content", content="string") | {"additionalProperties": False}
        await admin.apply([card("fs.it", entrypoints=entrypoints, output_schema=closed)])
        image = {"type": "image", "data": "AAAA" * 20_000, "mimeType": "image/png"}
        twice = {"content": [image], "structuredContent": {"content": image["data"]}}
        async with model(stack, stack.admin_key, "/mcp/fs") as client:
            assert await told(client, "return", result=twice) == twice["structuredContent"]
            first = await ask(client, "return", result=twice | {"content": []})
            assert "select `content` with offset" in first.structured_content["content"]
            handle = first.meta["agent-reach/result"]["more"]["handle"]
            on = {"reach_handle": handle, "reach_select": "content", "reach_offset": 79_996}
            assert await told(client, "return", **on) == {"content": "AAAA"}
        answer = await over_mcp(stack, "fs__it", {"result": twice})
        assert answer["structuredContent"]["data"] == {"content": "(a file of 60,000 bytes)"}
        assert answer["content"][1:] == [image]
    finally:
        await server.stop()


async def test_a_handle_works_on_any_executor_for_its_caller_for_an_hour(
    database, stack, make_stack, admin, client_for, provider, command, tmp_path
):
    other = await make_stack("executor")
    rows = provider.default = [{"id": n, "text": "x" * 1000} for n in range(2500)]
    await admin.apply([card("shop.rows", provider.url, result={"max_bytes": 5000})])
    agent, stranger = await client_for("agent", "shop.*"), await client_for("stranger", "*")
    async with web(stack, agent.key) as http:
        first = (await http.post("/v1/call/shop.rows")).json()
    handle, got = first["more"]["handle"], first["data"]
    assert (first["content"], first["more"]["offset"]) == ([], len(got))
    async with web(other, agent.key) as http:
        page = first
        while page["more"]:
            page = (await http.get(f"/v1/results/{handle}", params={"offset": len(got)})).json()
            got += page["data"]
        whole = await http.get(f"/v1/results/{handle}/file")
        assert (got, whole.json(), len(whole.content)) == (rows, rows, first["more"]["bytes"])
        for query in ("offset=-1", "offset=x", "page=2", "select=["):
            assert (await http.get(f"/v1/results/{handle}?{query}")).status_code == 400
    assert len(provider.received) == 1

    unknown = handle[:-24] + "0" * 24
    expected = (await refusal(agent.read_result(unknown))).message.replace(unknown, handle)
    session = await admin.open_session("agent", end_user="ann")
    for work in (
        stranger.read_result(handle),
        admin.download(handle),
        agent.read_result(handle, session=session),
    ):
        assert (await refusal(work)).message == expected
    caller = stack.executor._mirror.catalog.principals["default", "agent"]
    results = stack.executor.results
    assert (await results.read(caller, handle, 0, View("[0].id", source="shop"))).data == 0
    assert (await refusal(results.read(caller, handle, 0, View(source="x")))).message == expected

    await admin.apply([principal("agent", "other.*")])
    assert (await refusal(agent.read_result(handle))).reason == "PERMISSION_DENIED"
    await admin.delete("agent", kind="Principal")
    successor = await client_for("agent", "*")
    assert (await refusal(successor.read_result(handle))).message == expected

    handle = (await command("call", "shop.rows"))["more"]["handle"]
    assert (await command("result", handle, "--select", "[].id", "--offset", 2499))["data"] == [
        2499
    ]
    await command("result", handle, "--output", tmp_path / "rows.json")
    assert json.loads((tmp_path / "rows.json").read_text()) == rows
    for each in (stack, other):
        each.executor.database.skew = KEPT_FOR
    assert (await refusal(admin.read_result(handle))).reason == "NOT_FOUND"
    await results.store.forget_expired()
    left = text("SELECT (SELECT count(*) FROM results) + (SELECT count(*) FROM result_parts)")
    assert await stack.executor.database.read(lambda connection: connection.scalar(left)) == 0


async def test_a_file_goes_from_call_to_call_without_passing_the_model(
    stack, admin, client_for, provider, replica
):
    body = Random(1).randbytes(1_200_000)
    provider.default = reply(body=body, content_type="application/pdf")
    step = {"id": "put", "call": "put", "args": "{scans: [join('', args.halves)]}"}
    await admin.apply(
        [
            card("scan", provider.url),
            card("put", replica.url, effect="write", repeats="allow"),
            card("run", effect="write", steps=[step]) | {"kind": "Workflow"},
        ]
    )
    agent = await client_for("agent", "*")
    async with model(stack, agent.key) as client:
        answer = await ask(client, "scan")
        assert len(answer.model_dump_json()) < 2000
        handle = answer.structured_content["more"]["handle"]
        assert (await told(client, "put", scans=[{"handle": handle}]))["outcome"] == "OK"
    assert (await agent.preflight("put", {"scans": [handle]})).allowed
    for client, given in ((admin, handle), (agent, handle[:-1]), (agent, f"{handle}-2")):
        assert (await client.call("put", {"scans": [given]})).error.reason == "NOT_FOUND"
    assert (await agent.call("put", {"a": [handle] * 40})).error.reason == "INVALID_ARGUMENTS"

    # Parked, as a call and as a step, it has its file even when the handle has gone.
    await admin.apply([{"kind": "Policy", "name": "p", "capabilities": ["put"], "then": "approve"}])
    await agent.call("put", {"scans": [handle]})
    run = await agent.call("run", {"halves": [handle[:5], handle[5:]]})
    await stack.executor.database.write(lambda c: c.execute(text("DELETE FROM results")))
    for parked in await admin.calls(waiting_for="approval"):
        assert (await admin.approve(parked.call_id)).result.ok
    assert (await agent.wait(run.call_id, 10)).ok
    files = [each.json["scans"][0] for each in replica.received]
    assert [(b64decode(each.pop("base64")) == body, each) for each in files] == [
        (True, {"filename": "scan.pdf", "media_type": "application/pdf"})
    ] * 3


async def test_an_image_is_shown_and_no_download_is_ever_a_page(stack, admin, provider):
    await admin.apply([card("get", provider.url)])
    async with web(stack, stack.admin_key) as http:
        for kind, served in (
            ("image/png", "image/png"),
            ("application/x-html", "application/octet-stream"),
        ):
            provider.default = reply(body=b"\xff<script>", content_type=kind)
            answer = await over_mcp(stack, "get", {})
            assert len(answer["content"]) == 1 + (kind == "image/png")
            file = await http.get(
                f"/v1/results/{answer['structuredContent']['more']['handle']}/file"
            )
            assert (file.content, file.headers["content-type"]) == (b"\xff<script>", served)
            assert file.headers["content-disposition"].startswith("attachment")
            assert file.headers["x-content-type-options"] == "nosniff"


async def test_what_has_no_room_in_a_response_or_a_stream_has_a_handle(stack, admin, provider):
    rows = provider.default = ["x" * 1000] * 1400
    await admin.apply(
        [card("rows", provider.url), card("feed", provider.url, result={"max_bytes": 100})]
    )
    async with grpc.aio.insecure_channel(stack.grpc) as channel:  # with gRPC's default limit
        response = await executor_pb2_grpc.ExecutorServiceStub(channel).InvokeBatch(
            executor_pb2.InvokeBatchRequest(calls=[call_pb2.Call(name="rows")] * 3),
            metadata=[("authorization", f"Bearer {stack.admin_key}")],
        )
    (left_out,) = [each for each in response.results if each.data == "null"]
    assert (await admin.read_result(left_out.more.handle)).data == rows

    lines = json.dumps({"a": 1}) + "\n" + json.dumps({"a": "y" * 500}) + "\n{}\n"
    provider.default = reply(body=lines.encode(), content_type="application/x-ndjson")
    batches = [each async for each in admin.stream("feed", select="a")]
    small, cut, other = (item for each in batches for item in each.items)
    assert (small, cut[-2:], other) == (1, "y…", None)
    handle = batches[-1].result.warnings[0].split()[-1].rstrip(".")
    assert (await admin.download(handle)).body == b"y" * 500
    collected = await admin.call("feed")
    assert (await admin.read_result(collected.more.handle, select="[1].a")).data == "y" * 500


async def test_a_result_of_no_card_has_a_handle_and_a_broken_store_costs_only_that(
    stack, admin, provider
):
    caller, results = (
        stack.executor._mirror.catalog.principals["default", "admin"],
        stack.executor.results,
    )
    shown = await results.present(caller, "", Result(Outcome.OK, ROWS * 20), View())
    assert (await admin.read_result(shown.more.handle, select="length(@)")).data == 6000

    provider.default = ROWS
    await admin.apply([card("put", provider.url, effect="write")])
    await stack.executor.database.write(lambda c: c.execute(text("DROP TABLE result_parts")))
    report = (await over_mcp(stack, "put", {}))["structuredContent"]
    assert (report["outcome"], report["data"][0], "more" in report) == ("OK", ROWS[0], False)
    assert report["warnings"][-1].startswith("There is no handle")


async def test_a_database_of_format_9_gets_a_store_that_keeps_its_bounds(database):
    def make_format_9(connection):
        settings = Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(Path(db.__file__).with_name("migrations")))
        alembic.upgrade(settings, "9")

    opened, unit, made = Database(database), 100_000, []
    await opened.write(make_format_9)
    await opened.open()
    store = ResultStore(opened)
    store.bounds = Bounds(caller=3 * unit, workspace=4 * unit, total=6 * unit)

    async def put(workspace, owner, times=1):
        for _ in range(times):
            opened.skew += 1
            made.append(kept := Kept(f"{owner}{len(made)}", workspace, owner, "prod", ""))
            await store.put(kept, bytes(unit))
        found = await asyncio.gather(*(store.find(each.id, each.owner) for each in made))
        return " ".join(each.id for each in found if each)

    try:
        assert await put("one", "a", 4) == "a1 a2 a3"
        assert await put("one", "b", 2) == "a2 a3 b4 b5"
        assert await put("two", "c", 3) == "a2 a3 b4 b5 c7 c8"
        assert (await refusal(put("three", "d"))).reason == "OVERLOADED"
        assert await store.load(made[0]) is None
    finally:
        await opened.close()


async def test_a_write_is_replayed_by_its_key_after_its_handle_has_expired(
    stack, admin, provider, replica
):
    provider.default = ["x" * 1000] * 2000
    await admin.apply([card("get", provider.url), card("put", replica.url, effect="write")])
    arguments = {"file": (await admin.call("get")).more.handle}
    assert (await admin.call("put", arguments, idempotency_key="k")).ok
    stack.executor.database.skew = KEPT_FOR
    again = await admin.call("put", arguments, idempotency_key="k")
    assert (again.outcome, again.replayed, len(replica.received)) == ("OK", True, 1)
    assert (await admin.call("put", arguments, idempotency_key="new")).error.reason == "NOT_FOUND"
