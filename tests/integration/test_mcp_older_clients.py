"""Clients of the oldest revisions, and what real clients add to their requests."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import httpx
import mcp
import pytest
from mcp.client.sse import sse_client

from tests.support.cards import card, principal, schema
from tests.support.provider import reply


@pytest.fixture
async def login(admin, provider):
    order = card("order.create", provider.url, effect="write", input_schema=schema(n="integer"))
    await admin.apply([order, principal("agent", "*")])
    return {"authorization": f"Bearer {await admin.create_api_key('agent')}"}


@pytest.fixture
async def http(stack, login):
    async with httpx.AsyncClient(base_url=stack.http, headers=login) as client:
        yield client


def request(id_, method, **params):
    return {"jsonrpc": "2.0", "id": id_, "method": method, "params": params}


def order(n):
    return request(n, "tools/call", name="order__create", arguments={"n": n})


def orders(provider):
    return [json.loads(each.body)["n"] for each in provider.received]


@asynccontextmanager
async def old_stream(http, path):
    """Where to post, and the later events' messages."""
    async with http.stream("GET", path, headers={"accept": "text/event-stream"}) as response:
        data = (line[6:] async for line in response.aiter_lines() if line.startswith("data: "))
        yield await anext(data), (json.loads(each) async for each in data)


@pytest.mark.parametrize("path", ["/sse", "/mcp?env=prod", "/mcp/order/sse"])
async def test_the_official_client_lists_and_calls_over_http_sse(stack, login, provider, path):
    async with mcp.Client(sse_client(stack.http + path, login), mode="legacy") as client:
        name = (await client.list_tools()).tools[0].name
        results = await asyncio.gather(*(client.call_tool(name, {"n": n}) for n in range(3)))
        with pytest.raises(mcp.MCPError):
            await client.call_tool("missing")
    assert [each.structured_content["outcome"] for each in results] == ["OK"] * 3
    assert sorted(orders(provider)) == [0, 1, 2]


async def test_a_stream_answers_its_own_logins_posts_at_any_executor(
    stack, make_stack, http, admin, provider
):
    other = await make_stack(services=("executor",), url=stack.grpc, home=stack.home.path)
    async with old_stream(http, "/sse") as (endpoint, messages):
        for key, status in (("", 401), (stack.admin_key, 403)):
            stranger = {"authorization": f"Bearer {key}".strip()}
            assert (
                await http.post(endpoint, json=order(9), headers=stranger)
            ).status_code == status
        hello = request("a", "initialize", protocolVersion="2024-11-05")
        assert (await http.post(endpoint, json=hello)).status_code == 202
        assert (await anext(messages))["result"]["protocolVersion"] == "2024-11-05"

        provider.default = reply(body=b"RIFF", headers={"content-type": "audio/wav"})
        assert (await http.post(other.http + endpoint, json=order(1))).status_code == 202
        (report,) = (await anext(messages))["result"]["content"]
        assert "files_not_shown" in report["text"]

        await http.post(endpoint, json=order(2) | {"jsonrpc": "1"})
        refusal = await anext(messages)
        assert (refusal["id"], refusal["error"]["code"]) == (2, -32600)
        await admin.apply([card("stock.query", provider.url)])
        assert (await anext(messages))["method"] == "notifications/tools/list_changed"
    assert orders(provider) == [1]


async def test_a_batch_is_answered_in_its_order(stack, http, login, provider):
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    batch = [order(2), notice, 7, request("x", "missing"), order(1)]
    answers = (await http.post("/mcp", json=batch)).json()
    assert [(each["id"], "result" in each) for each in answers] == [
        *((2, True), (None, False), ("x", False), (1, True))
    ]
    assert (await http.post("/mcp", json=[notice])).status_code == 202
    for refused in ([], [[order(3)]], [order(3)] * 101):
        assert (await http.post("/mcp", json=refused)).status_code == 400

    relay = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reach_cli", "mcp"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"REACH_API_KEY": login["authorization"].split()[1]},
    )
    printed, _ = await relay.communicate(json.dumps([order(4), order(5)]).encode())
    assert [each["id"] for each in json.loads(printed)] == [4, 5]
    assert orders(provider) == [2, 1, 4, 5]


async def test_what_clients_add_to_a_request_does_not_stop_it(http, provider):
    accepted = ("", "*/*", "application/json", "text/event-stream", "text/html, */*; q=.2")
    metas = (None, {}, {"progressToken": 0}, {"claudecode/toolUseId": "a"}, {"traceparent": 7})
    for n, (accept, meta) in enumerate(zip(accepted, metas, strict=True)):
        call = order(n)
        call["params"] |= {"_meta": meta, "task": None}
        call["params"]["arguments"] |= {"toolCallId": "a", "sessionId": "b"}
        headers = {"accept": accept, "content-type": "application/json; charset=UTF-8"}
        headers["mcp-session-id"] = "of another server"
        answer = await http.post("/mcp/", content=json.dumps(call), headers=headers)
        assert answer.json()["result"]["structuredContent"]["outcome"] == "OK"
    assert [json.loads(each.body) for each in provider.received] == [{"n": n} for n in range(5)]
    for params in (None, [], {"cursor": None}, {"cursor": ""}):
        answer = await http.post("/mcp", json=request(1, "tools/list") | {"params": params})
        assert answer.json()["result"]["tools"]
