"""Five MCP servers under the official clients, directly and as Sources at `/mcp/SOURCE`.

Whole results are compared: lists, content, errors, progress, and the questions that were asked.
"""

import asyncio
import base64
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.real.clients import CLIENTS, typescript_client
from tests.real.environments import node_packages, python_program
from tests.real.play import differences, play_directly
from tests.support.cards import principal
from tests.support.children import run_child
from tests.support.stacks import free_port

pytestmark = pytest.mark.timeout(600)  # the first run fetches the servers

NOTES_SERVER = Path(__file__).with_name("notes_server.py")
# What n8n adds to every call.
N8N = {"toolCallId": "call_1", "sessionId": "7", "action": "sendMessage", "chatInput": "Hello"}


async def everything(play, _):
    for listing in ("prompts/list", "resources/list", "resources/templates/list"):
        await play.do(listing)
    for message in ("Hello", '{"net": 1.10}', "三 \n", ""):
        await play.do("echo", message=message)
    await play.do("echo", message="Hello", **N8N)
    await play.do("get-sum", a=0.1, b=0.2)
    await play.do("get-tiny-image", random_string="from Cursor")
    await play.do("get-annotated-message", messageType="error", includeImage=True)
    await play.do("get-structured-content", location="Chicago")
    await play.do("get-resource-links")
    await play.do("get-resource-reference", resourceType="Text", resourceId=2)
    await play.mistake("get-resource-reference", resourceId=-1)
    await play.do("trigger-long-running-operation", duration=0.8, steps=2)
    await play.do("trigger-elicitation-request")
    await play.do("trigger-sampling-request", prompt="Greet me.")
    # The file lives in the session, where a later request must find it.
    data = f"data:text/plain;base64,{base64.b64encode(b'words ' * 100).decode()}"
    made = await play.do("gzip-file-as-resource", name="words.gz", data=data)
    await play.do("resources/read", uri=made.data[0]["content"][0]["uri"])
    await play.do("resources/read", uri="demo://resource/static/document/features.md")
    await play.do("resources/read", uri="demo://resource/dynamic/text/3")
    await play.mistake("resources/read", uri="demo://resource/dynamic/text/none")
    await play.do("prompts/get", name="simple-prompt")
    await play.do("prompts/get", name="args-prompt", arguments={"city": "Oslo"})
    asked = {"resourceType": "Text", "resourceId": "1"}
    await play.do("prompts/get", name="resource-prompt", arguments=asked)
    prompt = {"type": "ref/prompt", "name": "completable-prompt"}
    await play.do("completion/complete", ref=prompt, argument={"name": "department", "value": "S"})
    return (await play.do("resources/list")).data


async def filesystem(play, folder):
    a, b = str(folder / "a.txt"), str(folder / "sub/b.txt")
    await play.do("list_allowed_directories")
    await play.mistake("read_text_file", path=a)
    await play.do("write_file", path=a, content="one\n")
    (folder / "a.txt").write_text("someone else's")
    await play.do("write_file", path=a, content="one\n")
    await play.do("read_text_file", path=a)
    for _ in range(2):
        await play.do("edit_file", path=a, edits=[{"oldText": "one", "newText": "one 一"}])
    await play.mistake("edit_file", path=a, edits=[{"oldText": "two", "newText": ""}])
    await play.mistake("move_file", source=a, destination=b)
    await play.do("create_directory", path=str(folder / "sub"))
    await play.do("move_file", source=a, destination=b)
    await play.do("read_multiple_files", paths=[a, b])
    files = {
        "price.json": b'{"net": 1.10,  "tax": 1e2}',
        "empty": b"",
        "log": b"a line\n" * 200_000,
    }
    for name, content in (files | {"photo.png": bytes(range(256)) * 6000}).items():
        (folder / name).write_bytes(content)
        await play.do(
            "read_text_file" if name in files else "read_media_file", path=str(folder / name)
        )
    await play.do("directory_tree", path=str(folder))
    await play.do("search_files", path=str(folder), pattern="**/*.txt")
    await play.mistake("list_directory", path=str(folder.parent))
    return files_in(folder)


async def memory(play, folder):
    ada = {"name": "Ada", "entityType": "person", "observations": ["Writes 程序"]}
    knows = [{"from": "Ada", "to": "Bob", "relationType": "knows"}]
    fact = [{"entityName": "Bob", "contents": ["Likes tea"]}]
    await play.do("resources/list")
    await play.do("read_graph")
    await play.do("create_entities", entities=[ada])
    await play.do("create_entities", entities=[ada])
    await play.mistake("add_observations", observations=fact)
    await play.do("create_entities", entities=[ada | {"name": "Bob", "age": 3}])
    await play.do("add_observations", observations=fact)
    for _ in range(2):
        await play.do("create_relations", relations=knows)
        await play.do("search_nodes", query="tea")
        await play.do("delete_relations", relations=knows)
    await play.do("delete_entities", entityNames=["Ada"])
    await play.do("open_nodes", names=["Ada", "Bob"])
    await play.do("resources/read", uri="memory://knowledge-graph")
    return files_in(folder)


async def time(play, _):
    zones = {"source_timezone": "Asia/Tokyo", "target_timezone": "Asia/Kathmandu"}
    await play.do("get_current_time", timezone="Asia/Tokyo")
    await play.mistake("get_current_time", timezone="Mars/Olympus")
    await play.do("convert_time", **zones, time="16:30")
    await play.mistake("convert_time", **zones, time="25:00")


