"""The examples with a model, as processes. A scripted server plays the model."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.cards import card, schema
from tests.support.children import run_child
from tests.support.provider import drop, reply

EXAMPLES = Path(__file__).parents[2] / "examples"
QUESTION = "how many units of stock can I order?"

both = pytest.mark.parametrize("example", ["openai_agent", "langchain_agent"])


def says(text=None, **calls):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
            for name, a in calls.items()
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def told(request):
    return [json.loads(m["content"]) for m in request.json["messages"] if m["role"] == "tool"]


@pytest.fixture
def model(make_provider):
    return make_provider()


@pytest.fixture
async def ask(stack, admin, client_for, provider, model):
    stock = card(
        "stock.query",
        provider.url,
        description="Units of stock.",
        input_schema=schema("sku", sku="string", config="string"),
        freshness={"field": "as_of", "max_age": "1h"},
        fallback_message="Ask again later.",
    )
    post = {"http": {"method": "POST"}}
    order = card("stock.order", provider.url, effect="write", entrypoint=post)
    await admin.apply([stock, order, card("secret.stock", provider.url)])
    key = (await client_for("agent", "stock.*")).key
    env = {"REACH_URL": stack.grpc, "REACH_API_KEY": key, "OPENAI_BASE_URL": f"{model.url}/v1"}

    async def run(example):
        words = (sys.executable, EXAMPLES / f"{example}.py", "--model", "m", QUESTION)
        done = await run_child(*words, **env)
        assert "Traceback" not in done.stderr, done.stderr
        assert not any(key in str(each) for each in model.received)
        return done

    return run


@both
async def test_an_agent_mends_its_arguments_and_gives_source_and_time(
    ask, example, model, provider
):
    provider.default = {"stock": 123, "as_of": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:00Z")}
    model.script(
        says(stock__query={}),
        says(stock__query={"sku": "A1", "config": "x"}),
        says("123 are left."),
    )
    done = await ask(example)

    assert [each.target for each in provider.received] == ["/?sku=A1&config=x"]
    first, _, last = model.received
    offered = {each["function"]["name"]: each["function"] for each in first.json["tools"]}
    assert offered.keys() == {"stock__query", "stock__order"}
    assert offered["stock__query"]["parameters"]["required"] == ["sku"]
    assert first.json["messages"][-1]["content"] == QUESTION
    refusal, result = told(last)
    assert refusal["error"]["reason"] == "INVALID_ARGUMENTS"
    assert result["data"] == provider.default
    assert result["as_of"][:19] == provider.default["as_of"][:19]
    assert done.returncode == 0
    assert done.stdout.startswith("123 are left.\n")
    assert f"Source: {result['source']}, as of {result['as_of']}" in done.stdout


@both
async def test_a_failure_is_relayed_even_if_the_model_invents(ask, example, model, provider):
    provider.script({"stock": "plenty", "as_of": "2001-01-01T00:00:00Z"}, drop)
    model.script(says(stock__query={"sku": "A1"}), says(stock__order={}), says("I ordered lots."))
    done = await ask(example)

    assert [each.method for each in provider.received] == ["GET", "POST"]
    stale, lost = told(model.received[-1])
    assert "Do not make up a result" in stale["next"]
    assert "plenty" not in model.received[-1].body.decode()
    assert done.returncode == 1
    assert "lots" not in done.stdout
    for words in ("FAILED, STALE_DATA", "Ask again later.", "UNKNOWN", lost["call_id"]):
        assert words in done.stdout


@both
async def test_a_model_that_never_stops_is_cut_off_and_writes_once(ask, example, model, provider):
    model.default = says(stock__order={"n": 1})
    done = await ask(example)
    assert (done.returncode, len(model.received), len(provider.received)) == (1, 8, 1)
    assert "Source: stock.order" in done.stdout


async def test_a_write_is_reported_though_the_model_then_fails(ask, model, provider):
    model.script(says(stock__order={}), reply(400, {"error": {"message": "context too long"}}))
    done = await ask("openai_agent")
    assert (done.returncode, len(provider.received)) == (1, 1)
    assert "context too long" in done.stderr
    assert "Source: stock.order" in done.stdout
