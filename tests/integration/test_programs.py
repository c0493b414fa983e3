"""Programs, judged by the provider's log."""

import asyncio
import sqlite3
import time
from contextlib import closing
from decimal import Decimal

import httpx
import httpx2
import mcp
import pytest
from aiohttp import web
from mcp.client.streamable_http import streamable_http_client

from agent_reach import AsyncClient, ReachError
from agent_reach.home import Home
from executor_svc.runs.programs import limits, workers
from tests.support.cards import card, schema
from tests.support.provider import drop, reply
from tests.support.waiting import eventually

APPROVAL = {"kind": "Policy", "name": "ask", "env": "prod", "then": "approve"}


@pytest.fixture
async def agent(admin, client_for, provider):
    """`get` answers with its argument. `pay` and `put` write, and only `put` may be repeated."""

    def answer(request):
        if request.method == "GET":
            return {"n": int(request.query.get("n", 0))}
        return {"id": len(provider.received)}

    provider.default = answer
    await admin.apply(
        [
            card("get", f"{provider.url}/get"),
            card("pay", f"{provider.url}/pay", effect="write"),
            card("put", f"{provider.url}/put", effect="write", repeats="allow"),
            card("wipe", f"{provider.url}/wipe", effect="destructive"),
            card("secret", f"{provider.url}/secret"),
        ]
    )
    return await client_for("bot", "get", "pay", "put", "wipe", "shop.*")


def writes(provider):
    return [each.json for each in provider.received if each.method == "POST"]


async def waiting_step(admin, run, **filters):
    [step] = await eventually(lambda: admin.calls(parent=run.call_id, **filters))
    return step


async def test_a_program_reads_decides_and_writes(agent, admin, provider):
    result = await agent.run(
        """
        rows = await asyncio.gather(*[call("get", {"n": n}) for n in range(40)])
        paid = []
        for row in rows:
            if row["n"] % 19 == 0:
                paid.append((await call("pay", {"order": row["n"]}))["id"])
        print("paid", len(paid))
        {"paid": paid, "sum": sum(row["n"] for row in rows)}
        """
    )
    assert (result.outcome, result.data) == ("OK", {"paid": [41, 42, 43], "sum": 780})
    assert result.note == "paid 3\n"
    assert writes(provider) == [{"order": 0}, {"order": 19}, {"order": 38}]
    steps = await admin.calls(parent=result.call_id)
    assert sorted(int(each.step) for each in steps) == list(range(1, 44))
    assert {each.result.trace_id for each in steps} == {result.trace_id}


async def test_calls_in_a_gather_are_under_way_together(agent, provider):
    arrived, all_here = [], asyncio.Event()

    async def meet(request):
        arrived.append(request.method)
        if len(arrived) == 4:
            all_here.set()
        await all_here.wait()
        return {}

    provider.default = meet
    calls = '[call(name, {"n": n}) for name in ("get", "pay") for n in (1, 2)]'
    assert (await agent.run(f"len(await asyncio.gather(*{calls}))")).data == 4


async def test_arguments_are_those_at_the_time_of_the_call(agent, provider):
    code = """
        shared = {"n": 0}
        async def pay(n):
            shared["n"] = n
            await call("pay", shared)
        await asyncio.gather(pay(1), pay(2))
        """
    assert (await agent.run(code)).ok
    assert sorted(each["n"] for each in writes(provider)) == [1, 2]


async def test_numbers_keep_their_digits(agent, provider):
    provider.script(reply(body=b'{"a": 12345678901234567.89, "b": 19.90, "c": 9007199254740993}'))
    result = await agent.run('x = await call("get")\nawait call("pay", x)\n[x["a"], x["b"] * 0.5]')
    assert result.data == [Decimal("12345678901234567.89"), 9.95]
    assert provider.received[1].body == b'{"a":12345678901234567.89,"b":19.9,"c":9007199254740993}'


