"""Keeps a `Watch` on every workspace."""

import asyncio
import time
from collections.abc import Callable, Mapping

import structlog

from agent_reach.errors import ReachError
from prober_svc.alerts.journal import Journal
from prober_svc.alerts.watch import Watch
from prober_svc.context import ProberContext
from prober_svc.reports.service import ReportService
from prober_svc.traffic import Calls
from reach_core.catalog.records import DEFAULT_WORKSPACE

log = structlog.get_logger()


class AlertService:
    def __init__(
        self, context: ProberContext, reports: ReportService, clock: Callable[[], float] = time.time
    ) -> None:
        self._context = context
        self._reports = reports
        self._clock = clock
        self._watches: dict[str, Watch] = {}

    async def run(self) -> None:
        """Runs while this prober leads, and is then cancelled."""
        self._context.traffic.listeners.append(self._saw)
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                workspaces = {DEFAULT_WORKSPACE, *self._context.mirror.catalog.workspaces}
                for name in running.keys() - workspaces:
                    running.pop(name).cancel()
                for name in workspaces - running.keys():
                    running[name] = tasks.create_task(self._watch(name))
                await asyncio.sleep(self._context.settings.ping_interval)

    def _saw(self, news: Mapping[str, Calls]) -> None:
        for calls in news.values():
            if watch := self._watches.get(calls.target.workspace):
                watch.saw(calls)

    async def _watch(self, workspace: str) -> None:
        while True:
            # The last leader's events may still be on their way to the log.
            await asyncio.sleep(self._context.settings.ping_interval)
            try:
                past = await Journal(self._context, workspace).read(self._clock())
                watch = Watch(self._context, self._reports, workspace, past, self._clock)
                self._watches[workspace] = watch
                await watch.run()
            except ReachError as error:
                log.debug("alerts wait for an executor", workspace=workspace, cause=error.message)
            except Exception:  # probing must outlive any fault of alerting
                log.exception("alerts start again", workspace=workspace)
            finally:
                self._watches.pop(workspace, None)
