"""Making the calls of a program's round: plain reads at once, and the rest as steps."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import time
from typing import Any

from agent_reach.content import text_of
from agent_reach.results import Outcome
from agent_reach.tools import resolve
from executor_svc.context import Call, RunCall, began_at
from executor_svc.db.tables import calls as calls_table
from executor_svc.events.audit import shown_arguments
from executor_svc.ledger import queries
from executor_svc.ledger.row import Row
from executor_svc.ledger.writer import Ledger
from executor_svc.runs.programs import limits, records
from executor_svc.runs.programs.records import Read
from executor_svc.runs.programs.replay import Answer, answer_in, answer_of
from executor_svc.runs.programs.sandbox import Asked
from executor_svc.tasks import OwnedTasks
from reach_core import uploads
from reach_core.access.identity import caller_of
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.programs import PROGRAM
from reach_core.executor_api import Invocation

# Other writes wait while a transaction is written, so one holds about this much at most.
_TRANSACTION_BYTES = 2 * 1024 * 1024


class MustWait(Exception):
    """The execution stops here, to be replayed: a step has not ended, or the lease is lost."""


class MustYield(Exception):
    """The same, because other programs wait for its worker."""


@dataclass(frozen=True, slots=True)
class Services:
    """What programs use of the executor."""

    mirror: Mirror
    ledger: Ledger
    tasks: OwnedTasks
    # These take a read through the gate and the pipeline, and a step through the pipeline.
    read: RunCall
    send: Callable[[Row, str], Coroutine[Any, Any, None]]


class ProgramCalls:
    """`subject_token` is its caller's. It is not stored, so only the first execution has it."""

    def __init__(self, services: Services, run: Row, steps: int, subject_token: str) -> None:
        self._services, self._run, self._request = services, run, run.read_request()
        self._subject_token = subject_token
        self._steps = steps
        self._unrecorded: list[tuple[Asked, Call, Answer]] = []

    async def make(self, round_: Sequence[Asked]) -> list[Answer]:
        """Raises `MustWait`, or the `ReachError` by which its caller has lost its rights."""
        caller = self._caller()
        scope = self._services.mirror.catalog.scope(self._run.workspace, self._run.env)
        reads, writes = list[Asked](), list[Asked]()
        for asked in round_:
            if asked.name not in scope.listings and ("__" in asked.name or "--" in asked.name):
                asked = asked._replace(name=resolve(asked.name, scope.listings) or asked.name)
            entry = scope.find(asked.name, caller)
            is_write = entry and entry.card and not entry.card.is_read and self._run.is_write
            (writes if is_write else reads).append(asked)

        answers: dict[int, Answer] = {}
        earlier, self._unrecorded = self._unrecorded, []
        work = [self._read(caller, asked, answers) for asked in reads]
        if writes:
            work.append(self._send(earlier, writes, answers))
            earlier = []
        if len(work) == 1:
            await work[0]
        else:  # all of them end before a fault is raised, so that no task is left behind
            for fault in filter(None, await asyncio.gather(*work, return_exceptions=True)):
                raise fault
        earlier += self._unrecorded
        self._unrecorded = earlier
        if held := [each for each in reads if each.number not in answers]:
            self._unrecorded = []
            await self._send(earlier, held, answers)
        return [answers[each.number] for each in round_]

    async def record_reads(self) -> None:
        """So that a replay need not make them again."""
        reads, self._unrecorded = self._unrecorded, []
        await self._send(reads, [], {})

    async def renew_lease(self) -> None:
        await self._record([], [])

    def _caller(self) -> Caller:
        assert self._request.origin is not None
        catalog = self._services.mirror.catalog
        caller = caller_of(catalog, self._request.origin, time(), parked=True)
        require(caller, "Invoke")
        if self._subject_token and not caller.subject_token:
            return replace(caller, subject_token=self._subject_token)
        return caller

    async def _read(self, caller: Caller, asked: Asked, answers: dict[int, Answer]) -> None:
        """It gets no answer if it turns out to need the ledger."""
        request = self._request
        invocation = Invocation(asked.name, asked.arguments, self._run.env)
        invocation.intent = f"read by {PROGRAM}"
        invocation.traceparent, invocation.trace_id = request.traceparent, request.trace_id
        call = Call(caller, invocation)
        call.depth, call.of_program = request.depth + 1, request.program
        call.began = began_at(self._run.id)
        result = await self._services.read(call)
        if result.outcome is not Outcome.PENDING:
            size = sum(len(text_of(part) or "") for part in result.content)
            answer = answers[asked.number] = await uploads.work(size, answer_of, result)
            call.exchanges.clear()  # they hold the answer once more
            self._unrecorded.append((asked, call, answer))

    async def _send(
        self,
        reads: list[tuple[Asked, Call, Answer]],
        calls: list[Asked],
        answers: dict[int, Answer],
    ) -> None:
        services, batch, size = self._services, list[Read](), 0
        for asked, call, answer in reads:
            if batch and size + len(answer.reply.value) > _TRANSACTION_BYTES:
                await self._record(batch, [])
                batch, size = [], 0
            batch.append(Read(asked, shown_arguments(call), answer))
            size += len(answer.reply.value)
        steps = await self._record(batch, calls)
        sending = (services.tasks.start(services.send(e, self._subject_token)) for e in steps)
        await asyncio.gather(*sending)

        ids = [each.id for each in steps]

        def ended(connection: Any) -> dict[str, Answer | None]:
            rows = queries.find([calls_table.c.id.in_(ids)], len(ids), connection)
            return {row.id: answer_in(row) for row in rows if row.settled is not None}

        found = await services.ledger.database.read(ended)
        for asked, step_id in zip(calls, ids, strict=True):
            if (known := found.get(step_id)) is None:
                raise MustWait
            answers[asked.number] = known

    async def _record(self, reads: list[Read], calls: list[Asked]) -> list[Row]:
        after, self._steps = self._steps, self._steps + len(reads) + len(calls)
        step = partial(self._services.ledger.on, self._run.id, records.record, self._run.owner)
        if (launched := await step(after, reads, calls)) is None:
            raise MustWait
        return launched


def in_groups(calls: Sequence[Asked]) -> list[Sequence[Asked]]:
    size = limits.CALLS_AT_ONCE
    return [calls[start : start + size] for start in range(0, len(calls), size)]
