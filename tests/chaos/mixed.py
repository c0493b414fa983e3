"""Reads of bad providers, runs and calls that must be refused, with what the providers received."""

import asyncio
import json
import secrets
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

from aiohttp import web

from agent_reach import ReachError
from agent_reach.results import Result
from agent_reach.v1.call_pb2 import Call
from agent_reach.v1.executor_pb2 import InvokeRequest, InvokeResponse, RunRequest, RunResponse
from tests.chaos.faults import ATTEMPT_TIMEOUT, DEADLINE
from tests.support.cards import card, credential, principal, schema
from tests.support.provider import stall
from tests.support.stacks import free_port

STEPS = ("reserve", "charge", "ship")
# What its writes say rests on a read whose answer differs each time, so a replay must keep that.
PROGRAM = """
mark = (await call("flaky.mark"))["mark"]
def step(name):
    return call(f"step.{name}", {"write": f"%s/{name}", "amount": mark})
await step("reserve")
await asyncio.gather(step("charge"), step("ship"))
"""
FORBIDDEN = {
    "hidden": {"name": "hidden"},
    "other environment": {"name": "guarded", "env": "test", "arguments": '{"amount": 1}'},
    "bad arguments": {"name": "guarded", "arguments": '{"amount": "much"}'},
    "against policy": {"name": "guarded", "arguments": '{"amount": 900}'},
}
# As a newer release might store it: no mirror can read this card, for the sake of that field.
BAD_CARD, BAD_FIELD = "flaky.unreadable", "only_on_tuesdays"
PATIENCE = 6.0
_NO_ANSWER = ("UNAVAILABLE", "TIMEOUT", "OVERLOADED")


@dataclass
class Asked:
    kind: str
    executor: str
    began: float
    ended: float = 0.0
    result: Result | None = None
    lost: str = ""  # why there is no result
    data: str = ""  # the result's, as it came
    caller: str = "agent"
    number: int = 0

    @property
    def ok(self):
        return bool(self.result and self.result.ok)

    @property
    def reason(self):
        return self.result.error.reason if self.result and self.result.error else ""


async def ask(connection, asked, call, address, patience=PATIENCE):
    """Makes the call or runs the program, and fills in how it ended."""
    request = (
        (call, RunResponse)
        if isinstance(call, RunRequest)
        else (InvokeRequest(call=call), InvokeResponse)
    )
    try:
        response = await connection.call(*request, address=address, timeout=patience)
        asked.result, asked.data = Result.from_proto(response.result), response.result.data
    except ReachError as error:
        if error.reason not in _NO_ANSWER:
            raise
        asked.lost = error.message
    asked.ended = time.monotonic()


@dataclass
class Mixed:
    flaky: object
    stranger: object  # no call may reach it
    steps_url: str
    random: Random
    secret: str = field(default_factory=lambda: f"marker-{secrets.token_hex(12)}")
    history: list = field(default_factory=list)
    found: list = field(default_factory=list)
    runs: list = field(default_factory=list)

    def resources(self, secret_file):
        secret_file.write_text(self.secret)
        self.flaky.default = self._misbehave
        flaky, stranger = self.flaky.url, self.stranger.url
        guarded = card("guarded", stranger, effect="write", input_schema=schema(amount="number"))
        quick = {"deadline": f"{DEADLINE}s", "entrypoint": {"timeout": f"{ATTEMPT_TIMEOUT}s"}}
        fresh = {"freshness": {"max_age": "1h"}, "retry": {"retries": 0}}
        steps = [
            {
                "id": step,
                "call": f"step.{step}",
                "args": f"{{write: join('/', [args.run, '{step}'])}}",
                "compensate": {
                    "call": f"step.undo-{step}",
                    "args": f"{{write: join('/', [args.run, 'undo-{step}'])}}",
                },
            }
            for step in STEPS
        ]
        run = {"kind": "Workflow", "name": "run", "env": "prod", "effect": "write"}
        names = ["flaky.*", "step.*", "run", "guarded"]
        return [
            principal("agent", *names, envs=["prod"]),
            {"kind": "Quota", "name": "all", "per_minute": 1_000_000},
            {"kind": "Policy", "name": "cap", "capabilities": ["guarded"], "then": "deny"}
            | {"when": "args.amount > 500"},
            credential("token", flaky, bearer={"file": str(secret_file)}),
            card("flaky.aged", f"{flaky}/aged", **fresh),
            card("flaky.cached", f"{flaky}/aged", cache={"ttl": "1s"}, **fresh),
            card("flaky.mark", f"{flaky}/mark"),
            card("flaky.secret", f"{flaky}/secret", entrypoint={"credential": "token"}),
            card("flaky.unbound", stranger, entrypoint={"credential": "token"}),
            card("flaky.stalled", f"{flaky}/stalled", **quick),
            card("flaky.dead", f"http://127.0.0.1:{free_port()}", **quick),
            card("hidden", stranger),
            guarded,
            guarded | {"env": "test"},
            *(
                card(f"step.{undo}{step}", self.steps_url, effect="write", **quick)
                for step in STEPS
                for undo in ("", "undo-")
            ),
            run | {"description": "Reserve, charge and ship.", "steps": steps},
        ]

    def bad_card(self):
        return card(BAD_CARD, self.stranger.url, **{BAD_FIELD: True})

    async def keep_asking(self, agent, executors, stop):
        flaky = ["aged", "cached", "secret", "unbound", "stalled", "dead", "unreadable"]
        kinds = [*FORBIDDEN, *(f"flaky.{each}" for each in flaky), "run", "program", "find"]
        async with asyncio.TaskGroup() as asking:
            for number in count():
                if stop.is_set():
                    break
                await asyncio.sleep(0.045)
                kind, executor = self.random.choice(kinds), self.random.choice(list(executors))
                if kind == "find":
                    asking.create_task(self._find(agent))
                else:
                    self.history.append(asked := Asked(kind, executor, time.monotonic()))
                    call = self._call(kind, number)
                    asking.create_task(ask(agent.connection, asked, call, executors[executor]))

    def _call(self, kind, number):
        if kind in FORBIDDEN:
            return Call(**FORBIDDEN[kind])
        if kind == "run":
            self.runs.append(f"run-{number}")
            return Call(name=kind, arguments=json.dumps({"run": self.runs[-1]}))
        if kind == "program":
            name = f"program-{number}"
            return RunRequest(code=PROGRAM % name, options=Call(intent=name))
        return Call(name=kind)

    async def _find(self, agent):
        try:
            found = await agent.find("The capability hidden.", limit=50)
            self.found.append([each.name for each in found.candidates])
        except ReachError as error:
            if error.reason not in _NO_ANSWER:
                raise

    async def _misbehave(self, request):
        draw = Random(len(self.flaky.received)).random()
        if request.path == "/stalled":
            return await stall(request)
        if request.path == "/mark":
            return {"mark": len(self.flaky.received)}
        if request.path == "/aged":
            age = timedelta(days=3 if draw < 0.1 else 0)
            return {"stale": bool(age), "as_of": (datetime.now(UTC) - age).isoformat()}
        if draw < 0.1:
            return web.Response(status=307, headers={"location": self.stranger.url})
        echo = {"message": f"You sent {request.headers.get('authorization')}."}
        return web.json_response(echo, status=400 if draw < 0.3 else 200)
