"""The executor, free of any transport."""

import asyncio
from time import monotonic

from agent_reach.errors import ReachError, Reason
from agent_reach.results import Result
from agent_reach.v1 import executor_pb2 as pb
from executor_svc.adapters.base import Adapter
from executor_svc.adapters.http import HttpAdapter
from executor_svc.call import Call
from executor_svc.delivery.courier import Courier
from executor_svc.delivery.sender import Sender
from executor_svc.pipeline import Pipeline
from executor_svc.probes import probe
from reach_core.access.caller import Caller
from reach_core.access.rpcs import require
from reach_core.catalog.mirror import Mirror
from reach_core.ports import Invocation

_TIDY_INTERVAL = 60.0


class ExecutorService:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._adapters: dict[str, Adapter] = {"http": HttpAdapter()}
        self._sender = Sender(self._adapters)
        self._courier = Courier(mirror, self._sender)
        self._pipeline = Pipeline(mirror, self._courier)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_INTERVAL)
            self._courier.lanes.forget_idle(monotonic())

    async def close(self) -> None:
        await self._pipeline.finish_writes()
        for adapter in self._adapters.values():
            await adapter.close()

    async def invoke(self, caller: Caller, call: Invocation) -> Result:
        require(caller, "Invoke")
        return await self._pipeline.run(Call(caller, call))

    async def probe(self, caller: Caller, request: pb.ProbeRequest) -> pb.ProbeResponse:
        require(caller, "Probe")
        catalog, ref = self._mirror.catalog, request.target
        if (target := catalog.target(ref)) is None:
            raise ReachError(Reason.NOT_FOUND, "This executor does not know that target.")
        scope = catalog.scope(ref.workspace, ref.env)
        return await probe(self._sender, scope, target, business=request.business)

    async def await_revision(
        self, caller: Caller, request: pb.AwaitRevisionRequest
    ) -> pb.AwaitRevisionResponse:
        require(caller, "AwaitRevision")
        catalog = await self._mirror.reached(request.revision)
        if request.drain_instance:
            await self._courier.lanes.drained(request.drain_instance)
        return pb.AwaitRevisionResponse(revision=catalog.revision)
