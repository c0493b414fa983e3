"""Asks the executor for a workspace's drift, refusals, expiries, open calls and rolled-up usage."""

import asyncio
from time import monotonic
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.resources.webhook import AlertKind
from agent_reach.v1 import alert_pb2, report_pb2
from agent_reach.v1 import executor_pb2 as pb
from agent_reach.v1.call_pb2 import CallRecord
from agent_reach.v1.event_pb2 import Event
from prober_svc.alerts import callers, conditions
from prober_svc.alerts.alert_log import AlertLog
from prober_svc.alerts.callers import DAY, HOUR, CallerKey, CallerProfile
from prober_svc.alerts.conditions import Cards
from prober_svc.alerts.firing import Detected, FiringAlerts
from prober_svc.context import ProberContext

Found = dict[AlertKind, Detected]

# After each day of history, rest this many times as long as reading it took, to spare the executor.
_REST_FACTOR = 4
_CALLS_PAGE = 200
_MOST_OPEN_CALLS = 5000
# An executor writes its events a little after they happen, and by its own clock.
_LATE_EVENTS = 60.0
_EXPIRIES_TIMEOUT = 15.0


class Sources:
    """Each method raises `ReachError` if no executor answers."""

    def __init__(self, context: ProberContext, workspace: str, firing_alerts: FiringAlerts) -> None:
        self._context = context
        self._workspace = workspace
        self._firing_alerts = firing_alerts
        self._drift: dict[tuple[str, str], float] = {}
        self._drift_read = 0.0
        # The latest, by environment, policy and principal.
        self._refusals: dict[tuple[str, str, str], Event] = {}
        self._refusals_read = 0.0
        self._profiles: dict[CallerKey, CallerProfile] = {}
        self._history = callers.History()

    @property
    def cards(self) -> Cards:
        return Cards(self._context.mirror.catalog, self._workspace)

    async def drift(self, now: float) -> Found:
        oldest = now - conditions.DRIFT_ENDS_AFTER
        since = max(self._drift_read - _LATE_EVENTS, oldest)
        self._drift = {key: at for key, at in self._drift.items() if at > oldest}
        async for event in AlertLog(self._context, self._workspace).events("drift", since):
            key = event.env, event.capability
            self._drift[key] = max(event.time.seconds, self._drift.get(key, 0))
        self._drift_read = now
        return {AlertKind.DRIFT: conditions.drift(self.cards, self._drift, now)}

    async def refusals(self, now: float) -> Found:
        alerting = conditions.alerting_policies(self.cards)
        oldest, latest = now - conditions.REFUSALS_END_AFTER, self._refusals
        if alerting:
            since = max(self._refusals_read - _LATE_EVENTS, oldest)
            log = AlertLog(self._context, self._workspace)
            async for event in log.events("call", since, Reason.POLICY_DENIED):
                key = event.env, jsontext.decode(event.detail).get("policy", ""), event.principal
                if event.time.seconds >= latest.get(key, event).time.seconds:
                    event.ClearField("detail")
                    latest[key] = event
            self._refusals_read = now
        self._refusals = {
            key: event
            for key, event in latest.items()
            if key[:2] in alerting and event.time.seconds > oldest
        }
        found = ((key[1], event) for key, event in self._refusals.items())
        return {AlertKind.POLICY: conditions.refusals(self.cards, found)}

    async def expiries(self, now: float) -> Found:
        answer = await self._context.connection.call(
            alert_pb2.ListExpiriesRequest(),
            alert_pb2.ListExpiriesResponse,
            timeout=_EXPIRIES_TIMEOUT,
            workspace=self._workspace,
        )
        return {AlertKind.EXPIRY: conditions.expiries(self.cards, answer.expiries, now)}

    async def open_calls(self, now: float) -> Found:
        asked = {
            AlertKind.UNRESOLVED_WRITE: pb.ListCallsRequest(state="UNKNOWN"),
            AlertKind.APPROVAL: pb.ListCallsRequest(state="WAITING", waiting_for="approval"),
        }
        return {kind: await self._open(kind, request) for kind, request in asked.items()}

    async def callers(self, now: float) -> Found:
        # Profiles end a full hour ago, so that an unusual call alerts before it joins the profile.
        end = int(now // HOUR - 1) * HOUR
        if self._history.end < end:
            await self._read_history(end)
            self._profiles = await asyncio.to_thread(self._history.profiles)
        recent = await self._usage(now - 60 * callers.RECENT_MINUTES)
        lately = await self._usage(end, step_seconds=HOUR, by_capability=True)
        return {
            AlertKind.BURST: Detected(callers.bursts(self._profiles, recent)),
            AlertKind.DENIALS: Detected(callers.denials(recent)),
            AlertKind.UNUSUAL_HOUR: Detected(callers.unusual_hours(self._profiles, lately)),
            AlertKind.FIRST_WRITE: Detected(
                callers.first_writes(self.cards, self._profiles, lately)
            ),
        }

    async def _read_history(self, end: int) -> None:
        """Extend the callers' history to `end`, a day at a time."""
        start = max(self._history.end, end - callers.WRITES_KEPT_FOR)
        while start < end:
            began, stop = monotonic(), min(start // DAY * DAY + DAY, end)
            until, hourly = {"seconds": stop}, []
            if stop > end - callers.HOURS_KEPT_FOR:
                hourly = await self._usage(start, until=until, step_seconds=HOUR)
            totals = await self._usage(start, until=until, by_capability=True)
            self._history.add(self.cards, hourly, totals, stop)
            start = stop
            if totals:
                await asyncio.sleep((monotonic() - began) * _REST_FACTOR)

    async def _open(self, kind: AlertKind, request: pb.ListCallsRequest) -> Detected:
        request.page_size = _CALLS_PAGE
        calls: list[CallRecord] = []
        while True:
            page = await self._context.connection.call(
                request, pb.ListCallsResponse, workspace=self._workspace
            )
            calls += page.calls
            request.page_token = page.next_page_token
            if not page.next_page_token or len(calls) >= _MOST_OPEN_CALLS:
                break
        alerts = conditions.open_calls(self.cards, kind, calls)
        if not request.page_token:
            return Detected(alerts)
        # Older calls were not read, so none is known to have ended.
        firing = {change.alert.key for change in self._firing_alerts.firing(kind)}
        return Detected(alerts if len(firing) < _MOST_OPEN_CALLS else (), firing)

    async def _usage(self, since: float, **fields: Any) -> list[report_pb2.Usage]:
        request = report_pb2.GetUsageRequest(
            by_env=True, by_principal=True, without_latencies=True, **fields
        )
        request.since.FromSeconds(int(since))
        groups: list[report_pb2.Usage] = []
        while True:
            page = await self._context.connection.call(
                request, report_pb2.GetUsageResponse, workspace=self._workspace
            )
            groups += page.groups
            if not page.next_page_token:
                return groups
            request.page_token = page.next_page_token