async def test_an_error_names_its_line_and_the_writes_that_stand(agent, provider):
    code = 'await call("pay", {"n": 1})\nrow = await call("get")\nrow["missing"]\n'
    result = await agent.run(code, idempotency_key="k")
    [paid] = await agent.calls(parent=result.call_id, capability="pay")
    assert (result.outcome, result.error.reason) == ("FAILED", "PARTLY_APPLIED")
    assert result.error.message == (
        'Line 3, `row["missing"]`: KeyError: missing. '
        f"These writes stand: pay (step 1, call {paid.call_id})."
    )
    assert result.may_stand
    again = await agent.run(code, idempotency_key="k")
    assert (again.replayed, again.call_id, len(writes(provider))) == (True, result.call_id, 1)


async def test_a_mended_program_does_not_make_its_first_writes_twice(agent, provider):
    start = 'await call("put", {"n": 0})\nawait call("pay", {"n": 1})\n'
    assert not (await agent.run(start + "oops")).ok
    mended = await agent.run(start + "1")
    assert "Line 2" in mended.error.message
    assert "POSSIBLE_DUPLICATE" in mended.error.message
    assert (await agent.call("pay", {"n": 1})).error.reason == "POSSIBLE_DUPLICATE"
    assert writes(provider) == [{"n": 0}, {"n": 1}, {"n": 0}]
    assert (await agent.run(start + "1", idempotency_key="on purpose")).ok
    assert writes(provider)[3:] == [{"n": 0}, {"n": 1}]


async def test_identical_writes_within_a_run_are_each_made(agent, provider):
    code = """
        await call("pay", {"n": 1})
        await asyncio.gather(call("pay", {"n": 1}), call("pay", {"n": 1}))
        """
    assert (await agent.run(code)).ok
    assert writes(provider) == [{"n": 1}] * 3


async def test_a_program_without_writes_reads_anew_each_time(agent, provider):
    results = await asyncio.gather(*(agent.run('await call("get")') for _ in range(3)))
    assert [(each.outcome, each.replayed) for each in results] == [("OK", False)] * 3
    assert len(provider.received) == 3


async def test_a_failed_call_raises_and_can_be_caught(agent, provider):
    provider.script(reply(404, {"message": "no such order"}))
    code = 'try:\n    await call("get")\nexcept RuntimeError as error:\n    why = str(error)\nwhy'
    result = await agent.run(code)
    assert result.data.startswith("REJECTED: ")
    assert "no such order" in result.data
    assert result.warnings == ["get, 1 of 1: failed (REJECTED); the program went on."]


async def test_a_call_that_fails_in_a_gather_has_its_line_and_its_reason(agent):
    result = await agent.run(
        'x = 1\nawait asyncio.gather(\n    call("get"),\n    call("secret"),\n)'
    )
    assert result.error.reason == "PERMISSION_DENIED"
    assert result.error.message.startswith('Line 4, `call("secret"),`: secret failed')
    assert result.error.message.endswith("No write was made.")
    assert not result.may_stand


async def test_its_calls_meet_policies_and_quotas_and_it_is_not_counted_itself(
    agent, admin, provider
):
    policy = {"kind": "Policy", "name": "few", "env": "prod", "capabilities": ["*"]}
    counted = {"recent": {"within": "1h"}, "when": "recent.count >= 2", "then": "deny"}
    await admin.apply([policy | counted])
    result = await agent.run('for n in range(5):\n    await call("get", {"n": n})')
    assert (result.error.reason, len(provider.received)) == ("POLICY_DENIED", 2)
    await admin.apply([policy | counted | {"when": "recent.count > 99"}])
    await admin.apply([card("shop.slow", f"{provider.url}/slow", rate_limit="2/m", burst=2)])
    result = await agent.run('for n in range(5):\n    await call("shop__slow", {"n": n})')
    assert (result.error.reason, len(provider.received)) == ("QUOTA_EXCEEDED", 4)
    assert result.error.retry_after


