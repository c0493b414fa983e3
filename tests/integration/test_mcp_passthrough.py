"""An MCP server through Reach, compared with what the official client gets from it directly."""

import asyncio
import json
import os
import sys
from base64 import b64decode
from contextlib import asynccontextmanager
from functools import partial
from unittest.mock import patch

import httpx
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from agent_reach import ReachError
from agent_reach.v1 import executor_pb2 as pb
from reach_edge.mcp.card_tools import MAX_LISTED
from reach_edge.mcp.originals import CALL_ID, FACTS
from tests.support import mcp_library
from tests.support.cards import card, principal
from tests.support.mcp_cards import cards_of
from tests.support.mcp_library import INSTRUCTIONS, READER, SCREENSHOT, Library
from tests.support.mcp_server import HttpServer
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
MODES = ("auto", "legacy")
PARTS = [
    {"type": "text", "text": "1.10", "annotations": {"audience": ["user"]}},
    {"type": "image", "data": SCREENSHOT, "mimeType": "image/png"},
    {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "shelf://cover", "name": "cover"},
    {"type": "resource", "resource": {"uri": "shelf://books/1", "text": "Dune"}},
]


def text(words):
    return [{"type": "text", "text": words}]


@pytest.fixture
def generation():
    return "modern"


@pytest.fixture(autouse=True)
async def library(tmp_path, generation):
    """It stops after the stack, whose open streams it would wait for."""
    library, http = Library(), HttpServer(tmp_path / "unused", generation)
    http.server = library.server
    await http.start()
    library.url, library.http = http.url, http
    yield library
    await http.stop()


@pytest.fixture
async def cards(admin, library):
    cards = await cards_of(lib={"url": library.url})
    await admin.apply([*cards.values(), principal("agent", "*")])
    return cards


@pytest.fixture
async def key(admin, cards):
    return await admin.create_api_key("agent")


@pytest.fixture
def connect(stack, key):
    @asynccontextmanager
    async def connected(path="/mcp/lib", mode="auto", **options):
        async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}) as http:
            transport = streamable_http_client(stack.http + path, http_client=http)
            async with mcp.Client(transport, mode=mode, **options) as client:
                yield client

    return connected


async def seen(asking):
    """An answer or an error, without what the revisions and Reach add to every result."""
    try:
        result = (await asking).model_dump(by_alias=True, exclude_none=True)
    except mcp.MCPError as error:
        return error.error.model_dump()
    meta = result.pop("_meta", {})
    own = {key: each for key, each in meta.items() if key != FACTS and "serverInfo" not in key}
    added = ("resultType", "ttlMs", "cacheScope")
    return {key: each for key, each in result.items() if key not in added} | {"_meta": own}


async def all_answers(client):
    results = [
        {"content": PARTS, "_meta": {"ui/height": 3}},
        {"content": text('{"n": 1}')},
        {"content": [], "structuredContent": {"n": 2**53 + 1}},
        {"content": PARTS[:2], "structuredContent": {"why": "lent"}, "isError": True},
        {"content": []},
    ]
    prompt = mcp.types.PromptReference(name="review-book")
    template = mcp.types.ResourceTemplateReference(uri="shelf://books/{id}")
    asking = [
        *(client.call_tool("getAnswer", {"result": each}) for each in results),
        client.call_tool("count", {"result": results[2]}),
        client.call_tool("count", {"result": results[3]}),
        client.call_tool("raise-error", {}),
        client.get_prompt("review-book", {"title": "Dune"}),
        client.list_resources(),
        client.list_resources(cursor="a&b=2"),
        client.list_resource_templates(),
        *(client.read_resource(f"shelf://{each}") for each in ("reader", "cover", "books/1")),
        *(client.read_resource("shelf://lost") for _ in range(6)),  # which opens no breaker
        *(client.complete(each, {"name": "id", "value": "D"}) for each in (prompt, template)),
    ]
    lists = [
        (await seen(client.list_tools()))["tools"],
        (await seen(client.list_prompts()))["prompts"],
    ]
    by_name = [sorted(each, key=lambda item: item["name"]) for each in lists]
    return [client.instructions, *by_name, *[await seen(each) for each in asking]]


