"""The ends of parked calls that one webhook has yet to be sent. The executor keeps its place."""

from collections import deque

import structlog

from agent_reach.errors import ReachError
from agent_reach.resources import Webhook
from agent_reach.resources.webhook import AlertKind
from agent_reach.v1 import alert_pb2 as pb
from prober_svc.alerts.conditions import Cards, ended_call
from prober_svc.alerts.messages import filter_of, result_message
from prober_svc.context import ProberContext
from reach_core.catalog.records import NONE, Key, Kind

log = structlog.get_logger()

# The registry's clock says when a webhook was applied, and the database's when a call ended.
_CLOCK_MARGIN = 2.0


class ResultQueue:
    def __init__(self, context: ProberContext, workspace: str) -> None:
        self._context = context
        self._workspace = workspace
        self._calls: deque[pb.EndedCall] = deque()
        self._through = 0.0

    async def first(self, webhook: Webhook, oldest: float) -> pb.NotifyRequest | None:
        """The same message until `pop`. Calls that ended before `oldest` are given up on."""
        if AlertKind.RESULT not in (webhook.kinds or ()):
            return None
        passes = filter_of(webhook)
        while self._calls or await self._fetch(webhook.name):
            call = self._calls[0]
            about = ended_call(Cards(self._context.mirror.catalog, self._workspace), call)
            if passes(about):
                if call.time.seconds >= oldest:
                    return result_message(self._workspace, webhook.name, call, about)
                log.warning("gave up on a result", webhook=webhook.name, call_id=call.call_id)
            self.pop()
        return None

    def pop(self) -> None:
        self._through = self._calls.popleft().position

    async def _fetch(self, webhook: str) -> bool:
        applied = self._context.mirror.changed_at(Key(self._workspace, NONE, Kind.WEBHOOK, webhook))
        if not applied:  # it has just been deleted
            return False
        request = pb.NextEndedCallsRequest(webhook=webhook, through=self._through)
        request.since.FromMilliseconds(int((applied - _CLOCK_MARGIN) * 1000))
        try:
            page = await self._context.connection.call(
                request, pb.NextEndedCallsResponse, workspace=self._workspace
            )
        except ReachError as error:
            log.debug("results wait for an executor", webhook=webhook, cause=error.message)
            return False
        self._calls.extend(page.calls)
        return bool(page.calls)