async def test_a_program_for_reads_cannot_write(agent, admin, provider):
    flow = {"kind": "Workflow", "name": "shop.flow", "env": "prod", "description": "Pay."}
    await admin.apply([flow | {"effect": "write", "steps": [{"id": "a", "call": "pay"}]}])
    for name in ("pay", "pay@1", "wipe", "shop.flow"):
        result = await agent.run(f'await call("get")\nawait call("{name}")', reads_only=True)
        assert result.error.reason == "PERMISSION_DENIED"
        assert "may only read" in result.error.message
    assert not writes(provider)
    assert (await agent.run('await call("shop.flow")')).ok
    assert len(writes(provider)) == 1


async def test_it_waits_for_an_approval_and_goes_on_with_what_it_had_read(agent, admin, provider):
    code = """
        import random, time
        seen = await call("get", {"n": 7})
        mine = [random.random(), time.time()]
        await call("pay", {"mine": mine})
        await call("wipe", seen)
        await call("put", {"mine": mine})
        """
    run = await agent.run(code)
    step = await waiting_step(admin, run, waiting_for="approval")
    assert (run.outcome, run.waiting_for) == ("PENDING", "children")
    assert step.call_id in run.note
    [record] = await admin.calls(capability="(program)")
    assert "random.random()" in record.arguments["code"]
    await admin.approve(step.call_id)
    assert (await agent.wait(run.call_id)).ok
    assert [each.target for each in provider.received] == ["/get?n=7", "/pay", "/wipe", "/put"]
    paid, wiped, put = writes(provider)
    assert (wiped, put) == ({"n": 7}, paid)
    assert abs(paid["mine"][1] - time.time()) < 120


async def test_a_read_that_needs_approval_waits_too_and_a_denial_raises(agent, admin, provider):
    await admin.apply([APPROVAL | {"capabilities": ["get"]}])
    run = await agent.run(
        'await call("get", {"n": 1})\nawait call("get", {"n": 2})', reads_only=True
    )
    await admin.approve((await waiting_step(admin, run, waiting_for="approval")).call_id)
    await admin.deny((await waiting_step(admin, run, waiting_for="approval")).call_id)
    result = await agent.wait(run.call_id)
    assert (result.error.reason, result.error.message[:6]) == ("APPROVAL_DENIED", "Line 2")
    assert len(provider.received) == 1


async def test_a_doubtful_write_pauses_it_whatever_it_catches(agent, admin, provider):
    provider.script(drop)
    code = """
        for attempt in range(3):
            try:
                await call("pay", {"n": 1})
                break
            except Exception:
                pass
        await call("put", {"n": 2})
        """
    run = await agent.run(code)
    assert (run.outcome, run.waiting_for, len(writes(provider))) == ("PENDING", "operator", 1)
    other = await agent.run('await call("pay", {"n": 1})', idempotency_key="new")
    assert other.error.reason == "POSSIBLE_DUPLICATE"
    await admin.resolve((await waiting_step(admin, run, state="UNKNOWN")).call_id, applied=False)
    assert (await agent.wait(run.call_id)).ok
    assert writes(provider) == [{"n": 1}, {"n": 1}, {"n": 2}]


@pytest.mark.parametrize(
    "use",
    [
        'await call("put", {"id": paid["id"]})',
        'await call("put", {"paid": paid})',
        'await call("put", {"text": f"{paid}"})',
        'try:\n    paid.get("id")\nexcept Exception:\n    pass\nawait call("put")',
    ],
)
async def test_nothing_is_sent_with_an_answer_that_was_lost(agent, admin, provider, use):
    provider.script(drop)
    run = await agent.run(f'paid = await call("pay")\n{use}')
    step = await waiting_step(admin, run, state="UNKNOWN")
    await admin.resolve(step.call_id, applied=True)

    async def asks_for_it():
        return "--data" in (await agent.wait(run.call_id, 0)).note

    await eventually(asks_for_it)
    assert len(writes(provider)) == 1
    await admin.resolve(step.call_id, applied=True, data={"id": "p1"})
    assert (await agent.wait(run.call_id)).ok
    assert len(writes(provider)) == 2


