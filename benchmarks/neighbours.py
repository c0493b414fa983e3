"""What one workspace's worst input costs another workspace on the same server.

To add a neighbour, write a function like `_large_xml` and list it in `NEIGHBOURS`.
"""

import socket
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from threading import Event
from typing import Any, cast

import grpc
import httpx

from agent_reach import Client, ReachError, jsontext
from agent_reach.connection import CHANNEL_OPTIONS
from agent_reach.login import WORKSPACE
from agent_reach.results import Result
from agent_reach.v1.call_pb2 import Call
from agent_reach.v1.executor_pb2 import InvokeBatchRequest, InvokeBatchResponse
from benchmarks import stock
from benchmarks.load import EXECUTOR
from benchmarks.reach import Reach, start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import Rig, free_port, progress

_LARGE = 15 * 2**20
_MOST_WAIT_MS, _MOST_GROWTH_MIB = 1000, 300
_PAUSE = 0.02
_COLUMNS = [
    Column("name", "Neighbour"),
    Column("got", "It got"),
    Column("seconds", "In s", "{:.1f}"),
    Column("calls", "Other's\ncalls"),
    Column("lost", "Lost"),
    Column("worst_ms", "Worst\nms", "{:,.0f}"),
    Column("growth_mib", "RSS growth\nMiB", "{:,.0f}"),
]


@dataclass(frozen=True)
class Neighbour:
    """An admin of the workspace that misbehaves."""

    rig: Rig
    provider: stock.Provider
    client: Client
    reach: Reach
    workspace: str

    def serve(self, file: str, body: str, **card: Any) -> str:
        """Apply a read that is answered with `body`, and return its name."""
        (folder := self.rig.folder / "files").mkdir(exist_ok=True)
        (folder / file).write_text(body)
        name, http = Path(file).stem, {"url": f"{self.provider.url}/files/{file}"}
        own = {"name": name, "input_schema": {}, "entrypoints": [{"http": http}]}
        self.client.apply([self.provider.card() | own | card])
        return name


# What is measured. The function that returns it has set it up.
Load = Callable[[], list[Result]]


def _recursive_filter(neighbour: Neighbour) -> Load:
    inner = {"$ref": "#/$defs/filter"}
    parts = {"type": "array", "items": inner}
    branches = [
        {"properties": {"op": {"const": op}, "of": parts}, "required": ["op", "of"]}
        for op in ("and", "or", "not")
    ]
    leaf = {"properties": {"field": {"type": "string"}, "is": {}}, "required": ["field", "is"]}
    schema = {"properties": {"filter": inner}, "$defs": {"filter": {"anyOf": [*branches, leaf]}}}
    name = neighbour.serve("filter.json", "{}", input_schema=schema)
    value: dict[str, Any] = {"is": 1}
    for _ in range(9):
        value = {"op": "not", "of": [value]}
    return lambda: [neighbour.client.call(name, {"filter": value})]


def _wrong_choices(neighbour: Neighbour) -> Load:
    codes = {"type": "array", "items": {"enum": [f"code-{n}" for n in range(1000)]}}
    name = neighbour.serve("codes.json", "{}", input_schema={"properties": {"codes": codes}})
    return lambda: [neighbour.client.call(name, {"codes": ["wrong"] * 20_000})]


def _json_rows(size: int) -> str:
    return f"[{','.join([stock.ANSWER_TEXT] * (size // (len(stock.ANSWER_TEXT) + 1)))}]"


def _broken_schema(neighbour: Neighbour) -> Load:
    row = {"properties": {"sku": {"type": "integer"}}, "required": ["price"]}
    name = neighbour.serve("drift.json", _json_rows(_LARGE), output_schema={"items": row})
    return lambda: [neighbour.client.call(name)]


def _doubling_select(neighbour: Neighbour) -> Load:
    result = {"select": " | ".join(["[@,@]"] * 30)}
    name = neighbour.serve("doubling.json", stock.ANSWER_TEXT, result=result)
    return lambda: [neighbour.client.call(name)]


def _large_xml(neighbour: Neighbour) -> Load:
    row = "<row><sku>A-1001</sku><stock>42</stock><warehouse>east</warehouse></row>"
    body = f"<rows>{row * (_LARGE // len(row))}</rows>"
    name = neighbour.serve("export.xml", body, deadline="60s")

    def load() -> list[Result]:
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(neighbour.client.call, [name] * 8))

    return load


def _two_lists(item: str, count: int) -> Callable[[Neighbour], Load]:
    def prepare(neighbour: Neighbour) -> Load:
        body = f"[{','.join([item] * count)}]"
        name = neighbour.serve("dense.json", body, deadline="60s")
        return lambda: neighbour.client.batch([(name, {"copy": 1}), (name, {"copy": 2})])

    return prepare


def _quoted_numbers(neighbour: Neighbour) -> Load:
    ids = {"items": {"type": "integer"}}
    schema: dict[str, Any] = {"properties": {"ids": ids} | {name: {} for name in stock.ARGUMENTS}}
    neighbour.client.apply([neighbour.provider.write_card() | {"input_schema": schema}])
    return lambda: [
        neighbour.client.call(stock.WRITE_NAME, stock.ARGUMENTS | {"ids": ["1"] * 50_000})
    ]


