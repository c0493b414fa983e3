"""The official conformance suite and TypeScript client, against the MCP endpoint."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from reach_core.access.grants import ACCESS_SECONDS
from tests.real.environments import python_program
from tests.support.cards import card, schema
from tests.support.mcp_cards import cards_of
from tests.support.mcp_login import App
from tests.support.mcp_login import site as site
from tests.support.stacks import free_port
from tests.support.waiting import eventually

CLIENTS = Path(__file__).parents[1] / "clients" / "mcp"
SUITE = CLIENTS / "node_modules/@modelcontextprotocol/conformance/dist/index.js"


@pytest.fixture(scope="module", autouse=True)
def node_packages():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs Node 22 and npm")
    version = subprocess.check_output(["node", "--version"], text=True)
    if int(version[1:].partition(".")[0]) < 22:
        pytest.skip(f"needs Node 22, and found {version.strip()}")
    if not SUITE.exists():
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=CLIENTS, check=True, timeout=300)


async def node(*arguments, **env):
    done = await asyncio.to_thread(
        subprocess.run,
        ["node", *map(str, arguments)],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr
    return done.stdout


@pytest.fixture
async def logged_in(stack):
    """The suite cannot log in, so this proxy adds a key and changes nothing else."""

    async def forward(request):
        headers = request.headers.copy()
        headers["authorization"] = f"Bearer {stack.admin_key}"
        url, body = stack.http + request.raw_path, await request.read()
        async with session.request(request.method, url, headers=headers, data=body or None) as got:
            response = web.StreamResponse(status=got.status, headers=got.headers)
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in got.content.iter_any():
                    await response.write(chunk)
            return response

    async with aiohttp.ClientSession() as session, RawTestServer(forward) as proxy:
        yield f"http://127.0.0.1:{proxy.port}/mcp"


@pytest.fixture
async def conforming_server():
    """The Python SDK's own, which passes every required scenario when it is asked directly."""
    program, port = await python_program("mcp-everything-server"), free_port()
    words = ["--port", str(port), "--log-level", "CRITICAL"]
    process = await asyncio.create_subprocess_exec(program, *words, stderr=subprocess.DEVNULL)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        await eventually(is_listening, 60)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        await process.wait()


async def test_the_conformance_suite_passes_through_a_source(
    admin, logged_in, conforming_server, tmp_path
):
    await admin.apply([*(await cards_of(all={"url": conforming_server})).values()])

    async def run(revision):
        options = ["--url", f"{logged_in}/all", "--requirements", revision]
        await node(SUITE, "server", *options, "--output-dir", tmp_path / revision)
        # Its exit code covers only the scenarios that are scored, and ignores warnings.
        files = (tmp_path / revision).glob("*/checks.json")
        # Tasks are an extension, which the server lacks too.
        texts = [each.read_text() for each in files if "-tasks-" not in each.parent.name]
        checks = [check for text in texts for check in json.loads(text)]
        assert not [each for each in checks if each["status"] in ("FAILURE", "WARNING")]
        assert sum(each["status"] == "SUCCESS" for each in checks) > 70

    await asyncio.gather(run("2026-07-28"), run("2025-11-25"))


@pytest.mark.parametrize(("revision", "mode"), [("2026-07-28", "auto"), ("2025-11-25", "legacy")])
async def test_the_typescript_client_lists_and_calls(stack, admin, provider, revision, mode):
    url = f"{provider.url}/stock/{{sku}}"
    await admin.apply([card("stock.query", url, input_schema=schema("sku", sku="string"))])
    script = CLIENTS / "client.mjs"
    got = json.loads(await node(script, f"{stack.http}/mcp", mode, REACH_API_KEY=stack.admin_key))
    assert got["revision"] == revision
    assert got["tools"] == ["stock__query", "get_call", "read_result", "run_reads"]
    assert got["result"]["structuredContent"]["data"] == {"ok": True}
    assert [each.target for each in provider.received] == ["/stock/A1"]


@asynccontextmanager
async def talking_to(site, *arguments):
    """Node, trusting the site's certificate. It must end by itself, and well."""
    env = os.environ | {"NODE_EXTRA_CA_CERTS": str(site.authority.ca)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec("node", *map(str, arguments), env=env, **pipes)
    try:
        async with asyncio.timeout(60):
            yield process
            process.stdin.close()
            printed = await process.stdout.read()
            assert await process.wait() == 0, printed.decode()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def test_the_typescript_client_logs_in_from_the_url_and_outlasts_its_token(site, provider):
    for path, *more in [
        ("/mcp?tools=all", "auto", "stock__query"),
        ("/mcp/stock", "legacy", "query"),
    ]:
        async with talking_to(site, CLIENTS / "login.mjs", site.url + path, *more) as client:
            url = (await client.stdout.readline()).decode().strip()
            client.stdin.write(f"{await site.ann.allow(url)}\n".encode())
            for _ in range(3):
                client.stdin.write(b"call\n")
                assert (await client.stdout.readline()).decode().strip().split(",") == ["OK"] * 10
                site.skew += ACCESS_SECONDS
    assert (site.ann.consents, len(provider.received)) == (2, 60)
    assert site.passed.count(("/oauth/token", 200)) >= 6


async def test_the_conformance_suite_passes_against_the_authorization_server(site, tmp_path):
    app = await App.registered(site, redirect_uris=["http://127.0.0.1/callback"])
    options = ["--url", site.url, "--resource", f"{site.url}/mcp", "--port", free_port()]
    options += ["--client-id", app.id, "-o", tmp_path / "checks"]
    async with talking_to(site, SUITE, "authorization", *options) as suite:
        async for line in suite.stdout:
            if line.startswith(f"{site.url}/oauth/authorize".encode()):
                await site.http.get(await site.ann.allow(line.decode().strip()))
                break
    files = (tmp_path / "checks").rglob("checks.json")
    checks = [check for each in files for check in json.loads(each.read_text())]
    assert [each for each in checks if each["status"] != "SUCCESS"] == []
    assert "authorization-code-grant" in [each["id"] for each in checks]
