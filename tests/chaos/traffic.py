"""Impatient clients that repeat themselves, and the history of what they were told."""

import asyncio
import json
from dataclasses import dataclass
from random import Random

from agent_reach import ReachError
from agent_reach.results import Outcome, Result
from agent_reach.v1.call_pb2 import Call
from agent_reach.v1.executor_pb2 import InvokeRequest, InvokeResponse
from tests.chaos.faults import DEADLINE

CLIENTS = 32
_PATIENCE = DEADLINE + 0.8
_TRIES = 8


@dataclass
class Told:
    """One call, as its client saw it."""

    write: int
    trace_id: str
    executor: str = ""
    manner: str = "plain"
    result: Result | None = None  # None: it hung up, or the executor was gone


class Write:
    """One thing that a client wants done once, however often it asks."""

    def __init__(self, seed, number, cards):
        self.number = number
        self.random = Random(f"{seed}/{number}")
        self.call = Call(
            name=self.random.choice(cards),
            arguments=json.dumps({"write": number}),
            idempotency_key=f"write-{number}" if self.random.random() < 0.6 else "",
        )


class Traffic:
    def __init__(self, connection, executors):
        """`executors` maps names to addresses."""
        self.history = []
        self.in_flight = {}
        self._connection = connection
        self._executors = executors

    async def send(self, writes):
        await self._each(writes, self._send)

    async def repeat_some(self, writes):
        chosen = [each for each in writes if each.random.random() < 0.4]
        await self._each(chosen, lambda write: self._insist(write, "later duplicate"))

    async def _each(self, writes, act):
        remaining = iter(writes)

        async def client():
            for write in remaining:
                await act(write)

        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    async def _send(self, write):
        draw = write.random.random()
        if draw < 0.15:
            await self._call(write, self._pick(write), "cancelled", write.random.uniform(0, 0.05))
            await self._insist(write, "retry")
        elif draw < 0.35:
            await asyncio.gather(*(self._insist(write, "concurrent duplicate") for _ in range(3)))
        elif (result := await self._insist(write, "plain")) and not result.ok:
            await self._insist(write, "retry")

    async def _insist(self, write, manner):
        """Ask until there is a verdict, turning to another executor when one is silent."""
        executor = self._pick(write)
        for _ in range(_TRIES):
            result = await self._call(write, executor, manner, _PATIENCE)
            if result and result.outcome is not Outcome.PENDING:
                return result
            if result is None:
                executor = next(name for name in self._executors if name != executor)
            manner = "retry"
        return None

    def _pick(self, write):
        return write.random.choice(list(self._executors))

    async def _call(self, write, executor, manner, patience):
        trace_id = f"{len(self.history) + 1:032x}"
        told = self.in_flight[trace_id] = Told(write.number, trace_id, executor, manner)
        self.history.append(told)
        try:
            async with asyncio.timeout(patience):
                response = await self._connection.call(
                    InvokeRequest(call=write.call),
                    InvokeResponse,
                    traceparent=f"00-{trace_id}-{'1' * 16}-00",
                    address=self._executors[executor],
                )
            told.result = Result.from_proto(response.result)
        except TimeoutError:
            pass
        except ReachError as error:
            if error.reason != "UNAVAILABLE":
                raise
        finally:
            del self.in_flight[trace_id]
        return told.result
