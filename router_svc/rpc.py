"""The router over gRPC."""

from agent_reach.v1 import router_pb2 as pb
from agent_reach.v1.simulation_pb2 import SimulateRequest, SimulateResponse
from reach_core.access.authenticator import Authenticator
from reach_core.catalog.caller import Caller
from reach_core.serving.handlers import Context, Servicer, unary
from router_svc.service import RouterService


class RouterRpc(Servicer):
    def __init__(self, authenticator: Authenticator, service: RouterService) -> None:
        super().__init__(authenticator)
        self._service = service

    @unary
    async def Route(self, caller: Caller, request: pb.RouteRequest, _: Context) -> pb.RouteResponse:
        return await self._service.route(caller, request)

    @unary
    async def ListTools(
        self, caller: Caller, request: pb.ListToolsRequest, _: Context
    ) -> pb.ListToolsResponse:
        return await self._service.list_tools(caller, request)

    @unary
    async def AwaitIndex(
        self, caller: Caller, request: pb.AwaitIndexRequest, _: Context
    ) -> pb.AwaitIndexResponse:
        return await self._service.await_index(caller, request)

    @unary
    async def Simulate(
        self, caller: Caller, request: SimulateRequest, _: Context
    ) -> SimulateResponse:
        return await self._service.simulate(caller, request)

    @unary
    async def FindDuplicates(
        self, caller: Caller, request: pb.FindDuplicatesRequest, _: Context
    ) -> pb.FindDuplicatesResponse:
        return await self._service.find_duplicates(caller, request)