@pytest.mark.parametrize("generation", ["modern", "legacy"])
async def test_a_source_answers_as_its_server_does(connect, library):
    async with mcp.Client(library.url) as direct:
        expected = await all_answers(direct)
    assert expected[0] == INSTRUCTIONS
    assert expected[3]["content"] == PARTS
    for mode in MODES:
        async with connect(mode=mode) as client:
            assert await all_answers(client) == expected


async def test_answers_over_the_default_limit_come_whole_if_the_model_may_have_them(admin, connect):
    await admin.apply([principal("agent", "*", model_bytes=2_000_000)])
    async with connect() as client:
        book = await client.read_resource("shelf://books/long")
        assert book.contents[0].text == "sand " * 400_000
        assert (await client.read_resource("shelf://film")).contents[0].blob == "AAAA" * 500_000
        long = "ab " * 600_000
        for whole in ({}, {"structuredContent": {"result": long}}):
            whole |= {"content": text(long), "isError": False, "_meta": {}}
            assert await seen(client.call_tool("getAnswer", {"result": whole})) == whole


async def test_grants_policies_and_the_audit_log_cover_prompts_and_resources(
    admin, connect, library
):
    deny = {"kind": "Policy", "name": "private", "capabilities": ["lib.resources.read"]}
    deny |= {"when": "args.uri == 'shelf://reader'", "then": "deny"}
    allowed = "lib.count", "lib.prompts.greet", "lib.resources.read", "lib.server.complete"
    await admin.apply([deny, principal("agent", *allowed)])
    async with connect() as client:
        library.received.clear()
        assert client.instructions == INSTRUCTIONS
        assert [each.name for each in (await client.list_tools()).tools] == ["count"]
        assert [each.name for each in (await client.list_prompts()).prompts] == ["greet"]
        assert (await client.list_resources()).resources == []
        refused = await client.call_tool("touch", {"uri": "shelf://cover"})
        assert refused.is_error
        assert "Tell the user" in refused.content[0].text
        prompt = mcp.types.PromptReference(name="review-book")
        for asking, cause in [
            (client.get_prompt("review-book", {"title": "Dune"}), "not granted"),
            (client.complete(prompt, {"name": "title", "value": ""}), "Unknown prompt"),
            (client.read_resource("shelf://reader"), "private"),
            (client.call_tool("call_write", {"name": "lib.count"}), "Unknown tool"),
        ]:
            assert cause in (await seen(asking))["message"]
        await client.read_resource("shelf://cover")
    assert [each for each in library.received if each != "tools/list"] == ["resources/read"]

    async def logged():
        asked = pb.ListEventsRequest(filter={"capability": "lib.resources.read"})
        events = (await admin.connection.call(asked, pb.ListEventsResponse)).events
        return sorted(each.reason for each in events) == ["", "POLICY_DENIED"]

    await eventually(logged)


async def test_what_a_card_hides_stays_hidden(admin, cards, connect):
    whole = {"content": text(json.dumps(READER)), "structuredContent": READER | {"n": 1}}
    whole["_meta"] = READER
    for shape in ({"hide": ["ssn"]}, {"select": "{name: name, uri: contents[0].uri}"}):
        await admin.apply(
            [cards[name] | {"result": shape} for name in ("lib.count", "lib.resources.read")]
        )
        async with connect() as client:
            await client.list_tools()
            counted = await seen(client.call_tool("count", {"result": whole}))
            failed = await seen(
                client.call_tool(
                    "count", {"result": whole | {"isError": True, "content": text("No.")}}
                )
            )
            read = await seen(client.read_resource("shelf://reader"))
        assert (counted["isError"], failed["isError"]) == (False, True)
        assert counted["structuredContent"]["name"] == "Ada"
        assert "Ada" in counted["content"][0]["text"]
        assert read["contents"][0]["uri"] == "shelf://reader"
        assert READER["ssn"] not in json.dumps([counted, failed, read])

    # A source's override hides a field in all its cards, and MCP's own fields have common names.
    await admin.apply([each | {"result": {"hide": ["ssn", "role"]}} for each in cards.values()])
    async with connect() as client:
        assert (await client.get_prompt("greet")).messages[0].role == "user"
        blob = (await client.read_resource("shelf://file")).contents[0].blob
        assert json.loads(b64decode(blob)) == {"name": "Ada"}
        error = await seen(client.read_resource("shelf://lost?ssn=078-05-1120"))
        assert READER["ssn"] not in json.dumps(error)