async def test_a_lost_answer_that_it_does_not_use_stops_nothing(agent, admin, provider):
    provider.script(drop)
    run = await agent.run('[await call("pay"), await call("put")]')
    await admin.resolve((await waiting_step(admin, run, state="UNKNOWN")).call_id, applied=True)
    result = await agent.wait(run.call_id)
    assert result.data == [None, {"id": 2}]
    assert "its answer was lost" in result.warnings[0]


async def test_a_waiting_program_is_called_off(agent, admin, client_for, provider):
    run = await agent.run('await call("pay")\nawait call("wipe")\nawait call("put")')
    with pytest.raises(ReachError, match="no write or parked call"):
        await (await client_for("other", "*")).deny(run.call_id)
    result = (await agent.deny(run.call_id, note="Wrong order.")).result
    assert result.error.reason == "PARTLY_APPLIED"
    assert result.error.message.startswith(
        "bot called it off. Wrong order. These writes stand: pay"
    )
    assert not await admin.calls(waiting_for="approval")
    assert len(writes(provider)) == 1


async def test_a_running_program_is_called_off(agent, provider):
    may_answer = asyncio.Event()

    async def hold(request):
        while not may_answer.is_set():
            await asyncio.sleep(0.01)
        return web.json_response({})

    provider.script({}, hold)
    running = asyncio.create_task(agent.run('for n in range(50):\n    await call("pay", {"n": n})'))
    await eventually(lambda: len(provider.received) == 2)
    [run] = await agent.calls(capability="(program)")
    calling_off = asyncio.create_task(agent.deny(run.call_id))

    async def is_told():
        return "called it off" in (await agent.wait(run.call_id, 0)).note

    await eventually(is_told)
    may_answer.set()
    result = await running
    assert (await calling_off).result.error == result.error
    assert (result.error.message.count("pay (step"), len(provider.received)) == (2, 2)


async def test_a_program_that_waits_for_its_turn_is_called_off_at_once(
    agent, provider, monkeypatch
):
    may_answer = asyncio.Event()

    async def hold(request):
        while not may_answer.is_set():
            await asyncio.sleep(0.01)
        return web.json_response({})

    provider.script(hold)
    monkeypatch.setattr(workers, "_PER_PRINCIPAL", 1)
    first = asyncio.create_task(agent.run('await call("pay")'))
    await eventually(lambda: provider.received)
    queued = await agent.run('await call("put")', timeout=0.2)
    result = (await agent.deny(queued.call_id)).result
    may_answer.set()
    assert result.error.message == "bot called it off. No write was made."
    assert (await first).ok
    assert (await agent.run("1")).ok
    assert len(provider.received) == 1


async def test_a_revoked_right_stops_it_at_its_next_call(agent, admin, provider):
    run = await agent.run('await call("wipe")\nawait call("get")')
    step = await waiting_step(admin, run, waiting_for="approval")
    await admin.apply([{"kind": "Principal", "name": "bot", "allow": ["wipe"]}])
    await admin.approve(step.call_id)
    assert "PERMISSION_DENIED" in (await agent.wait(run.call_id)).error.message
    assert len(provider.received) == 1


