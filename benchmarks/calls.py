"""The cost of one REST call on each of Reach's interfaces, beside FastMCP."""

import json
import os

from agent_reach.tools import alias
from agent_reach.v1.call_pb2 import Call
from agent_reach.v1.executor_pb2 import (
    InvokeBatchRequest,
    InvokeBatchResponse,
)
from benchmarks import peer
from benchmarks.load import EXECUTOR, GrpcLoad, HttpLoad, mcp_load
from benchmarks.reach import start_reach
from benchmarks.report import Report
from benchmarks.rig import Rig, program
from benchmarks.rounds import Contender, compare
from benchmarks.stock import ANSWER_TEXT, ARGUMENTS, NAME, WRITE_NAME, is_fresh, start_provider

_BATCH = 32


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
    reads = InvokeBatchRequest(calls=[Call(name=NAME, arguments=json.dumps(ARGUMENTS))] * _BATCH)
    batch = GrpcLoad(reach.grpc, f"{EXECUTOR}/InvokeBatch", key, reads, _are_all_right)
    post = HttpLoad(
        f"{reach.http}/v1/call/{NAME}", key, ARGUMENTS, ['"outcome":"OK"', f'"data":{ANSWER_TEXT}']
    )
    report = f'{{"outcome":"OK","data":{ANSWER_TEXT}'
    tool = mcp_load(f"{reach.http}/mcp", key, alias(NAME), ARGUMENTS, report)
    ours = [
        Contender("gRPC Invoke", reach.pid, reach.invoking(key, NAME), target=4),
        Contender(
            f"InvokeBatch of {_BATCH}", reach.pid, batch, target=10, calls_per_request=_BATCH
        ),
        Contender("gRPC durable write", reach.pid, reach.invoking(key, WRITE_NAME), target=2),
        Contender("POST /v1/call", reach.pid, post, target=6),
        Contender("MCP tools/call", reach.pid, tool, target=3),
    ]
    what = "one REST read (or write, where named) through `reach up`"
    if model := os.environ.get("REACH_ROUTER_MODEL"):
        what += f" with REACH_ROUTER_MODEL={model}"
    return compare(rig, provider, what, baseline, ours)


def _are_all_right(answer: bytes) -> bool:
    results = InvokeBatchResponse.FromString(answer).results
    return len(results) == _BATCH and all(map(is_fresh, results))