async def test_what_a_policy_hides_stays_hidden_and_results_keep_their_form(admin, connect):
    hiding = {"kind": "Policy", "name": "few", "capabilities": ["*"], "on": "result"}
    await admin.apply([hiding | {"hide": ["ssn", "role"], "then": "redact"}])
    async with connect() as client:
        given = {"result": {"content": text("Found."), "_meta": READER}}
        assert READER["ssn"] not in json.dumps(await seen(client.call_tool("getAnswer", given)))
        assert (await client.get_prompt("greet")).messages[0].role == "user"
        blob = (await client.read_resource("shelf://file")).contents[0].blob
        assert json.loads(b64decode(blob)) == {"name": "Ada"}
        assert (await client.read_resource("shelf://cover")).contents[0].blob == "AAAA"


async def test_the_model_is_told_what_reach_adds(admin, cards, connect, library):
    hold = {"kind": "Policy", "name": "hold", "capabilities": ["lib.count"], "then": "approve"}
    given = {"result": {"content": text("1"), "structuredContent": {"n": 1}}}
    async with connect() as client:
        await client.list_tools()
        misfit = await client.call_tool("count", {"result": {"content": text("many")}})
        assert misfit.content[0].text == "many"
        assert "do not repeat" in misfit.content[1].text

        await admin.apply([hold])
        parked = json.loads((await client.call_tool("count", given)).content[0].text)
        assert parked["outcome"] == "PENDING"
        assert f'"{CALL_ID}": "{parked["call_id"]}"' in parked["next"]
        await admin.approve(parked["call_id"])
        done = await client.call_tool("count", given | {CALL_ID: parked["call_id"]})
        assert (done.is_error, done.structured_content) == (False, {"n": 1})
        assert library.received.count("count") == 2

        await admin.apply([cards["lib.raise_error"] | {"repeats": "confirm"}])
        doubt = json.loads((await client.call_tool("raise-error", {})).content[0].text)
        assert doubt["outcome"] == "UNKNOWN"
        assert "The shelf is locked" in doubt["error"]["message"]


async def test_a_parked_prompt_or_resource_is_fetched_by_asking_again(admin, connect, library):
    held = ["lib.prompts.*", "lib.resources.read"]
    await admin.apply([{"kind": "Policy", "name": "hold", "capabilities": held, "then": "approve"}])
    async with connect() as client:
        for method, ask, other in [
            ("prompts/get", partial(client.get_prompt, "greet"), None),
            ("resources/read", partial(client.read_resource, "shelf://books/1"), "shelf://cover"),
        ]:
            first, again = [(await seen(ask()))["data"]["call_id"] for _ in range(2)]
            assert first == again
            await admin.approve(first)
            if other:
                assert (await seen(client.read_resource(other)))["data"]["outcome"] == "PENDING"
            assert (await ask()).meta[FACTS]["call_id"] == first
            assert (await seen(ask()))["data"]["call_id"] != first  # one approval, one answer
            assert library.received.count(method) == 1

        lost = partial(client.read_resource, "shelf://lost")
        await admin.approve((await seen(lost()))["data"]["call_id"])
        assert (await seen(lost()))["message"] == "No such book."
        assert (await seen(lost()))["data"]["outcome"] == "PENDING"


@pytest.mark.parametrize(("mode", "generation"), [("auto", "legacy"), ("legacy", "modern")])
async def test_a_clients_own_meta_reaches_the_server(admin, cards, connect, library, mode):
    await admin.apply([cards["lib.get_answer"] | {"cache": {"ttl": "1m"}}])
    reserved = {"agent-reach/result": 1, "dev.mcp/x": 1, "tools.mcp.com/x": 1, "baggage": "a=b"}
    async with connect(mode=mode) as client:
        for locale in ("de", "de", "fr"):
            await client.call_tool("getAnswer", {}, meta={"shop/locale": locale} | reserved)
        await client.read_resource("shelf://cover", meta={"shop/locale": "it"} | reserved)
        await client.list_resources(meta={"shop/locale": "es"})
        long = client.call_tool("getAnswer", {}, meta={"shop/locale": "x" * 70_000})
        assert "64 KiB" in (await seen(long))["message"]
    sent = [each for each in library.meta if each and "shop/locale" in each]
    assert [each["shop/locale"] for each in sent] == ["de", "fr", "it", "es"]
    assert not any(each.keys() & reserved for each in sent)


