from typing import Any

from agent_reach.v1 import report_pb2 as pb
from prober_svc.context import ProberContext
from reach_core.access.caller import Caller
from reach_core.access.rpcs import require


class ReportService:
    def __init__(self, context: ProberContext) -> None:
        self._context = context

    async def get_report(
        self, caller: Caller, request: pb.GetReportRequest
    ) -> pb.GetReportResponse:
        require(caller, "GetReport")
        return pb.GetReportResponse()

    async def weekly(self, workspace: str, owner: str) -> dict[str, Any]:
        """The last seven days as `reach report --json` prints them; an empty owner means all."""
        return {}