def _large_for_a_model(neighbour: Neighbour) -> Load:
    name = neighbour.serve("model.json", _json_rows(_LARGE), deadline="60s")

    def preview_and_count(_: int) -> Result:
        first = neighbour.client.call(name, for_model=True)
        if first.more is None:
            return first
        return neighbour.client.read_result(first.more.handle, select="length(@)")

    def load() -> list[Result]:
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(preview_and_count, range(4)))

    return load


def _large_batch(neighbour: Neighbour) -> Load:
    name = neighbour.serve("page.json", _json_rows(2**20))
    neighbour.client.apply([neighbour.provider.write_card()])
    reads: list[tuple[str, dict[str, Any]]] = [(name, {})] * 99
    return lambda: neighbour.client.batch([(stock.WRITE_NAME, stock.ARGUMENTS), *reads])


def _many(client: Client, name: str, count: int, **options: Any) -> list[Result]:
    def call(shelf: int) -> Result:
        return client.call(name, stock.ARGUMENTS | {"shelf": shelf}, **options)

    with ThreadPoolExecutor(100) as threads:
        return list(threads.map(call, range(count)))


def _review(name: str) -> dict[str, Any]:
    return {"kind": "Policy", "name": "review", "capabilities": [name], "then": "approve"}


def _parked_calls(neighbour: Neighbour) -> Load:
    neighbour.client.apply([neighbour.provider.write_card(), _review(stock.WRITE_NAME)])
    return lambda: _many(neighbour.client, stock.WRITE_NAME, 3000)


def _lock_waiters(neighbour: Neighbour) -> Load:
    neighbour.client.apply([neighbour.provider.write_card() | {"lock": "sku"}])
    return lambda: _many(neighbour.client, stock.WRITE_NAME, 500)


def _approval_behind_deferred_calls(neighbour: Neighbour) -> Load:
    """The load is the approval, so its time is how long the approved call took."""
    admin, write = neighbour.client, neighbour.provider.write_card()
    port, agent = free_port(), {"kind": "Principal", "name": "agent", "allow": ["*"]}
    slow = {"name": "slow", "entrypoints": [{"http": {"url": f"http://127.0.0.1:{port}"}}]}
    admin.apply([write, write | slow | {"deadline": "5s"}, _review(stock.WRITE_NAME), agent])
    _many(admin, "slow", 320, defer=30)
    listener = socket.create_server(("127.0.0.1", port), backlog=512)
    listener.settimeout(30)
    answered = 0
    while answered < 8:  # enough for the queue to widen; the rest get no answer
        with listener.accept()[0] as connection:
            if connection.recv(65536):  # a ping sends nothing
                connection.sendall(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
                answered += 1
    time.sleep(2)
    with Client(neighbour.reach.grpc, admin.create_api_key("agent")) as client:
        parked = client.call(stock.WRITE_NAME, stock.ARGUMENTS)

    def load() -> list[Result]:
        with listener:
            admin.approve(parked.call_id)
            return [admin.wait(parked.call_id)]

    return load


def _large_items(neighbour: Neighbour) -> Load:
    item = f"[{','.join(['1.10'] * 200_000)}]\n"
    name = neighbour.serve("items.ndjson", item * 3, deadline="60s")

    def load() -> list[Result]:
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(neighbour.client.call, [name] * 8))

    return load


def _whole_messages(
    address: str, login: dict[str, str], writes: list[dict[str, Any]], rpc: str
) -> Load:
    """One for each write, encoded beforehand: the other workspace's client shares this process."""
    calls = (
        Call(name=stock.WRITE_NAME, arguments=jsontext.encode(each).decode()) for each in writes
    )
    # On the wire, a batch of one call and its answer are the same as those of `Invoke`.
    requests = [InvokeBatchRequest(calls=[call]).SerializeToString() for call in calls]

    def load() -> list[Result]:
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            send: Any = channel.unary_unary(f"{EXECUTOR}/{rpc}")
            sent = [send.future(each, 120, tuple(login.items())) for each in requests]
            answers = [InvokeBatchResponse.FromString(each.result()) for each in sent]
        return [Result.from_proto(each.results[0]) for each in answers]

    return load