async def notes(play, folder):
    for listing in ("prompts/list", "resources/list", "resources/templates/list"):
        await play.do(listing)
    await play.do("list_notes", random_string="from Cursor")
    await play.mistake("get_note", number=0)
    for _ in range(2):
        await play.do("add_note", text="1.10", tags=None)
    await play.do("add_note", text="Call Bob", tags=["phone"], **N8N)
    await play.do("get_note", number="0")
    await play.do("list_notes")
    await play.do("picture", repeats=6000)
    await play.do("resources/read", uri="notes://count")
    await play.do("resources/read", uri="notes://note/2")
    await play.mistake("resources/read", uri="notes://note/9")
    await play.do("prompts/get", name="summarise", arguments={"style": "long"})
    return files_in(folder)


# Each server's script, and the tools in it that the server marks as destructive.
SCRIPTS = {
    everything: set(),
    filesystem: {"write_file", "edit_file", "move_file"},
    memory: {"delete_relations", "delete_entities"},
    time: set(),
    notes: set(),
}


def files_in(folder):
    files = (each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def blur(text):
    return re.sub(r"\d{4}-\d\d-\d\dT|\d\d?:\d\d:\d\d(\s[AP]M)?|[A-Z][a-z]+day\b", "WHEN", text)


async def command_of(name, folder):
    if name == "time":
        words = [await python_program("mcp-server-time"), "--local-timezone=UTC"]
    elif name == "notes":
        words = [await python_program("mcp-1.6", "python"), NOTES_SERVER, folder / "notes.json"]
    else:
        node, packages = await node_packages()
        words = [node, packages / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"]
        words += [folder] if name == "filesystem" else []
    env = {"MEMORY_FILE_PATH": str(folder / "memory.jsonl")} if name == "memory" else {}
    return {"command": str(words[0]), "args": [*map(str, words[1:])], "env": env}


@pytest.mark.parametrize("script", SCRIPTS)
async def test_a_source_looks_and_answers_as_its_server_does(script, stack, admin, tmp_path):
    name, folder = script.__name__, tmp_path / "data"
    folder.mkdir()
    command = await command_of(name, folder)
    # Parity is of whole answers, and one of them is a log of 1.4 MB.
    people = [principal(each, "*", personal=True, model_bytes=2_000_000) for each in CLIENTS]
    await admin.apply([{"kind": "Source", "name": name, "env": "prod", "mcp": command}, *people])

    async def work(play):
        for each in list(folder.iterdir()):
            (shutil.rmtree if each.is_dir() else Path.unlink)(each)
        await play.do("instructions")
        await play.do("tools/list")
        return await script(play, folder)

    found = []
    for language, client in CLIENTS.items():
        # The clients' own `server/discover` would end the server on `mcp` 1.6.
        async with client(command, "legacy" if name == "notes" else "auto") as way:
            direct = await play_directly(work, way)
        login = {"authorization": f"Bearer {await admin.create_api_key(language)}"}
        # Between them, the two clients cover both kinds of revision.
        mode = "auto" if language == "python" else "legacy"
        async with client({"url": f"{stack.http}/mcp/{name}", "headers": login}, mode) as way:
            found += [
                f"{language}: {each}" for each in await differences(direct, work, way, blur=blur)
            ]
        assert not found, "\n".join(found)
        assert way.confirmed == [
            e.operation for e in direct.steps if e.operation in SCRIPTS[script]
        ]
        print(f"{language}: {len(direct.steps)} steps agree; {len(way.confirmed)} were confirmed")


OLD_CLIENT = """
import anyio, mcp, os, sys
from mcp.client.sse import sse_client

async def main():
    login = {"authorization": os.environ["LOGIN"]}
    async with sse_client(sys.argv[1], login) as streams, mcp.ClientSession(*streams) as session:
        print((await session.initialize()).protocolVersion, len((await session.list_tools()).tools))
        print((await session.call_tool("add_note", {"text": "Old"})).content[0].text)

anyio.run(main)
"""


async def test_a_server_and_clients_on_http_sse_work_through_reach(stack, admin, tmp_path):
    python, port, file = await python_program("mcp-1.6", "python"), free_port(), tmp_path / "notes"
    server = await asyncio.create_subprocess_exec(
        python, NOTES_SERVER, file, str(port), stderr=asyncio.subprocess.PIPE
    )
    try:
        while b"Uvicorn running" not in (line := await server.stderr.readline()):
            assert line
        place = {"url": f"http://127.0.0.1:{port}/sse"}
        await admin.apply([{"kind": "Source", "name": "notes", "env": "prod", "mcp": place}])
        url, login = f"{stack.http}/mcp/notes/sse", f"Bearer {stack.admin_key}"
        done = await run_child(python, "-c", OLD_CLIENT, url, LOGIN=login)
        assert done.stdout.split() == ["2024-11-05", "4", "1"], done.stderr
        async with typescript_client(
            {"url": url, "headers": {"authorization": login}}, "legacy"
        ) as way:
            assert (await way.call("add_note", {"text": "New"})).outcome == "OK"
    finally:
        server.kill()
        await server.communicate()
    assert [each["text"] for each in json.loads(file.read_text())] == ["Old", "New"]
