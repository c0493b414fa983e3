"""The tokens that a model reads and writes for tasks on a real Gitea, directly and through Reach.

Each way has a Gitea of its own. They are filled alike and compared after every task, so each task
starts from the same state on both.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from unittest.mock import patch

import httpx
import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from tokenizers import Tokenizer

from agent_reach import Client, ReachError
from agent_reach.errors import Reason
from benchmarks.reach import start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig, progress
from benchmarks.tokens_agents import Transcript, work_directly, work_through_reach
from benchmarks.tokens_issues import COLLEAGUES, ISSUES, read_state, seed
from benchmarks.tokens_tasks import TASKS, Task
from reach_providers.http.importer.command import openapi
from reach_providers.shared.imported import Imported

_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_EMBEDDING_SECONDS = 300
_METHOD = (
    f"Tokens of {_TOKENIZER} for tasks on a Gitea with {ISSUES} issues, which end in the same "
    "answer and state both ways. The agents are scripted, and each text counts once. The direct "
    "one reads only the definitions of the tools that it uses, and Gitea's raw answers. The other "
    "reads all of Reach's tools, finds signatures and sends a program."
)
_COLUMNS = [
    Column("task", ""),
    Column("direct_calls", "direct,\ncalls"),
    Column("direct_read", "direct,\nread", "{:,}"),
    Column("direct_written", "direct,\nwritten", "{:,}"),
    Column("reach_calls", "Reach,\ncalls"),
    Column("reach_read", "Reach,\nread", "{:,}"),
    Column("reach_written", "Reach,\nwritten", "{:,}"),
    Column("ratio", "Reach /\ndirect", "{:.3f}"),
]


def run(rig: Rig) -> Report:
    try:
        tokenizer = Tokenizer.from_pretrained(_TOKENIZER)
    except Exception as error:  # the package has no class of its own for this
        raise BenchmarkError(f"Cannot load the tokenizer of {_TOKENIZER}: {error}") from None
    counts = [
        _counts(tokenizer, "direct", direct) | _counts(tokenizer, "reach", through)
        for direct, through in asyncio.run(_work(rig))
    ]
    rows = [
        _row(task.name, each) | {"request": task.request}
        for task, each in zip(TASKS, counts, strict=True)
    ]
    total = {key: sum(each[key] for each in counts) for key in counts[0]}
    return Report(_METHOD, _COLUMNS, [*rows, _row("total", total)], warnings=[])


async def _work(rig: Rig) -> list[tuple[Transcript, Transcript]]:
    progress(f"Filling two Giteas with {ISSUES} issues each")
    async with _filled_gitea() as (_, plain), _filled_gitea() as (gitea, twin):
        imported = openapi(gitea.description, base_url=gitea.api, env="prod")
        cards = {card["name"]: card for card in imported.cards}
        state = await read_state(plain)
        if len(state) != ISSUES or state != await read_state(twin):
            raise BenchmarkError(f"The Giteas do not start with the same {ISSUES} issues.")
        transcripts = []
        async with _reach_client(rig, imported, gitea.token) as client:
            for task in TASKS:
                progress(task.request)
                expected, direct = await work_directly(task, plain, cards)
                answer, through = await work_through_reach(task, client)
                if answer != expected or not answer:
                    raise BenchmarkError(f"{task.name}: {expected} directly, {answer} by Reach.")
                before, state = state, await read_state(plain)
                _check_state(task, before, state, await read_state(twin))
                transcripts.append((direct, through))
        return transcripts


def _check_state(
    task: Task, before: dict[int, Any], direct: dict[int, Any], through: dict[int, Any]
) -> None:
    if differing := [n for n in direct | through if direct.get(n) != through.get(n)]:
        raise BenchmarkError(f"{task.name}: the two ways differ in issues {sorted(differing)}.")
    if (direct != before) != task.writes:
        raise BenchmarkError(f"{task.name} changed {'nothing' if task.writes else 'something'}.")


@asynccontextmanager
async def _filled_gitea() -> AsyncIterator[tuple[Any, httpx.AsyncClient]]:
    from tests.real.gitea import running_gitea

    async with running_gitea() as gitea:
        for name in COLLEAGUES:
            await gitea.add_user(name)
        login = {"authorization": f"token {gitea.token}"}
        async with httpx.AsyncClient(
            base_url=gitea.api, headers=login, timeout=60, trust_env=False
        ) as http:
            await seed(http)
            yield gitea, http


@asynccontextmanager
async def _reach_client(rig: Rig, imported: Imported, token: str) -> AsyncIterator[mcp.Client]:
    """An agent that may call all of Gitea's API, as imported."""
    (credential,) = imported.credentials
    with patch.dict(os.environ, {credential["header"]["env"]: token}):
        reach = start_reach(rig, "up")
    with Client(reach.grpc, reach.admin_key) as admin:
        admin.apply([credential | {"env": "prod"}])
    key = reach.admit_agent(*imported.cards)
    with Client(reach.grpc, key) as agent:
        _await_embeddings(agent)
    login = {"authorization": f"Bearer {key}"}
    failure = None
    async with (
        httpx2.AsyncClient(headers=login, timeout=60, trust_env=False) as http,
        mcp.Client(streamable_http_client(f"{reach.http}/mcp", http_client=http)) as client,
    ):
        try:
            yield client
        except BenchmarkError as error:  # the client would wrap it in an ExceptionGroup
            failure = error
    if failure:
        raise failure


def _await_embeddings(agent: Client) -> None:
    """Until the cards are embedded they are ranked by keyword, which gives other candidates."""
    deadline = time.monotonic() + _EMBEDDING_SECONDS
    while time.monotonic() < deadline:
        try:
            found = agent.find("list repositories")
            if found.router == "semantic" and found.candidates:
                return
        except ReachError as error:
            if error.reason != Reason.UNAVAILABLE:
                raise
        time.sleep(0.5)
    raise BenchmarkError(f"No semantic answer came within {_EMBEDDING_SECONDS} s.")


def _counts(tokenizer: Tokenizer, way: str, transcript: Transcript) -> dict[str, int]:
    def tokens(texts: list[str]) -> int:
        return sum(len(tokenizer.encode(each, add_special_tokens=False)) for each in texts)

    read = {
        "definitions": tokens(transcript.definitions),
        "lookups": tokens(transcript.lookups),
        "answers": tokens(transcript.answers),
    }
    counts = read | {"read": sum(read.values()), "written": tokens(transcript.calls)}
    return {f"{way}_{key}": n for key, n in (counts | {"calls": len(transcript.calls)}).items()}


def _row(name: str, counts: dict[str, int]) -> dict[str, Any]:
    direct, reach = (
        counts[f"{way}_read"] + counts[f"{way}_written"] for way in ("direct", "reach")
    )
    return {"task": name, **counts, "ratio": reach / direct}