IMPOSSIBLE = [
    ('x = 1\nopen("/etc/hostname").read()', 'Line 2, `open("/etc/hostname").read()`: Perm'),
    ("import socket", "No module named 'socket'. A program has no files, network"),
    ('import os\nos.getenv("HOME")', "has no files, network or environment"),
    ('x = "a" * 10**10', 'Line 1, `x = "a" * 10**10`: It needed over 128 MiB'),
    ('x = []\nwhile True:\n    x.append("a" * 9999 + str(len(x)))', "over 128 MiB of memory"),
    ("def f():\n    return f()\nf()", "RecursionError"),
    ("import time\ntime.sleep(5)", "cannot sleep"),
    ("await asyncio.sleep(5)", "cannot sleep"),
    ("x = 1\ny = (", "Line 2, `y = (`: SyntaxError"),
    ("fetch(1)", "name 'fetch' is not defined"),
    ("x = [1]\nfor _ in range(60):\n    x = [x, x]\nx", "Its last expression is over 8 MiB"),
    ('["a" * 10**6] * 10**5', "Its last expression is over 8 MiB"),
    ('float("nan")', "holds nan, which JSON cannot"),
    ("10**100000", "an integer of over 4,000 digits"),
    ('x = 1\ncall("pay")\nx', 'Line 2, `call("pay")`: This call was not made'),
    ('await call("pay", {"f": len})', "An argument of `call` holds"),
    ('await call("pay", {"row": call("get")})', "lacks its `await`"),
    ('import re\nawait call("pay", {"id": re.match("a", "a")})', "Match, which JSON cannot"),
    ('async def main():\n    await call("pay")', "End with `await main(...)`"),
    ('async def pay():\n    await call("pay")\npay()\n1', "Line 3, `pay()`: Nothing awaits"),
    ('await asyncio.gather(call("pay"), return_exceptions=True)', "Catch the error in an"),
    ('await call("get")["n"]', "Await it first"),
    ('float("inf")\n# the end', "Line 1, "),
    ("async_ = " + "1+" * 40_000 + "1", "Line 1, "),
    ("await call(5)", "a capability's name"),
    ('await call("pay", [1])', "must be a JSON object"),
    ('await call("pay", n=1)', "TypeError"),
    ("_reach_send(5, False)", "not for programs"),
    ('await asyncio.gather(*[call("pay") for _ in range(1001)])', "at most 1,000 calls"),
]


async def test_what_a_program_cannot_do_ends_in_a_clear_error(agent, provider):
    results = [await agent.run(code) for code, _ in IMPOSSIBLE]
    assert {(each.outcome, each.may_stand) for each in results} == {("FAILED", False)}
    unclear = [
        (code, result.error.message)
        for (code, said), result in zip(IMPOSSIBLE, results, strict=True)
        if said not in result.error.message
    ]
    assert (unclear, provider.received) == ([], [])


async def test_other_calls_go_on_beside_endless_loops(agent, monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 0.5)
    code = (
        'await call("get")\ntry:\n    while True:\n        pass\nexcept BaseException:\n    pass #'
    )
    loops = asyncio.gather(*(agent.run(f"{code}{n}") for n in range(2)))
    served = 0
    while not loops.done():
        assert (await agent.call("get")).ok
        served += 1
    assert served > 10
    for result in await loops:
        assert result.error.reason == "PROGRAM_ERROR"
        assert result.error.message.startswith("After the call on line 1")
        assert "0.5 s of CPU time" in result.error.message
    assert (await agent.run("1 + 1")).data == 2


async def test_its_calls_answers_and_printing_are_limited(agent, provider, monkeypatch):
    monkeypatch.setattr(limits, "CALLS", 20)
    result = await agent.run('while True:\n    print("x" * 900)\n    await call("get")')
    assert (result.error.message[:6], len(provider.received)) == ("Line 3", 20)
    assert len(result.note) == limits.PRINTED_CHARACTERS + 1
    monkeypatch.setattr(limits, "ANSWER_BYTES", 3 << 20)
    provider.default = ["x" * 1000] * 2000
    assert (await agent.run('len(await call("get"))')).data == 2000
    result = await agent.run('await call("get")\nawait call("get")')
    assert result.error.message.startswith("Line 2")
    for code in ("", "#" * 100_001):
        assert (await agent.run(code)).error.reason == "INVALID_REQUEST"