async def test_an_overseer_gets_no_part_of_anothers_answer(admin, stack, connect):
    await admin.apply([principal("watcher", "lib.touch", roles=["operator"])])
    whole = {"content": text("1"), "structuredContent": {"n": 1}, "_meta": READER}
    async with connect() as client:
        call_id = (await client.call_tool("count", {"result": whole})).meta[FACTS]["call_id"]
    params = {"name": "touch", "arguments": {CALL_ID: call_id}}
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    login = {"authorization": f"Bearer {await admin.create_api_key('watcher')}"}
    async with httpx.AsyncClient(headers=login) as http:
        result = (await http.post(f"{stack.http}/mcp/lib", json=asked)).json()["result"]
    assert result["_meta"] == {FACTS: {"outcome": "OK", "call_id": call_id}}


async def test_one_endpoint_joins_all_servers_under_names_that_cannot_clash(
    admin, connect, library, provider
):
    twin = await cards_of(twin={"url": library.url}, down={"url": library.url})
    for name, each in twin.items():
        if name.startswith("down."):
            each["entrypoints"][0]["mcp"]["url"] = provider.url
    for name in ("down.count", "down.prompts.greet"):
        twin[name]["entrypoints"][0]["mcp"]["listed"] = {"icons": "no list"}
    many = [card(f"shop.item{n}", provider.url) for n in range(MAX_LISTED)]
    await admin.apply([*twin.values(), *many, card("call_read", provider.url)])
    async with connect("/mcp?tools=all") as client:
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert len(tools) == MAX_LISTED + 3 * len(mcp_library.TOOLS) + 6
        assert tools["lib__get_answer"].description == mcp_library.TOOLS[0]["description"]
        assert (await client.call_tool("call_read--card", {})).structured_content["data"]
        assert client.instructions.count(INSTRUCTIONS) == 3
        assert "twin__greet" in [each.name for each in (await client.list_prompts()).prompts]
        review = await client.get_prompt("lib__review-book", {"title": "Dune"})
        assert review.messages[0].content.text == "Review Dune."

        first = await client.list_resources()
        second = await client.list_resources(cursor=first.next_cursor)
        assert [*first.meta["agent-reach/missing"]] == ["down"]
        assert second.next_cursor is None
        uris = [each.uri for each in first.resources + second.resources]
        assert sorted(uris) == [
            f"reach:{source}/shelf://{name}"
            for source in ("lib", "twin")
            for name in ("cover", "reader")
        ]
        assert (await client.read_resource(uris[0])).contents[0].uri == uris[0]
        assert "lib and twin" in (await seen(client.read_resource("shelf://books/1")))["message"]
        await admin.apply([principal("agent", "lib.*", "down.*", "shop.*")])
        assert (await client.read_resource("shelf://books/1")).contents[0].text == "Dune"

    async with connect("/mcp/shop") as client:
        assert len((await client.list_tools()).tools) == MAX_LISTED
        assert (await client.call_tool("item7", {})).structured_content["outcome"] == "OK"
        assert client.server_capabilities.resources is None


async def test_a_source_that_is_hidden_looks_like_one_that_is_missing(admin, stack, key):
    await admin.apply([principal("agent", "shop.*")])
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {key}"}) as http:
        for name in ("lib", "lab"):
            error = (await http.post(f"{stack.http}/mcp/{name}", json=hello)).json()["error"]
            assert f"no capability named {name}.*" in error["message"]
    entrypoints = [{"mcp": {"url": stack.http, "prompt": "greet"}}]
    with pytest.raises(ReachError, match="has the effect read"):
        await admin.apply([card("lib.prompts.x", effect="write", entrypoints=entrypoints)])


