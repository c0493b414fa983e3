import asyncio
import ssl
import subprocess
import sys
import threading
from datetime import date
from pathlib import Path
from typing import Annotated

import aiohttp
import pytest
from pydantic import BaseModel, Field

from agent_reach import ReachError, Refused, capability, serving
from tests.support.cards import credential
from tests.support.certificates import Authority
from tests.support.stacks import free_port
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "function.py"


class Line(BaseModel):
    sku: str
    due: date


def recorder(received):
    @capability("order.add", effect="write", owner="desk", timeout="5s")
    async def add(
        line: Line, copy: Annotated[int, Field(ge=1)] = 1, note: str = Field("", description="Why")
    ) -> Line:
        """Add a line to the order."""
        received.append((line, copy, note))
        if line.sku == "gone":
            raise Refused("No such product.", status=404)
        if line.sku == "bug":
            raise RuntimeError("marker-of-a-bug")
        return line

    return add


def line(sku="a"):
    return {"line": {"sku": sku, "due": "2027-01-02"}}


async def test_annotations_are_the_schema_and_the_function_gets_typed_values(admin):
    received = []
    add = recorder(received)
    card = add.card("prod", {"url": "http://h"})
    assert (card.description, card.owner) == ("Add a line to the order.", "desk")
    assert card.input_schema["properties"]["note"]["description"] == "Why"
    assert card.output_schema["required"] == ["sku", "due"]
    async with serving(add, env="prod"):
        result = await admin.call("order.add", line() | {"copy": 2**60 + 1, "note": "x"})
        wrong = await admin.call("order.add", line() | {"copy": 0})
        no_day = await admin.call("order.add", {"line": {"sku": "a", "due": "2027-02-31"}})
    assert (result.data, result.warnings) == (line()["line"], [])
    assert (wrong.error.reason, no_day.outcome) == ("INVALID_ARGUMENTS", "FAILED")
    assert received == [(Line(sku="a", due=date(2027, 1, 2)), 2**60 + 1, "x")]


async def test_a_refusal_is_told_and_a_bug_is_not(admin, caplog):
    async with serving(recorder([]), env="prod"):
        refused = await admin.call("order.add", line("gone"))
        broken = await admin.call("order.add", line("bug"))
    assert (refused.outcome, refused.error.status) == ("FAILED", 404)
    assert "No such product" in refused.error.message
    assert (broken.outcome, broken.error.status) == ("UNKNOWN", 500)
    assert "marker-of-a-bug" not in str(broken)
    assert "marker-of-a-bug" in caplog.text


async def test_only_reach_can_call_it(admin, client_for):
    received, port = [], free_port()
    agent = await client_for("agent", "order.*")
    async with serving(recorder(received), env="prod", port=port) as provider:
        [card] = provider._request.registration.capabilities
        proof = dict(card.entrypoints[0].http.headers)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:

            async def status(headers):
                async with session.post("/order.add", json=line(), headers=headers) as response:
                    return response.status

            assert await status({}) == await status({"x-reach-pass": "é"}) == 401
            assert await status(proof | {"origin": "http://127.0.0.1"}) == 403
        assert received == []
        seen = [await agent.call("order.add", line()), await agent.find("order.add")]
        assert len(received) == 1
        assert proof["x-reach-pass"] not in str(seen)
        with pytest.raises(ReachError, match="operator"):
            await agent.get("order.add")


async def test_with_a_credential_it_serves_tls_to_the_holder_of_the_token(admin, tmp_path):
    received, port, token = [], free_port(), "a-token-that-is-long-enough"
    files = Authority(tmp_path / "authority").issue("server")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.cert, files.key)
    (tmp_path / "token").write_text(token)
    secret = {"bearer": {"file": str(tmp_path / "token")}, "tls": {"ca": str(files.ca)}}
    url = f"https://127.0.0.1:{port}"
    await admin.apply([credential("desk", url, **secret)])
    options = {"port": port, "public_url": url, "credential": "desk", "ssl_context": context}
    async with serving(recorder(received), env="prod", token=token, **options):
        assert (await admin.call("order.add", line())).outcome == "OK"
    async with serving(recorder(received), env="prod", token=token + "-other", **options):
        assert (await admin.call("order.add", line("b"))).error.reason == "CREDENTIAL_FAILED"
    assert len(received) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"public_url": "https://127.0.0.1:1"}, "bearer `credential`"),
        ({"public_url": "http://127.0.0.1:1", "credential": "c", "token": "t" * 16}, "https"),
        ({"credential": "c", "token": "short"}, "at least 16"),
        ({"host": "localhost"}, "IP address"),
    ],
)
async def test_unsafe_listening_is_refused(options, message):
    with pytest.raises(ReachError, match=message):
        async with serving(recorder([]), env="prod", port=free_port(), **options):
            pass


async def test_exit_withdraws_at_once_and_finishes_the_call_under_way(admin):
    begun, go_on = threading.Event(), threading.Event()
    ready, stop = asyncio.Event(), asyncio.Event()

    @capability(effect="write")
    def slow(wait: bool) -> str:
        """Takes its time, in a thread."""
        if wait:
            begun.set()
            go_on.wait(20)
        return "done"

    async def provide():
        async with serving(slow, env="prod"):
            ready.set()
            await stop.wait()

    provider = asyncio.create_task(provide())
    await ready.wait()
    call = asyncio.create_task(admin.call("slow", {"wait": True}))
    await eventually(begun.is_set)
    stop.set()
    keys = iter(range(10_000))

    async def is_withdrawn():
        result = await admin.call("slow", {"wait": False}, idempotency_key=f"key-{next(keys)}")
        return result.outcome == "FAILED"

    await eventually(is_withdrawn)
    assert not provider.done()
    go_on.set()
    assert (await call).data == "done"
    await provider


def test_a_function_that_cannot_be_a_card_says_why():
    def untyped(city):
        """Words."""

    def starred(*cities: str):
        """Words."""

    def silent(city: str): ...

    def opaque(lock: threading.Event):
        """Words."""

    for body, message in [
        (untyped, "annotation"),
        (starred, "by name"),
        (silent, "docstring"),
        (opaque, "Event"),
    ]:
        with pytest.raises(ReachError, match=message):
            capability(effect="read")(body)
    with pytest.raises(ReachError, match="Did you mean 'owner'"):
        capability(effect="read", description="Words.", ownr="x")(silent)


async def test_the_example_serves_until_it_is_told_to_stop(admin):
    process = await asyncio.create_subprocess_exec(sys.executable, EXAMPLE, stderr=subprocess.PIPE)
    try:
        assert b"Serving shipping.days" in await process.stderr.readline()
        assert (await admin.call("shipping.days", {"city": "Beijing", "express": True})).data == 1
    finally:
        process.terminate()
        assert await process.wait() == 0
    assert (await admin.call("shipping.days", {"city": "Beijing"})).outcome == "FAILED"


def test_decorating_loads_no_server():
    script = f"import runpy, sys; days = runpy.run_path({str(EXAMPLE)!r})['days']; "
    script += "print(days('Beijing'), 'aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3 False\n"