def _uploads(
    *, over_http: bool = False, rpc: str = "", parked: bool = False
) -> Callable[[Neighbour], Load]:
    def prepare(neighbour: Neighbour) -> Load:
        card, name = neighbour.provider.write_card(), stock.WRITE_NAME
        card["input_schema"]["properties"]["scan"] = {"type": "string"}
        card["entrypoints"][0]["http"] |= {
            "body": "multipart/form-data",
            "arguments": {"scan": {"to": "body", "file": True}},
        }
        neighbour.client.apply([card, *[_review(name)] * parked])
        login = {
            "authorization": f"Bearer {neighbour.reach.admin_key}",
            WORKSPACE: neighbour.workspace,
        }
        scan = b64encode(Random(0).randbytes(25 * 2**20)).decode()

        calls = [stock.ARGUMENTS | {"shelf": shelf, "scan": scan} for shelf in range(12)]
        if rpc:
            return _whole_messages(neighbour.reach.grpc, login, calls, rpc)

        def upload(arguments: dict[str, Any]) -> Result:
            if not over_http:
                return neighbour.client.call(name, arguments)
            answer = httpx.post(
                f"{neighbour.reach.http}/v1/call/{name}",
                content=jsontext.encode(arguments),
                headers=login,
                timeout=120,
                trust_env=False,
            )
            return cast(Result, jsontext.decoder(Result)(answer.content))

        def load() -> list[Result]:
            with ThreadPoolExecutor(12) as threads:
                return list(threads.map(upload, calls))

        return load

    return prepare


NEIGHBOURS: dict[str, Callable[[Neighbour], Load]] = {
    "A recursive filter, 9 deep": _recursive_filter,
    "20,000 wrong enum values": _wrong_choices,
    "`select` of 30 `[@,@]`": _doubling_select,
    "15 MiB against its schema": _broken_schema,
    "Eight 15 MiB XML answers": _large_xml,
    "Two 15 MiB lists of `{}`": _two_lists("{}", _LARGE // 3),
    "Two of 790,000 small objects": _two_lists('{"a":1}', 790_000),
    "50,000 numbers in quotes": _quoted_numbers,
    "Four 15 MiB answers by handle": _large_for_a_model,
    "Eight streams of 1 MiB items": _large_items,
    "A write, 99 reads of 1 MiB": _large_batch,
    "12 uploads of 25 MiB": _uploads(),
    "The same over HTTP": _uploads(over_http=True),
    "The same in 12 batches": _uploads(rpc="InvokeBatch"),
    "The same by raw `Invoke`": _uploads(rpc="Invoke"),
    "The same, parked": _uploads(parked=True),
    "3,000 parked calls": _parked_calls,
    "500 writes under one lock": _lock_waiters,
    "Approved behind 320 deferred": _approval_behind_deferred_calls,
}


def run(rig: Rig) -> Report:
    provider = stock.start_provider(rig)
    reach = start_reach(rig, "up", model="none")
    key = reach.admit_agent(provider.card(), provider.write_card())
    rows: list[dict[str, Any]] = []
    for number, (name, prepare) in enumerate(NEIGHBOURS.items()):
        progress(name)
        workspace = f"neighbour{number}"
        with Client(reach.grpc, reach.admin_key) as admin:
            admin.apply([{"kind": "Workspace", "name": workspace, "egress": ["127.0.0.0/8"]}])
        with (
            Client(reach.grpc, reach.admin_key, workspace=workspace) as client,
            Client(reach.grpc, key) as other,
        ):
            load = prepare(Neighbour(rig, provider, client, reach, workspace))
            rows.append({"name": name} | _measure(reach, other, load))
    warnings = [
        f"{row['name']}: a call was lost or waited 1 s, or RSS grew by {_MOST_GROWTH_MIB} MiB."
        for row in rows
        if row["lost"] or row["worst_ms"] >= _MOST_WAIT_MS or row["growth_mib"] >= _MOST_GROWTH_MIB
    ]
    method = "`reach up` on one core. Beside each neighbour, another workspace reads and writes."
    return Report(method, _COLUMNS, rows, warnings)


def _measure(reach: Reach, other: Client, load: Load) -> dict[str, Any]:
    _call_until(other, ended := Event(), most=1)  # connects
    before = _memory_mib(reach.pid, "VmRSS")
    Path(f"/proc/{reach.pid}/clear_refs").write_text("5")  # resets the peak
    with ThreadPoolExecutor(1) as thread:
        calling, began = thread.submit(_call_until, other, ended), time.perf_counter()
        try:
            got = Counter(str(each.error.reason if each.error else each.outcome) for each in load())
        except ReachError as error:
            got = Counter([f"raised {error.reason}"])
        finally:
            ended.set()
        seconds = time.perf_counter() - began
    calls = calling.result()
    return {
        "got": ", ".join(f"{count} {what}" for what, count in got.items()),
        "seconds": seconds,
        "calls": len(calls),
        "lost": sum(not is_right for is_right, _ in calls),
        "worst_ms": max(waited for _, waited in calls) * 1000,
        "growth_mib": _memory_mib(reach.pid, "VmHWM") - before,
    }


def _call_until(client: Client, ended: Event, most: int = 100_000) -> list[tuple[bool, float]]:
    """For each read and write, whether it was answered rightly, and in how many seconds."""
    calls = []
    for _ in range(most):
        for name in (stock.NAME, stock.WRITE_NAME):
            began, is_right = time.perf_counter(), False
            with suppress(ReachError):
                is_right = client.call(name, stock.ARGUMENTS).data == stock.ANSWER
            calls.append((is_right, time.perf_counter() - began))
        if ended.wait(_PAUSE):
            break
    return calls


def _memory_mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024
