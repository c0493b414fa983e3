"""The ways through Reach: an agent at one of its interfaces, and an operator who approves."""

import json
import sys
from base64 import b64encode
from contextlib import asynccontextmanager

import httpx2
import mcp
import msgspec
from mcp.client.streamable_http import streamable_http_client

from agent_reach import AsyncClient
from agent_reach.content import binary_part, text_part
from agent_reach.results import Outcome, Result
from agent_reach.tools import alias
from tests.real.play import Answer
from tests.support.cards import principal
from tests.support.children import run_child


async def reach(*words, **env):
    """Runs the command, and returns what it printed."""
    done = await run_child(sys.executable, "-m", "reach_cli", *map(str, words), **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def import_and_apply(folder, kind, *words):
    """Applies the cards and the drafted credentials unedited, and returns what was imported."""
    imported = json.loads(await reach("import", kind, "--env", "prod", "--json", *words))
    assert imported["skipped"] == []
    file = folder / "imported.json"
    agent = principal("agent", "*")
    file.write_text(json.dumps([*imported["credentials"], *imported["cards"], agent]))
    await reach("apply", file)
    return imported


class Through:
    """Does what a result asks of its caller, short of `reach resolve`, and keeps count."""

    def __init__(self, interface, operator, names):
        """`names` maps operations to their cards' names."""
        self.approved = []
        self.confirmed = []
        self._interface, self._operator, self._names = interface, operator, names

    async def call(self, operation, arguments):
        result = await self._send(operation, arguments)
        if result.error and result.error.reason == "POSSIBLE_DUPLICATE":
            # A script means every repeat.
            self.confirmed.append(operation)
            result = await self._send(operation, arguments, result.error.repeat_key)
        if error := result.error:
            return Answer(str(result.outcome), status=error.status, error=error.message)
        body = result.body() if result.content else b""
        return Answer(str(result.outcome), result.data, body, result.headers)

    async def _send(self, operation, arguments, key=""):
        result = await self._interface.call(self._names[operation], arguments, idempotency_key=key)
        if result.outcome is Outcome.PENDING and result.waiting_for == "approval":
            self.approved.append(operation)
            await self._operator.approve(result.call_id)
            result = await self._interface.wait(result.call_id, 30)
        return result


class McpDoor:
    """The official client, behind the two methods of the SDK that `Through` uses."""

    def __init__(self, client, tools, download):
        self._client, self._tools, self._download = client, tools, download

    async def call(self, name, arguments, idempotency_key):
        key = {"idempotency_key": idempotency_key} if idempotency_key else {}
        if alias(name) in self._tools:
            return await self._ask(alias(name), arguments | key)
        return await self._ask("call_write", {"name": name, "arguments": arguments} | key)

    async def wait(self, call_id, timeout):
        return await self._ask("get_call", {"call_id": call_id, "wait": timeout})

    async def _ask(self, tool, arguments):
        told = await self._client.call_tool(tool, arguments)
        result = msgspec.convert(told.structured_content, Result)
        assert told.is_error == (result.outcome in (Outcome.FAILED, Outcome.UNKNOWN))
        # The first part is the report, and the provider's own follow it.
        result.content = [
            part.model_dump(mode="json", by_alias=True, exclude_none=True)
            for part in told.content[1:]
        ]
        if result.more:  # a script wants the whole of what a model would page through
            file = (await self._download(result.more.handle)).raise_for_status()
            kind = file.headers["content-type"]
            if "files_not_shown" in told.structured_content:
                result.content = [binary_part(b64encode(file.content).decode(), kind)]
            elif kind == "application/json":
                result.data = file.json()
            elif not result.content:
                result.data, result.content = file.text, [text_part(file.text)]
        return result


@asynccontextmanager
async def _mcp_endpoint(stack, key):
    async with httpx2.AsyncClient(
        headers={"authorization": f"Bearer {key}"}, timeout=60, trust_env=False
    ) as http:
        transport = streamable_http_client(f"{stack.http}/mcp", http_client=http)
        async with mcp.Client(transport) as client:
            tools = {each.name for each in (await client.list_tools()).tools}
            yield McpDoor(client, tools, lambda it: http.get(f"{stack.http}/v1/results/{it}/file"))


INTERFACES = {"sdk": lambda stack, key: AsyncClient(stack.grpc, key), "mcp": _mcp_endpoint}


@asynccontextmanager
async def through(interface, stack, names):
    async with AsyncClient(stack.grpc, stack.admin_key) as operator:
        key = await operator.create_api_key("agent")
        async with INTERFACES[interface](stack, key) as opened:
            yield Through(opened, operator, names)
