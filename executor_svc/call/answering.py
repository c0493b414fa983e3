"""A caller's call: through the gate and the pipeline, and then into the form that it asked for."""

import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

from agent_reach.results import Result
from executor_svc.admission.gate import Gate
from executor_svc.call.pipeline import Pipeline
from executor_svc.call.streaming import ItemBatcher, Items
from executor_svc.context import Call
from executor_svc.results.service import ResultService


@dataclass(slots=True)
class Answering:
    gate: Gate
    pipeline: Pipeline
    results: ResultService

    async def answer(self, call: Call, *, by_grpc: bool = False) -> Result:
        result = await self.gate.run(call, self.pipeline.run, by_grpc=by_grpc)
        caller, card, invocation = call.caller, call.card, call.invocation
        card = None if invocation.program else card  # its own card says nothing of its answer
        if self.results.is_ready(caller, card, result, invocation.view):
            return result
        left = invocation.transport_timeout
        deadline = math.inf if left is None else call.started + left
        name = card.reference if card else ""
        presenting = self.results.present(caller, name, result, invocation.view, deadline)
        if call.on_hang_up:  # the ledger must still learn if this caller never gets the result
            presenting = self.pipeline.claims.outlasting_caller(call, presenting)
        return await presenting

    def stream(self, call: Call, window: float) -> AsyncGenerator[Items, None]:
        outlet = ItemBatcher(window)

        async def emit(item: Any, max_bytes: int) -> None:
            await outlet.put(await self.results.present_item(call, item, max_bytes))

        call.emit = emit
        return outlet.stream(self.answer(call, by_grpc=True))
