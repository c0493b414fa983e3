"""The cost of one REST call on each of Reach's interfaces, beside FastMCP."""

import json
import os

from agent_reach.tools import alias
from agent_reach.v1.call_pb2 import OUTCOME_OK, Call, Result
from agent_reach.v1.executor_pb2 import (
    InvokeBatchRequest,
    InvokeBatchResponse,
    InvokeRequest,
    InvokeResponse,
)
from benchmarks import peer
from benchmarks.load import GrpcLoad, HttpLoad, mcp_load
from benchmarks.reach import start_reach
from benchmarks.report import Report
from benchmarks.rig import Rig, program
from benchmarks.rounds import Contender, compare
from benchmarks.stock import ANSWER_TEXT, ARGUMENTS, NAME, WRITE_NAME, start_provider

_BATCH = 32
_EXECUTOR = "/agent_reach.v1.ExecutorService"


def run(rig: Rig) -> Report:
    for needed in ("wrk", "h2load"):
        program(needed)
    provider = start_provider(rig)
    fastmcp = peer.start_fastmcp(rig, provider.openapi())
    reach = start_reach(rig, "up")
    key = reach.admit_agent(provider.card(), provider.write_card())

    baseline = Contender(
        f"FastMCP {peer.VERSION}",
        fastmcp.pid,
        mcp_load(fastmcp.url, fastmcp.token, NAME, ARGUMENTS, ANSWER_TEXT),
    )

    def invoke(name: str) -> GrpcLoad:
        request = InvokeRequest(call=_call(name))
        return GrpcLoad(reach.grpc, f"{_EXECUTOR}/Invoke", key, request, _is_right)

    reads = InvokeBatchRequest(calls=[_call(NAME)] * _BATCH)
    batch = GrpcLoad(reach.grpc, f"{_EXECUTOR}/InvokeBatch", key, reads, _are_all_right)
    post = HttpLoad(
        f"{reach.http}/v1/call/{NAME}", key, ARGUMENTS, ['"outcome":"OK"', f'"data":{ANSWER_TEXT}']
    )
    report = f'{{"outcome":"OK","data":{ANSWER_TEXT}'
    tool = mcp_load(f"{reach.http}/mcp", key, alias(NAME), ARGUMENTS, report)
    ours = [
        Contender("gRPC Invoke", reach.pid, invoke(NAME), target=4),
        Contender(
            f"InvokeBatch of {_BATCH}", reach.pid, batch, target=10, calls_per_request=_BATCH
        ),
        Contender("gRPC durable write", reach.pid, invoke(WRITE_NAME), target=2),
        Contender("POST /v1/call", reach.pid, post, target=6),
        Contender("MCP tools/call", reach.pid, tool, target=3),
    ]
    what = "one REST read (or write, where named) through `reach up`"
    if model := os.environ.get("REACH_ROUTER_MODEL"):
        what += f" with REACH_ROUTER_MODEL={model}"
    return compare(rig, provider, what, baseline, ours)


def _call(name: str) -> Call:
    return Call(name=name, arguments=json.dumps(ARGUMENTS))


def _is_right(answer: bytes) -> bool:
    return _holds_the_stock(InvokeResponse.FromString(answer).result)


def _are_all_right(answer: bytes) -> bool:
    results = InvokeBatchResponse.FromString(answer).results
    return len(results) == _BATCH and all(map(_holds_the_stock, results))


def _holds_the_stock(result: Result) -> bool:
    return result.outcome == OUTCOME_OK and result.data == ANSWER_TEXT and not result.replayed
