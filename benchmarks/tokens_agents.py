"""Two scripted agents, which keep every text that a model in their place would read or write."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import httpx
import mcp
from mcp_types import TextContent

from benchmarks.rig import BenchmarkError
from benchmarks.tokens_tasks import Task

Json = dict[str, Any]

# Each waits for up to 25 s.
_MOST_WAITS = 8


@dataclass
class Transcript:
    definitions: list[str] = field(default_factory=list)
    # What find_capability and describe_capability answered.
    lookups: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)

    def define(self, name: str, description: str | None, schema: Json) -> None:
        """Only the three fields that every vendor's form of a tool has."""
        text = _compact({"name": name, "description": description, "input_schema": schema})
        if text not in self.definitions:
            self.definitions.append(text)

    def call(self, name: str, arguments: Json) -> None:
        self.calls.append(_compact({"name": name, "arguments": arguments}))


async def work_directly(
    task: Task, http: httpx.AsyncClient, cards: dict[str, Json]
) -> tuple[Any, Transcript]:
    """With one tool for each operation. A card gives only its definition, method and path."""
    transcript = Transcript()

    async def call(name: str, arguments: Json) -> Any:
        card, rest = cards[name], dict(arguments)
        transcript.define(name, card["description"], card["input_schema"])
        transcript.call(name, arguments)
        request = card["entrypoints"][0]["http"]
        path = request["url"].partition("/api/v1")[2]
        path = re.sub(r"{(\w+)}", lambda found: str(rest.pop(found[1])), path)
        if request["method"] == "GET":
            response = await http.get(path, params=rest)
        else:
            response = await http.request(request["method"], path, json=rest)
        transcript.answers.append(response.raise_for_status().text)
        return response.json()

    return await task.directly(call), transcript


async def work_through_reach(task: Task, client: mcp.Client) -> tuple[Any, Transcript]:
    """Each task is a new conversation, which reads the tools and finds its capabilities anew."""
    transcript = Transcript(definitions=[client.instructions or ""])
    for tool in (await client.list_tools()).tools:
        transcript.define(tool.name, tool.description, tool.input_schema)

    async def ask(tool: str, arguments: Json, read: list[str]) -> Any:
        transcript.call(tool, arguments)
        result = await client.call_tool(tool, arguments)
        text = "\n".join(part.text for part in result.content if isinstance(part, TextContent))
        if result.is_error:
            raise BenchmarkError(f"{task.name}: {tool} failed: {text[:1000]}")
        read.append(text)
        return result.structured_content

    known: set[str] = set()
    for name, intent in task.needs.items():
        if name not in known:
            query = {"intent": intent, "signatures": True}
            found = await ask("find_capability", query, transcript.lookups)
            known |= {each["name"] for each in found["data"]["candidates"] if each.get("signature")}
        if name not in known:
            await ask("describe_capability", {"name": name}, transcript.lookups)

    runner = "run_program" if task.writes else "run_reads"
    told = await ask(runner, {"code": task.program}, transcript.answers)
    for _ in range(_MOST_WAITS):
        if told["outcome"] == "PENDING":
            told = await ask("get_call", {"call_id": told["call_id"]}, transcript.answers)
    if told["outcome"] != "OK":
        raise BenchmarkError(f"{task.name}: the program did not end: {transcript.answers[-1]}")
    return told.get("data"), transcript


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
