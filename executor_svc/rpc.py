"""The executor over gRPC."""

from agent_reach.durations import to_seconds
from agent_reach.v1 import call_pb2
from agent_reach.v1 import executor_pb2 as pb
from executor_svc.service import ExecutorService
from reach_core.access.caller import Caller
from reach_core.access.gate import Gate
from reach_core.ports import Invocation
from reach_core.serving.handlers import Context, Servicer, metadata, unary

# Of the RPC's deadline, kept back so that the result arrives before it.
_RETURN_TRIP = 0.05


class ExecutorRpc(Servicer):
    def __init__(self, gate: Gate, service: ExecutorService) -> None:
        super().__init__(gate)
        self._service = service

    @unary
    async def Invoke(
        self, caller: Caller, request: pb.InvokeRequest, context: Context
    ) -> pb.InvokeResponse:
        result = await self._service.invoke(caller, _invocation(request.call, context))
        response = pb.InvokeResponse()
        result.fill(response.result)
        return response

    @unary
    async def Probe(self, caller: Caller, request: pb.ProbeRequest, _: Context) -> pb.ProbeResponse:
        return await self._service.probe(caller, request)

    @unary
    async def AwaitRevision(
        self, caller: Caller, request: pb.AwaitRevisionRequest, _: Context
    ) -> pb.AwaitRevisionResponse:
        return await self._service.await_revision(caller, request)


def _invocation(call: call_pb2.Call, context: Context) -> Invocation:
    timeout: float | None = context.time_remaining()
    if timeout is not None:
        timeout = max(timeout - _RETURN_TRIP, timeout / 2)
    if call.HasField("timeout"):
        asked = to_seconds(call.timeout)
        timeout = asked if timeout is None else min(asked, timeout)
    return Invocation(
        call.name,
        call.arguments,
        call.env,
        call.idempotency_key,
        timeout,
        call.intent,
        metadata(context, "traceparent"),
    )
