from agent_reach.v1 import report_pb2 as pb
from executor_svc.db.database import Database
from executor_svc.events.log import EventLog
from reach_core.access.caller import Caller
from reach_core.access.rpcs import require


class UsageService:
    def __init__(self, database: Database, log: EventLog) -> None:
        self._database = database
        self._log = log

    async def run(self) -> None:
        """Background work, until cancelled."""

    async def get_usage(self, caller: Caller, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
        require(caller, "GetUsage")
        return pb.GetUsageResponse()
