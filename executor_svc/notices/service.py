from agent_reach.v1 import alert_pb2 as pb
from executor_svc.egress.guard import Guard
from reach_core.access.caller import Caller
from reach_core.access.rpcs import require
from reach_core.catalog.mirror import Mirror


class NoticeService:
    def __init__(self, mirror: Mirror, guard: Guard) -> None:
        self._mirror = mirror
        self._guard = guard

    async def close(self) -> None:
        pass

    async def notify(self, caller: Caller, request: pb.NotifyRequest) -> pb.NotifyResponse:
        require(caller, "Notify")
        return pb.NotifyResponse()

    async def list_expiries(
        self, caller: Caller, request: pb.ListExpiriesRequest
    ) -> pb.ListExpiriesResponse:
        require(caller, "ListExpiries")
        return pb.ListExpiriesResponse()
