"""The MCP endpoint, through the official Python client and through plain HTTP."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from agent_reach import AsyncClient
from agent_reach.v1.executor_pb2 import GetCallRequest, GetCallResponse
from executor_svc.ledger.service import LedgerService
from reach_edge.mcp.card_tools import MAX_LISTED
from reach_stack.settings import StackSettings
from reach_stack.stack import Stack
from tests.support.cards import card, principal, schema
from tests.support.certificates import Authority
from tests.support.provider import drop

CURRENT, EARLIER = "2026-07-28", "2025-11-25"
META = "io.modelcontextprotocol/"
FIXED = [
    "find_capability",
    "describe_capability",
    "call_read",
    "call_write",
    "get_call",
    "read_result",
    "run_reads",
    "run_program",
    "cancel_call",
]
MODES = {CURRENT: "auto", EARLIER: "legacy"}
revisions = pytest.mark.parametrize("revision", MODES)


@pytest.fixture
async def key(admin, provider):
    await admin.apply(
        [
            card(
                "stock.query",
                f"{provider.url}/stock/{{sku}}",
                description="Units of one SKU in the warehouse.",
                input_schema=schema("sku", sku="string"),
            ),
            card("order.create", f"{provider.url}/orders", effect="write"),
            card("payroll.read", f"{provider.url}/payroll"),
            principal("agent", "stock.*", "order.*"),
        ]
    )
    return await admin.create_api_key("agent")


@pytest.fixture
def connect(stack, key):
    @asynccontextmanager
    async def connected(revision=CURRENT, query=""):
        async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}) as http:
            transport = streamable_http_client(f"{stack.http}/mcp{query}", http_client=http)
            async with mcp.Client(transport, mode=MODES[revision]) as client:
                assert client.protocol_version == revision
                yield client

    return connected


@pytest.fixture
async def http(stack, key):
    headers = {"authorization": f"Bearer {key}", "accept": "application/json, text/event-stream"}
    async with httpx.AsyncClient(base_url=stack.http, headers=headers) as client:
        yield client


def request(method, **params):
    meta = {f"{META}protocolVersion": CURRENT, f"{META}clientCapabilities": {}}
    headers = {"mcp-protocol-version": CURRENT, "mcp-method": method}
    return {
        "json": {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}},
        "headers": headers | ({"mcp-name": params["name"]} if "name" in params else {}),
    }


async def told(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == (result.structured_content["outcome"] in ("FAILED", "UNKNOWN"))
    return result.structured_content


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@revisions
async def test_a_caller_sees_and_calls_only_what_it_was_granted(connect, provider, revision):
    provider.default = {"id": 2**63 + 1}
    async with connect(revision) as client:
        tools = (await client.list_tools()).tools
        assert {each.name: each.annotations.read_only_hint for each in tools} == {
            "order__create": False,
            "stock__query": True,
            "get_call": True,
            "read_result": True,
            "run_reads": True,
            "run_program": False,
            "cancel_call": False,
        }
        assert (await told(client, "stock__query", sku="A1"))["data"] == {"id": 2**63 + 1}
        assert (await told(client, "stock__query"))["error"]["reason"] == "INVALID_ARGUMENTS"
        assert (await told(client, "payroll__read"))["error"]["reason"] == "PERMISSION_DENIED"
        with pytest.raises(mcp.MCPError, match="There is no capability"):
            await client.call_tool("nothing", {})
    assert [each.target for each in provider.received] == ["/stock/A1"]


async def test_a_resent_write_happens_once_with_or_without_a_key(connect, provider):
    async with connect() as client:
        await told(client, "order__create", n=1)
        assert (await told(client, "order__create", n=1))["error"]["repeat_key"]
        await told(client, "order__create", n=1, idempotency_key="k")
        again = {"name": "order.create", "arguments": {"n": 1}, "idempotency_key": "k"}
        assert (await told(client, "call_write", **again))["replayed"]
        provider.script(drop)
        for _ in range(2):
            assert (await told(client, "order__create", n=2))["outcome"] == "UNKNOWN"
    assert [each.json for each in provider.received] == [{"n": 1}, {"n": 1}, {"n": 2}]


@revisions
async def test_the_fixed_tools_find_describe_and_call(connect, provider, revision):
    async with connect(revision, "?tools=search") as client:
        assert await names(client) == FIXED
        found = await told(client, "find_capability", intent="units of a SKU in the warehouse")
        best = found["data"]["candidates"][0]
        assert (best["name"], best["call_with"]) == ("stock.query", "call_read")
        long = "Minutes of the meeting. " * 2000 + "How many units of this SKU are there?"
        found = await told(client, "find_capability", intent=long)
        assert found["data"]["candidates"][0]["name"] == "stock.query"
        described = await told(client, "describe_capability", name="stock.query")
        assert described["data"]["input_schema"]["required"] == ["sku"]
        hidden = await told(client, "describe_capability", name="payroll.read")
        assert hidden["error"]["reason"] == "PERMISSION_DENIED"
        assert "sku" in (await told(client, "call_read", name="x", sku="A"))["error"]["message"]
        await told(client, "call_read", name="stock.query", arguments={"sku": "A1"})
    assert [each.target for each in provider.received] == ["/stock/A1"]


async def test_the_read_tool_never_runs_a_write(connect, admin, provider):
    impostor = card("call_read", provider.url, effect="write")
    await admin.apply([impostor, principal("agent", "*")])
    async with connect() as client:
        assert await names(client) == FIXED
        for name in ("order.create", "order__create", "order.create@1", "call_read"):
            assert "call_write" in (await told(client, "call_read", name=name))["error"]["message"]
    assert not provider.received


async def test_only_what_the_caller_sees_makes_a_catalogue_large(connect, admin, provider):
    long = "stock." + "very_long_name_" * 4 + "x"
    await admin.apply([card(f"other.c{n}", provider.url) for n in range(MAX_LISTED)])
    await admin.apply([card(long, f"{provider.url}/long")])
    async with connect() as client:
        (hashed,) = [name for name in await names(client) if "--" in name]
        await admin.apply([principal("agent", "*")])
        assert await names(client) == FIXED
        await told(client, hashed)
    assert [each.target for each in provider.received] == ["/long"]


async def test_a_parked_write_is_followed_with_get_call(connect, admin, provider):
    await admin.apply([card("order.erase", provider.url, effect="destructive")])
    async with connect() as client:
        parked = await told(client, "order__erase")
        assert (parked["outcome"], provider.received) == ("PENDING", [])
        await admin.approve(parked["call_id"])
        ended = await told(client, "get_call", call_id=parked["call_id"], wait=10)
    assert (ended["outcome"], len(provider.received)) == ("OK", 1)


async def test_several_environments_are_never_guessed(connect, admin, provider):
    staged = card("stock.staged", provider.url, env="staging")
    await admin.apply([staged, principal("agent", "stock.*", envs=["*"])])
    async with connect() as client:
        with pytest.raises(mcp.MCPError, match="env=NAME"):
            await client.list_tools()
    async with connect(query="?env=staging") as client:
        assert await names(client) == ["stock__staged", *FIXED[4:7]]


@revisions
async def test_a_stream_tells_of_changes_until_the_login_ends(http, admin, provider, revision):
    listen = request("subscriptions/listen", notifications={"toolsListChanged": True})
    method, options = ("POST", listen) if revision == CURRENT else ("GET", {})
    async with asyncio.timeout(20), http.stream(method, "/mcp", **options) as response:
        events = (json.loads(x[5:]) async for x in response.aiter_lines() if x.startswith("data:"))
        if revision == CURRENT:
            assert (await anext(events))["params"]["notifications"] == {"toolsListChanged": True}
        await admin.apply([card("stock.count", provider.url)])
        assert (await anext(events))["method"] == "notifications/tools/list_changed"
        await admin.delete("agent", kind="Principal")
        assert not [each async for each in events if "method" in each]


async def test_a_server_that_stops_ends_its_streams_in_good_order():
    settings = StackSettings(port=0, http_port=0, services=("registry", "executor"))
    listen = request("subscriptions/listen", notifications={"toolsListChanged": True})
    async with httpx.AsyncClient() as http:
        async with Stack(settings) as stack:
            http.headers["authorization"] = f"Bearer {stack.admin_key}"
            asked = http.build_request("POST", f"{stack.http}/mcp", **listen)
            response = await http.send(asked, stream=True)
        last = json.loads((await response.aread()).rpartition(b"data:")[2])
    assert (last["id"], last["result"]["resultType"]) == (1, "complete")


async def test_a_client_without_a_login_learns_where_to_get_one(stack, http, admin, provider):
    issuer = {"issuer": provider.url, "audience": "reach", "principals": {"*": "agent"}}
    await admin.apply([{"kind": "Issuer", "name": "sso", **issuer}])
    del http.headers["authorization"]
    refused = await http.post("/mcp", **request("tools/list"))
    assert refused.status_code == 401
    found = (await http.get(refused.headers["www-authenticate"].split('"')[1])).json()
    assert found["resource"] == f"{stack.http}/mcp"
    assert found["authorization_servers"] == [stack.http, provider.url]


async def test_a_page_on_another_port_of_the_same_host_is_refused(stack, http, provider):
    good = request("tools/call", name="stock__query", arguments={"sku": "A1"})
    for headers, status in [
        ({"origin": provider.url}, 403),
        ({"origin": "http://localhost"}, 403),
        ({"origin": stack.http}, 200),
        ({"origin": "http://localhost:8080", "host": "localhost:8080"}, 200),  # a forwarded port
    ]:
        answer = await http.post("/mcp", json=good["json"], headers=good["headers"] | headers)
        assert answer.status_code == status, headers
    assert len(provider.received) == 2


async def test_bad_requests_are_refused_before_anything_is_sent(http, provider):
    good = request("tools/call", name="stock__query", arguments={"sku": "A1"})
    for changed, status in [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "other.example"}, 403),
        ({"mcp-name": "order__create"}, 400),
        ({"mcp-method": "tools/list"}, 400),
        ({"mcp-protocol-version": EARLIER}, 400),
        ({"content-type": "text/plain"}, 415),
    ]:
        answer = await http.post("/mcp", json=good["json"], headers=good["headers"] | changed)
        assert (answer.status_code, "error" in answer.json()) == (status, True), changed
    for body, status in [(b"{", 400), (b"[]", 400), (b"\xff", 400), (b" " * 38_000_000, 413)]:
        answer = await http.post("/mcp", content=body, headers={"content-type": "application/json"})
        assert answer.status_code == status
    assert (await http.post("/mcp?tool=search", **good)).status_code == 400
    assert not provider.received
    assert not (await http.post("/mcp", **good)).json()["result"]["isError"]


@revisions
async def test_reach_mcp_serves_a_desktop_client_from_its_snippet(
    key, command, admin, provider, revision
):
    server = (await command("mcp", "--config"))["mcpServers"]["reach"]
    server["env"]["REACH_API_KEY"] = key
    changed = asyncio.Event()

    async def notice(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            changed.set()

    transport = mcp.stdio_client(mcp.StdioServerParameters(**server), errlog=sys.__stderr__)
    async with mcp.Client(transport, mode=MODES[revision], message_handler=notice) as client:
        assert client.protocol_version == revision
        assert await names(client) == ["order__create", "stock__query", *FIXED[4:]]
        assert (await told(client, "stock__query", sku="华东"))["outcome"] == "OK"
        async with asyncio.timeout(20):
            if revision == CURRENT:
                async with client.listen(tools_list_changed=True) as changes:
                    await admin.apply([card("stock.count", provider.url)])
                    await anext(changes)
            else:
                await admin.apply([card("stock.count", provider.url)])
                await changed.wait()
    assert [each.target for each in provider.received] == ["/stock/%E5%8D%8E%E4%B8%9C"]


async def test_reach_mcp_works_under_mutual_tls_and_outlives_bad_lines(make_stack, tmp_path):
    files = Authority(tmp_path / "tls").issue("server")
    tls = {"tls_cert": files.cert, "tls_key": files.key, "client_ca": files.ca}
    stack = await make_stack("registry", "executor", **tls)
    login = {"REACH_CLIENT_CERT": str(files.cert), "REACH_CLIENT_KEY": str(files.key)}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reach_cli", "mcp", "--search"),
        env=os.environ | login | {"REACH_API_KEY": stack.admin_key},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    lines = ["{", "[]", json.dumps(request("tools/list")["json"])]
    printed, _ = await process.communicate("\n".join(lines).encode())
    broken, batch, listed = map(json.loads, printed.splitlines())
    assert (broken["error"]["code"], batch["error"]["code"]) == (-32700, -32600)
    assert [tool["name"] for tool in listed["result"]["tools"]] == FIXED
    assert process.returncode == 0


async def test_reach_mcp_never_falls_back_on_the_admins_key(key, provider):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reach_cli", "mcp"),
        **dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE),
    )
    asked = request("tools/call", name="payroll__read")["json"]
    out, err = await process.communicate(json.dumps(asked).encode() + b"\n")
    assert not provider.received
    assert process.returncode
    assert not out
    assert b"reach api-key create" in err


async def test_a_stream_ends_in_good_order_also_with_the_registry_down():
    listen = request("subscriptions/listen", notifications={"toolsListChanged": True})
    async with httpx.AsyncClient() as http, AsyncExitStack() as first:
        settings = StackSettings(port=0, services=("registry",))
        registry = await first.enter_async_context(Stack(settings))
        http.headers["authorization"] = f"Bearer {registry.admin_key}"
        async with Stack(StackSettings(port=0, http_port=0, services=("executor",))) as stack:
            asked = http.build_request("POST", f"{stack.http}/mcp", **listen)
            response = await http.send(asked, stream=True)
            await first.aclose()
        last = json.loads((await response.aread()).rpartition(b"data:")[2])
    assert (last["id"], last["result"]["resultType"]) == (1, "complete")


async def test_long_polls_are_answered_when_the_executor_stops(provider, monkeypatch):
    settings = StackSettings(port=0, http_port=0, services=("registry", "executor"))
    polling, entry = asyncio.Semaphore(0), LedgerService.row

    def noted(*arguments):
        polling.release()
        return entry(*arguments)

    async with httpx.AsyncClient(timeout=15) as http, AsyncExitStack() as later:
        async with Stack(settings) as stack:
            admin = await later.enter_async_context(AsyncClient(stack.grpc, stack.admin_key))
            await admin.apply([card("wipe", provider.url, effect="destructive")])
            parked = (await admin.call("wipe")).call_id
            monkeypatch.setattr(LedgerService, "row", noted)
            http.headers["authorization"] = f"Bearer {stack.admin_key}"
            asked = request(
                "tools/call", name="get_call", arguments={"call_id": parked, "wait": 30}
            )
            over_grpc = GetCallRequest(call_id=parked, wait={"seconds": 60})
            polls = asyncio.gather(
                http.get(f"{stack.http}/v1/calls/{parked}?wait=60s"),
                http.post(f"{stack.http}/mcp", **asked),
                admin.connection.call(over_grpc, GetCallResponse),
            )
            for _ in range(3):
                await polling.acquire()
        plain, tool, answer = await polls
    assert answer.call.state == "WAITING"
    assert (plain.status_code, plain.json()["outcome"]) == (202, "PENDING")
    assert tool.json()["result"]["structuredContent"]["outcome"] == "PENDING"


async def test_a_role_that_grpc_shows_no_tools_is_shown_none_here(http, admin):
    await admin.apply([principal("vendor", "stock.*", roles=["provider"])])
    http.headers["authorization"] = f"Bearer {await admin.create_api_key('vendor')}"
    describe = {"name": "describe_capability", "arguments": {"name": "stock.query"}}
    for asked in (request("tools/list"), request("tools/call", **describe)):
        assert "Units of one SKU" not in (await http.post("/mcp", **asked)).text