@pytest.mark.parametrize("generation", ["modern", "legacy"])
async def test_a_subscriber_hears_of_its_own_resources(admin, cards, connect, library):
    heard = asyncio.Queue()

    async def note(message):
        if message.method == "notifications/resources/updated":
            heard.put_nowait(message.params.uri)

    async with connect("/mcp", "auto") as new, connect(mode="legacy", message_handler=note) as old:

        async def touch(*names):
            for name in names:
                await old.call_tool("touch", {"uri": f"shelf://{name}"})

        await old.subscribe_resource("shelf://cover")
        uri = "reach:lib/shelf://reader"
        async with (
            new.listen(resource_subscriptions=[uri], prompts_list_changed=True) as events,
            asyncio.timeout(10),
        ):
            await touch("books/1", "cover", "reader")
            assert (await anext(events)).uri == uri
            assert await heard.get() == "shelf://cover"

            await old.unsubscribe_resource("shelf://cover")
            await old.subscribe_resource("shelf://reader")
            await touch("cover", "reader")
            assert await heard.get() == "shelf://reader"
            assert (await anext(events)).uri == uri
            assert "shelf://cover" not in library.subscribed

            await admin.apply([cards["lib.prompts.greet"] | {"enabled": False}])
            assert type(await anext(events)).__name__ == "PromptsListChanged"


@pytest.mark.parametrize("generation", ["legacy"])
async def test_a_session_does_not_inherit_its_principals_subscriptions(admin, stack, key, library):
    session = await admin.open_session("agent")
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {key}"}) as http:
        for method, headers in [("subscribe", {}), ("unsubscribe", {"x-reach-session": session})]:
            asked = {"jsonrpc": "2.0", "id": 1, "method": f"resources/{method}"}
            asked["params"] = {"uri": "shelf://cover"}
            answer = await http.post(f"{stack.http}/mcp/lib", json=asked, headers=headers)
            assert "result" in answer.json()
    assert "shelf://cover" in library.subscribed


async def test_a_subscription_outlasts_its_executor_and_a_broken_stream(
    make_stack, stack, key, library
):
    other = await make_stack("executor")
    login = {"authorization": f"Bearer {key}", "mcp-session-id": "a-client"}

    async def post(executor, method, **params):
        asked = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        assert "result" in (await http.post(f"{executor.http}/mcp/lib", json=asked)).json()

    async def hears(name, *, touching=True):
        """Touches it until a notice comes, since the stream's executor subscribes by itself."""
        hearing = asyncio.create_task(anext(line async for line in lines if f"//{name}" in line))
        while not (await asyncio.wait([hearing], timeout=0.1))[0]:
            if touching:
                await post(stack, "tools/call", name="touch", arguments={"uri": f"shelf://{name}"})

    async with httpx.AsyncClient(headers=login) as http, asyncio.timeout(20):
        with patch("executor_svc.db.mail._KEPT_FOR", -1):  # long before the stream opens
            await post(stack, "resources/subscribe", uri="shelf://cover")
        accept = {"accept": "text/event-stream"}
        async with http.stream("GET", f"{other.http}/mcp/lib", headers=accept) as stream:
            lines = stream.aiter_lines()
            await hears("cover")
            await post(stack, "resources/subscribe", uri="shelf://reader")
            await hears("reader")
            library.streams.close()
            await hears("cover", touching=False)


@pytest.mark.parametrize(("mode", "generation"), [("auto", "legacy"), ("legacy", "modern")])
async def test_reach_mcp_serves_one_command(admin, monkeypatch, mode, generation):
    monkeypatch.setenv("LIBRARY_KEY", "sk-0123456789abcdef")
    command = {"command": sys.executable, "args": [mcp_library.__file__, generation]}
    cards = await cards_of(lib=command | {"env": {"KEY": "${LIBRARY_KEY}"}})
    await admin.apply([*cards.values(), principal("agent", "lib.*")])
    relay = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "reach_cli", "mcp", "--source", "lib"],
        env=os.environ | {"REACH_API_KEY": await admin.create_api_key("agent")},
    )
    heard = asyncio.Queue()
    async with (
        mcp.Client(relay, mode=mode, message_handler=heard.put) as client,
        asyncio.timeout(30),
    ):
        assert client.instructions == INSTRUCTIONS
        blob = (await client.read_resource("shelf://key")).contents[0].blob
        assert b64decode(blob) == b"<***>"
        if mode == "legacy":
            await client.subscribe_resource("shelf://cover")
            await client.call_tool("touch", {"uri": "shelf://cover"})
            while (await heard.get()).method != "notifications/resources/updated":
                pass
        else:
            async with client.listen(resource_subscriptions=["shelf://cover"]) as events:
                await client.call_tool("touch", {"uri": "shelf://cover"})
                assert (await anext(events)).uri == "shelf://cover"
