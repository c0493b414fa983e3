"""One webhook's queue. It has a task of its own, so a dead receiver delays no other."""

import asyncio
import random
from collections import deque
from collections.abc import Callable, Sequence

import structlog

from agent_reach.errors import ReachError
from agent_reach.resources import Webhook
from agent_reach.v1.alert_pb2 import NotifyRequest, NotifyResponse
from prober_svc.alerts.alert_log import AlertLog, Progress
from prober_svc.alerts.firing import AlertChange
from prober_svc.alerts.messages import alerts_message, report_message, wanted_by, week_of
from prober_svc.alerts.results import ResultQueue
from prober_svc.context import ProberContext
from prober_svc.reports.service import ReportService

log = structlog.get_logger()

GIVE_UP_AFTER = 86400.0
_MOST_QUEUED = 20_000
_IN_ONE_MESSAGE = 500
_LONGEST_PAUSE = 300.0
_FAILING_AFTER = 5
_NOTIFY_TIMEOUT = 15.0


class Outbox:
    def __init__(
        self,
        context: ProberContext,
        reports: ReportService,
        workspace: str,
        webhook: Webhook,
        progress: Progress,
        clock: Callable[[], float],
    ) -> None:
        self.webhook = webhook
        # Why it is failing. Set after a refusal, or after several failures in a row.
        self.fault = ""
        self.tried = False
        self._context = context
        self._reports = reports
        self._workspace = workspace
        self._progress = progress
        self._clock = clock
        self._alert_log = AlertLog(context, workspace)
        self._queue: deque[AlertChange] = deque(maxlen=_MOST_QUEUED)
        self._results = ResultQueue(context, workspace)
        self._failures = 0

    def offer(self, changes: Sequence[AlertChange]) -> None:
        wanted = wanted_by(self.webhook, changes)
        if (lost := len(self._queue) + len(wanted) - _MOST_QUEUED) > 0:
            log.warning("a webhook's queue is full", webhook=self.webhook.name, dropped=lost)
        self._queue.extend(wanted)

    async def run(self) -> None:
        while True:
            weekly = self.webhook.weekly_report
            if self._queue:
                await self._send_alerts()
            elif result := await self._results.first(self.webhook, self._clock() - GIVE_UP_AFTER):
                if await self._attempt(result):
                    self._results.pop()
            elif weekly and self._progress.week < week_of(self._clock()):
                await self._send_report(weekly.owner)
            else:
                await asyncio.sleep(self._context.settings.recheck_interval)

    async def _send_alerts(self) -> None:
        changes = [self._queue.popleft() for _ in range(min(len(self._queue), _IN_ONE_MESSAGE))]
        message = alerts_message(self._workspace, self.webhook.name, changes)
        while not await self._attempt(message):
            if self._clock() - changes[-1].at > GIVE_UP_AFTER:
                log.warning("gave up on a message", webhook=self.webhook.name, id=message.id)
                break
        self._progress.through = max(self._progress.through, changes[-1].at)
        self._alert_log.record_progress(self._progress)

    async def _send_report(self, owner: str) -> None:
        now = self._clock()
        try:
            report = await self._reports.weekly(self._workspace, owner)
        except ReachError as error:
            log.warning("no weekly report yet", webhook=self.webhook.name, cause=error.message)
            await asyncio.sleep(self._context.settings.ping_interval)
            return
        message = report_message(self._workspace, self.webhook.name, owner, report, now)
        while not await self._attempt(message):
            if self._queue or week_of(self._clock()) != week_of(now):
                return  # alerts go first, and the report is still due afterwards
        self._progress.week = week_of(now)
        self._alert_log.record_progress(self._progress)

    async def _attempt(self, message: NotifyRequest) -> bool:
        """Send the remaining parts. On a failure, back off and return False; `part` is kept."""
        while answer := await self._send_part(message):
            message.part += 1
            if message.part >= answer.parts:
                return True
        pause = self._context.settings.recheck_interval * 2 ** min(self._failures, 20)
        await asyncio.sleep(min(pause, _LONGEST_PAUSE) * random.uniform(0.5, 1))
        return False

    async def _send_part(self, message: NotifyRequest) -> NotifyResponse | None:
        """The answer, unless the part is to be sent again."""
        try:
            answer = await self._context.connection.call(
                message, NotifyResponse, timeout=_NOTIFY_TIMEOUT, workspace=self._workspace
            )
        except ReachError as error:
            answer = NotifyResponse(fault=f"No executor sent the message ({error.reason})")
        if not answer.fault:
            self.fault, self.tried, self._failures = "", True, 0
            return answer
        self._failures += 1
        if answer.refused or self._failures >= _FAILING_AFTER:
            self.fault, self.tried = answer.fault, True
        log.warning("a webhook failed", webhook=self.webhook.name, cause=answer.fault)
        return answer if answer.refused else None