async def test_its_text_and_errors_are_kept_from_the_log_and_from_overseers(
    agent, admin, client_for, command
):
    code = 'await call("put")\nprint("hunter" + "2")\nraise ValueError("hunter2")'
    await agent.run(code, idempotency_key="k")
    result = await agent.run(code, idempotency_key="k")
    assert "hunter2" in result.error.message
    operator = await client_for("operator", roles=["operator"])
    seen = [await operator.wait(result.call_id), await operator.calls(), await command("audit")]
    assert "(program)" in repr(seen[2])
    assert "hunter2" not in repr(seen)


async def test_reach_run_takes_a_file_as_windows_saves_it(agent, command, tmp_path):
    file = tmp_path / "sum.py"
    file.write_bytes(
        '\ufeffrow = await call("get", {"n": 2})\r\n# 合计\r\nrow["n"] + x\r\n'.encode()
    )
    assert (await command("run", file))["error"]["message"].startswith('Line 3, `row["n"] + x`')
    file.write_text('(await call("get", {"n": 2}))["n"]')
    assert await command("run", file, as_json=False) == "2\n"


async def test_a_program_that_goes_another_way_when_resumed_is_stopped(
    agent, admin, stack, provider
):
    """As it might under another version of the sandbox. Here its text is changed instead."""
    code = 'await asyncio.gather(call("pay", {"n": 1}), call("pay", {"n": 2}))\nawait call("wipe")'

    async def resumed_as(other, key):
        run = await agent.run(code, idempotency_key=key)
        step = await waiting_step(admin, run, waiting_for="approval")
        with closing(sqlite3.connect(Home().path / "records.sqlite")) as database, database:
            change = (
                "UPDATE calls SET request = json_set(request, '$.arguments.code', ?) WHERE id = ?"
            )
            database.execute(change, (other, run.call_id))
        await admin.approve(step.call_id)
        return await agent.wait(run.call_id)

    reordered = 'await call("pay", {"n": 2})\nawait call("pay", {"n": 1})\nawait call("wipe")'
    assert (await resumed_as(reordered, "a")).ok
    stopped = await resumed_as(code.replace("2", "3"), "b")
    assert "did not make the calls that it had made before" in stopped.error.message
    assert sorted(each.get("n", 0) for each in writes(provider)) == [0, 0, 1, 1, 2, 2]


async def test_another_executor_goes_on_when_one_stops(database, make_stack, provider):
    def answer(request):
        stopping.extend([first] * (len(provider.received) == 3))
        return {}

    stopping, provider.default = [], answer
    registry = await make_stack("registry")
    first, second = await make_stack("executor"), await make_stack("executor")
    async with AsyncClient(registry.grpc, registry.admin_key) as admin:
        await admin.apply([card("pay", provider.url, effect="write")])
    code = 'for n in range(60):\n    await call("pay", {"n": n})\nn'
    headers = {"authorization": f"Bearer {registry.admin_key}"}
    async with httpx.AsyncClient(headers=headers, trust_env=False) as web:
        running = asyncio.create_task(web.post(f"{first.http}/v1/run", json={"code": code}))
        await eventually(lambda: stopping)
        await first.__aexit__(None, None, None)
        pending = await running
        assert pending.status_code == 202
        ended = await web.get(f"{second.http}{pending.headers['location']}?wait=30s")
    assert (ended.json()["data"], writes(provider)) == (59, [{"n": n} for n in range(60)])


