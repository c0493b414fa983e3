"""MCP servers as providers.

The SDK gives the protocol's constants and header rules. Its transports are not used: they follow
redirects, cannot say whether a request left, and hand a command the executor's variables.
"""

from executor_svc.adapters.base import Adapter
from executor_svc.adapters.mcp.adapter import McpAdapter
from executor_svc.egress.guard import Guard
from reach_core.catalog.mirror import Mirror


def make_adapter(guard: Guard, mirror: Mirror) -> Adapter:
    return McpAdapter(guard, mirror)
