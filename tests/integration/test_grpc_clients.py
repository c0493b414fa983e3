"""Clients that share no code with the SDK."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reach_stack.programs import find_program
from tests.support.cards import card, schema
from tests.support.children import run_child

NODE_CLIENT = Path(__file__).parents[1] / "clients" / "grpc"
INTENT = "reserve stock in the warehouse"
ARGUMENTS = {"sku": "货-1", "order": 2**53 + 1}


@pytest.fixture
async def key(admin, client_for, provider):
    reserve = card(
        "stock.reserve",
        provider.url,
        effect="write",
        entrypoint={"http": {"method": "POST"}},
        description="Reserve stock in the warehouse.",
        input_schema=schema("sku", sku="string", order="integer"),
    )
    await admin.apply([reserve, card("weather.now", f"{provider.url}/weather")])
    provider.default = {"reservation": 2**63 - 1}
    return (await client_for("agent", "*")).key


@pytest.fixture
def generated():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs node and npm on PATH")
    if not (NODE_CLIENT / "node_modules" / ".package-lock.json").exists():
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=NODE_CLIENT, check=True)
    subprocess.run([Path(sys.executable).with_name("buf"), "generate"], cwd=NODE_CLIENT, check=True)


async def test_a_generated_node_client_finds_and_calls(generated, stack, key, provider):
    async def node(key):
        words = ("node", NODE_CLIENT / "client.js", INTENT, json.dumps(ARGUMENTS), "k1")
        return await run_child(*words, REACH_URL=stack.grpc, REACH_API_KEY=key)

    refused = await node("wrong")
    assert (refused.returncode, provider.received) == (1, [])
    assert "unauthenticated" in refused.stderr

    first, again = await node(key), await node(key)
    assert first.returncode == 0, first.stderr
    assert json.loads(json.loads(first.stdout)["data"]) == provider.default
    assert json.loads(again.stdout)["replayed"]
    assert [each.json for each in provider.received] == [ARGUMENTS]


async def test_grpcurl_finds_and_calls_by_reflection(stack, key, provider):
    program = await find_program("grpcurl")

    async def grpcurl(method, request):
        options = ("-plaintext", "-H", f"authorization: Bearer {key}", "-d", json.dumps(request))
        done = await run_child(program, *options, stack.grpc, f"agent_reach.v1.{method}")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    found = await grpcurl("RouterService/Route", {"intent": INTENT})
    assert found["match"] == "stock.reserve"
    call = {"name": found["match"], "arguments": json.dumps(ARGUMENTS)}
    result = (await grpcurl("ExecutorService/Invoke", {"call": call}))["result"]
    assert (result["outcome"], json.loads(result["data"])) == ("OUTCOME_OK", provider.default)
    assert [each.json for each in provider.received] == [ARGUMENTS]
