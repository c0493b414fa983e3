"""A workflow's own result passes the guard too, though no provider gave it."""

from contextlib import suppress
from time import time

from agent_reach.errors import ReachError
from agent_reach.resources.policy import Stage
from agent_reach.results import Result
from executor_svc.call.resuming import resumed_call
from executor_svc.context import RunCall
from executor_svc.guard.stages import Guard
from executor_svc.ledger.row import Row
from reach_core.access.decision import Decision
from reach_core.access.identity import caller_of
from reach_core.catalog.card import Card, load_card
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Entry
from reach_core.catalog.policies import Rule


class RunResults:
    """The runner's `ResultGuard`."""

    def __init__(self, mirror: Mirror, guard: Guard, run: RunCall) -> None:
        self._mirror, self._guard, self._run = mirror, guard, run

    def applies_to(self, run: Row, card: Card) -> bool:
        return bool(card.spec.returns or self._screens(run))

    async def check(self, run: Row, result: Result) -> Result:
        """The run is not admitted again: its writes stand, whatever its caller may do by now."""
        call, request, catalog = resumed_call(run), run.read_request(), self._mirror.catalog
        with suppress(ReachError):
            call.caller = caller_of(catalog, call.caller.origin, time(), parked=True)
        card, scope = load_card(request.workflow.encode()), catalog.scope(run.workspace, run.env)
        entry, arguments = Entry(card.name, card.spec.major, card), request.arguments or {}
        decision = Decision(scope, entry, card, arguments, [], [], None, None)
        decision.screens = self._screens(run)
        if decision.screens:
            result = await self._guard.screen.result(call, decision, result, self._run)
        if result.returns:
            await self._guard.memory.mark(call.caller, card.name, result.returns, run.id)
        return result

    def _screens(self, run: Row) -> list[Rule]:
        catalog = self._mirror.catalog
        rules = catalog.rules(catalog.scope(run.workspace, run.env), run.capability)
        return [each for each in rules if each.spec.on is Stage.RESULT]