async def test_over_http_it_is_run_selected_from_and_called_off(agent, stack, provider):
    headers = {"authorization": f"Bearer {agent.key}"}
    async with httpx.AsyncClient(base_url=stack.http, headers=headers, trust_env=False) as web:
        body, key = {"code": '{"paid": await call("pay")}'}, {"idempotency-key": "k"}
        first = await web.post("/v1/run?select=paid.id", json=body, headers=key)
        again = await web.post("/v1/run", json=body, headers=key)
        assert (first.json()["data"], again.json()["replayed"]) == (1, True)
        assert (await web.post("/v1/run", json=body | {"reads_only": True})).status_code == 403
        assert '"code"' in (await web.post("/v1/run", json={})).json()["error"]["message"]

        large = (await web.post("/v1/run", json={"code": 'print(1)\n["x" * 999] * 3000'})).json()
        whole = await web.get(f"/v1/results/{large['more']['handle']}/file")
        assert (len(large["data"]) < 3000, whole.json()) == (True, ["x" * 999] * 3000)

        waiting = await web.post("/v1/run", json={"code": 'await call("wipe")'})
        ended = await web.delete(waiting.headers["location"])
        assert (waiting.status_code, ended.status_code) == (202, 200)
        assert ended.json()["error"]["reason"] == "CANCELLED"
    assert len(provider.received) == 1


