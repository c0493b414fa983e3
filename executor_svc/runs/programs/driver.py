"""Driving a program's run: take its lease, execute it, and end it or leave it to wait."""

import asyncio
from contextlib import suppress
from functools import partial

import structlog
from sqlalchemy import Connection

from agent_reach.errors import Reason
from agent_reach.results import Failure, Outcome, Result
from executor_svc.db.database import StoreUnavailable
from executor_svc.db.tables import calls
from executor_svc.ledger import queries, rules
from executor_svc.ledger.owners import Owner
from executor_svc.ledger.row import Row
from executor_svc.ledger.transaction import Needs
from executor_svc.runs.programs import limits, records
from executor_svc.runs.programs.calls import MustWait, MustYield, ProgramCalls, Services
from executor_svc.runs.programs.execution import Execution
from executor_svc.runs.programs.records import Ending, Turn
from executor_svc.runs.programs.replay import Replay
from executor_svc.runs.programs.sandbox import WorkerDied
from executor_svc.runs.programs.workers import Workers

log = structlog.get_logger()

_MOST_DEATHS = 3
# A call that a crash cut off is made again as a new step.
_MOST_STEPS = 10 * limits.CALLS


class Programs:
    def __init__(self, services: Services, owner: Owner) -> None:
        self.workers = Workers()
        self._services, self._ledger, self._owner = services, services.ledger, owner
        # Once set, programs are left to another executor before their next calls.
        self.is_stopping = False

    async def drive(self, run_id: str, workspace: str, principal: str, subject_token: str) -> Turn:
        """Raises `StoreUnavailable`. The lease then runs out, and a resumer goes on."""
        while True:
            async with self.workers.turn(workspace, principal):
                if turn := await self._drive_in_turn(run_id, subject_token):
                    return turn

    async def _drive_in_turn(self, run_id: str, subject_token: str) -> Turn | None:
        """None if it gives its worker to a program that waits, and must queue again."""
        owner, needs = self._owner.token(), Needs.of_open_run(run_id)
        ending, deaths = None, 0
        while True:
            turn = await self._ledger.run(needs, partial(records.advance, run_id, owner, ending))
            if not (turn.is_leased and turn.run):
                return turn
            if self.is_stopping:
                await self._ledger.on(run_id, rules.abandon, owner)
                return Turn(turn.run)
            try:
                ending = await self._execute(turn.run, subject_token)
            except MustWait:
                ending = None
            except MustYield:
                await self._ledger.on(run_id, rules.abandon, owner)
                return None
            except WorkerDied as death:
                deaths += 1
                ending = _fault(f"Its sandbox died: {death}.") if deaths == _MOST_DEATHS else None
            except StoreUnavailable:
                raise
            except Exception:  # or it would be resumed, and fail, for ever
                log.exception("a program could not be executed", call_id=run_id)
                ending = _fault("Reach could not execute it. The executor's log says why.")

    async def _execute(self, run: Row, subject_token: str) -> Ending:
        replay = await self._ledger.database.read(partial(_replay, run.id))
        if replay.steps > _MOST_STEPS - limits.CALLS_AT_ONCE:
            return _fault("It was interrupted too often.")
        own_calls = ProgramCalls(self._services, run, replay.steps, subject_token)
        renewing = asyncio.create_task(_keep_lease(own_calls))
        try:
            return await Execution(
                self.workers, run, replay, own_calls, lambda: self.is_stopping or renewing.done()
            ).run()
        finally:
            renewing.cancel()


async def _keep_lease(own_calls: ProgramCalls) -> None:
    """Returns once it is lost, as when the run is called off."""
    with suppress(MustWait):
        while True:
            await asyncio.sleep(records.LEASE / 4)
            with suppress(StoreUnavailable):
                await own_calls.renew_lease()


def _replay(run_id: str, connection: Connection) -> Replay:
    return Replay(queries.find([calls.c.parent == run_id], _MOST_STEPS, connection, few=True))


def _fault(message: str) -> Ending:
    return Ending(Result(Outcome.FAILED, error=Failure(Reason.PROGRAM_ERROR, message)))
