"""The cost of one REST read on each of Reach's interfaces, beside FastMCP."""

import json
import os

from agent_reach.v1.call_pb2 import OUTCOME_OK, Call
from agent_reach.v1.executor_pb2 import InvokeRequest, InvokeResponse
from benchmarks import peer
from benchmarks.load import GrpcLoad, HttpLoad, mcp_load
from benchmarks.reach import start_reach
from benchmarks.report import Report
from benchmarks.rig import Rig, program
from benchmarks.rounds import Contender, compare
from benchmarks.stock import ANSWER_TEXT, ARGUMENTS, NAME, start_provider


def run(rig: Rig) -> Report:
    for needed in ("wrk", "h2load"):
        program(needed)
    provider = start_provider(rig)
    fastmcp = peer.start_fastmcp(rig, provider.openapi())
    reach = start_reach(rig, "up")
    key = reach.admit_agent(provider.card())

    baseline = Contender(
        f"FastMCP {peer.VERSION}",
        fastmcp.pid,
        mcp_load(fastmcp.url, fastmcp.token, NAME, ARGUMENTS, ANSWER_TEXT),
    )
    invoke = GrpcLoad(
        reach.grpc,
        "/agent_reach.v1.ExecutorService/Invoke",
        key,
        InvokeRequest(call=Call(name=NAME, arguments=json.dumps(ARGUMENTS))),
        _holds_the_stock,
    )
    post = HttpLoad(
        f"{reach.http}/v1/call/{NAME}", key, ARGUMENTS, ['"outcome":"OK"', f'"data":{ANSWER_TEXT}']
    )
    ours = [
        Contender("gRPC Invoke", reach.pid, invoke, target=4),
        Contender("POST /v1/call", reach.pid, post, target=6),
    ]
    what = "one REST read through `reach up`"
    if model := os.environ.get("REACH_ROUTER_MODEL"):
        what += f" with REACH_ROUTER_MODEL={model}"
    return compare(rig, provider, what, baseline, ours)


def _holds_the_stock(answer: bytes) -> bool:
    result = InvokeResponse.FromString(answer).result
    return result.outcome == OUTCOME_OK and result.data == ANSWER_TEXT