async def test_a_model_finds_signatures_and_runs_programs_over_mcp(agent, admin, stack, provider):
    answer = schema(n="integer", ssn="string")
    fields = {"input_schema": schema("n", n="integer"), "output_schema": answer}
    await admin.apply([card("shop.count", provider.url, result={"hide": ["ssn"]}, **fields)])
    headers = {"authorization": f"Bearer {agent.key}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False) as web,
        mcp.Client(streamable_http_client(f"{stack.http}/mcp", http_client=web)) as client,
    ):

        async def use(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        hints = {each.name: each.annotations for each in (await client.list_tools()).tools}
        assert (hints["run_reads"].read_only_hint, hints["run_program"].read_only_hint) == (1, 0)
        found = await use("find_capability", intent="shop.count", signatures=True)
        signature = found["data"]["candidates"][0]["signature"]
        assert signature.replace("?", "") == "shop.count({n: int}) -> {n: int}"

        assert (await use("run_reads", code='await call("get", {"n": 4})'))["data"] == {"n": 4}
        refused = await use("run_reads", code='await call("pay")')
        assert (refused["error"]["reason"], writes(provider)) == ("PERMISSION_DENIED", [])
        for _ in range(2):
            assert (await use("run_program", code='await call("put")', idempotency_key="k"))["data"]
        assert len(writes(provider)) == 1

        long = await use("run_reads", code="list(range(100000))")
        last = await use("read_result", handle=long["more"]["handle"], select="[-1]")
        assert last["data"] == 99999
        waiting = await use("run_program", code='await call("wipe")')
        ended = await use("cancel_call", call_id=waiting["call_id"])
        assert (ended["outcome"], ended["data"]["error"]["reason"]) == ("OK", "CANCELLED")


async def test_a_number_that_the_ledger_cannot_read_is_refused(agent, provider):
    start = "from decimal import Decimal\n"
    for use in (
        'Decimal("1e999999")',
        '[Decimal("1e-9999")]',
        'await call("put", [Decimal("9e999")])',
    ):
        result = await agent.run(start + use, timeout=5)
        assert "holds a number that is out of range" in result.error.message
    assert (await agent.run("2**13999")).data == 2**13999


def mail_then_pay(**first):
    steps = [{"id": "mail", "call": "put", **first}, {"id": "pay", "call": "pay"}]
    flow = {"kind": "Workflow", "name": "shop.flow", "env": "prod", "description": "Mail and pay."}
    return flow | {"effect": "write", "steps": steps}


async def test_a_workflow_that_failed_is_not_run_again_and_its_kept_writes_stand(
    agent, admin, provider
):
    await admin.apply([mail_then_pay(keep=True)])
    provider.script({}, drop)
    run = await agent.run('await call("shop.flow")')
    [doubtful] = await eventually(lambda: admin.calls(state="UNKNOWN"))
    await admin.resolve(doubtful.call_id, applied=False)
    result = await agent.wait(run.call_id)
    assert [each.target for each in provider.received] == ["/put", "/pay"]
    assert result.error.reason == "PARTLY_APPLIED"
    assert "These writes stand: shop.flow (step 1" in result.error.message


async def test_a_workflow_that_was_undone_by_hand_is_not_run_again(agent, admin, provider):
    await admin.apply([mail_then_pay()])
    provider.script({}, reply(400))
    run = await agent.run('await call("shop.flow")')
    stuck = await waiting_step(admin, run, waiting_for="operator")
    await admin.resolve(stuck.call_id, applied=False)
    assert (await agent.wait(run.call_id)).error.reason == "NOT_APPLIED"
    assert len(provider.received) == 2


async def test_a_program_is_not_resolved_as_a_whole(agent, admin, provider):
    provider.script(drop)
    run = await agent.run('await call("put", {"id": (await call("pay"))["id"]})')
    await admin.resolve((await waiting_step(admin, run, state="UNKNOWN")).call_id, applied=True)

    async def asks_for_it():
        return "--data" in (await agent.wait(run.call_id, 0)).note

    await eventually(asks_for_it)
    for applied in (True, False):
        with pytest.raises(ReachError, match="call it off"):
            await admin.resolve(run.call_id, applied=applied)
    assert (await admin.deny(run.call_id)).result.error.reason == "PARTLY_APPLIED"


async def test_its_own_names_do_not_disturb_its_calls(agent, provider):
    code = """
        list = dict = zip = type = _state = _queue = _call = _send = 1
        await call("pay", {"n": [zip]})
        """
    assert (await agent.run(code)).data == {"id": 1}


async def test_views_and_iterators_are_sent_as_lists(agent, provider):
    await agent.run('await call("pay", {"a": {"k": 1}.keys(), "b": (map(str, range(2)),)})')
    assert writes(provider) == [{"a": ["k"], "b": [["0", "1"]]}]


async def test_it_cannot_keep_the_executor_busy_with_its_values(agent, monkeypatch):
    result = await agent.run('text = "x" * 10**7\nwhile True:\n    print(text)', timeout=5)
    assert "printed over 32,000,000 characters" in result.error.message
    monkeypatch.setattr(limits, "TRANSFER_SECONDS", 0.2)
    code = 'many = set(range(50_000))\nawait asyncio.gather(*[call("get", [many, len])'
    result = await agent.run(code + " for _ in range(1000)])", timeout=5)
    assert "more data in and out of its sandbox" in result.error.message


async def test_a_fence_is_ignored_and_text_is_kept_as_written(agent):
    assert (await agent.run('```python\n"""a\n \nb"""\n```\n')).data == "a\n \nb"
    assert (await agent.run("```\n1\noops\n```")).error.message.startswith("Line 3, `oops`")
    assert "`list(...)`" in (await agent.run('{"a": 1}.keys()')).warnings[0]


async def test_a_long_program_gives_way_and_repeats_nothing(agent, provider, monkeypatch):
    monkeypatch.setattr(workers, "_PER_PRINCIPAL", 1)
    monkeypatch.setattr(limits, "TURN_SECONDS", 0)
    code = """
        n = 0
        while not (await call("get", {"n": n}))["done"] and n < 400:
            n += 1
            await call("pay", {"n": n}) if n % 3 == 0 else None
        n
        """
    provider.default = lambda _: {"done": any(each.target == "/put" for each in provider.received)}
    long = asyncio.create_task(agent.run(code))
    await eventually(lambda: len(provider.received) > 5)
    short = await agent.run('paid = await call("put")')
    assert "End with `paid`" in short.warnings[0]
    assert (count := (await long).data) < 400
    reads = [each.target for each in provider.received if each.method == "GET"]
    assert reads == [f"/get?n={n}" for n in range(count + 1)]
    assert [each["n"] for each in writes(provider) if each] == list(range(3, count + 1, 3))
