"""Each kind of entrypoint, checked and compiled. Free of I/O, and of any driver."""

from collections.abc import Callable

from agent_reach.resources import Capability, Entrypoint
from reach_core.catalog.transports.a2a import A2aPlan
from reach_core.catalog.transports.grpc import GrpcPlan
from reach_core.catalog.transports.http import HttpPlan
from reach_core.catalog.transports.mcp import McpPlan
from reach_core.catalog.transports.nats import NatsPlan
from reach_core.catalog.transports.plan import Plan
from reach_core.catalog.transports.prompt import PromptPlan
from reach_core.catalog.transports.sheet import SheetPlan
from reach_core.catalog.transports.sql import SqlPlan

PLANS: dict[str, Callable[[Capability, Entrypoint], Plan]] = {
    "http": HttpPlan,
    "grpc": GrpcPlan,
    "mcp": McpPlan,
    "sql": SqlPlan,
    "nats": NatsPlan,
    "sheet": SheetPlan,
    "prompt": PromptPlan,
    "a2a": A2aPlan,
}
