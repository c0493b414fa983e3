"""Gathers what a report is built from."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, did_you_mean, shorten
from agent_reach.resources import Principal, Role
from agent_reach.v1 import executor_pb2
from agent_reach.v1 import report_pb2 as pb
from prober_svc.context import ProberContext
from prober_svc.reports.report import DEFAULT_LIMIT, MAX_LIMIT, Miss, ReportData, build_report
from prober_svc.reports.totals import calls_by_hour
from reach_core.access.rpcs import require
from reach_core.access.scopes import reachable_scopes
from reach_core.catalog.caller import Caller
from reach_core.catalog.model import Scope
from reach_core.serving.paging import MAX_PAGE_SIZE

_WEEK = 7 * 86400
_MOST_GROUPS = 200_000
_MOST_MISSES = 10_000
_TIMEOUT = 60.0


class ReportService:
    def __init__(self, context: ProberContext) -> None:
        self._context = context

    async def get_report(
        self, caller: Caller, request: pb.GetReportRequest
    ) -> pb.GetReportResponse:
        require(caller, "GetReport")
        if not 0 <= request.limit <= MAX_LIMIT:
            raise ReachError(Reason.INVALID_REQUEST, f"A limit is at most {MAX_LIMIT}.")
        if request.owner:
            _require_owner(
                request.owner, reachable_scopes(self._context.mirror.catalog, caller, request.env)
            )
        report = await self._report(caller, request)
        return pb.GetReportResponse(json=jsontext.encode(report).decode())

    async def weekly(self, workspace: str, owner: str) -> dict[str, Any]:
        """The last seven days as `reach report --json` prints them; an empty owner means all."""
        request = pb.GetReportRequest(owner=owner)
        request.since.seconds = int(time.time()) - _WEEK
        reader = Caller.of(workspace, Principal(name="reach", roles=[Role.OPERATOR]))
        return await self._report(reader, request)

    async def _report(self, caller: Caller, request: pb.GetReportRequest) -> dict[str, Any]:
        catalog = self._context.mirror.catalog
        scopes = list(reachable_scopes(catalog, caller, request.env))
        asked = pb.GetUsageRequest(
            env=request.env or caller.env,
            principal=request.agent,
            by_env=True,
            by_capability=True,
            by_principal=True,
            without_latencies=request.HasField("since"),
        )
        last_day = period = await self._usage(caller, asked)
        if request.HasField("since"):
            asked.since.CopyFrom(request.since)
            asked.without_latencies = False
            period = await self._usage(caller, asked)
        misses, more = await self._misses(caller, asked, period.since.seconds)

        agent = catalog.principals.get((caller.workspace, request.agent))
        if request.agent and agent is None:
            if not period.groups:
                raise ReachError(
                    Reason.NOT_FOUND,
                    f"There is no principal {shorten(request.agent, 60)!r}. "
                    "`reach report` lists those that have called.",
                )
            agent = Caller.of(caller.workspace, Principal(name=request.agent))  # since deleted
        data = ReportData(scopes, catalog.verdicts, period.groups, last_day.groups, misses)
        # In a thread, so that it delays no probe.
        body = await asyncio.to_thread(
            build_report,
            data,
            owner=request.owner,
            agent=agent,
            limit=request.limit or DEFAULT_LIMIT,
        )
        return {
            "workspace": caller.workspace,
            "env": asked.env or None,
            "owner": request.owner or None,
            "agent": request.agent or None,
            "since": period.since.ToJsonString(),
            "until": period.until.ToJsonString(),
            "cost_unit": catalog.cost_unit(caller.workspace),
            **body,
            "hours": await self._hours(caller, asked) if request.agent else [],
            "older_misses_left_out": more,
        }

    async def _hours(self, caller: Caller, asked: pb.GetUsageRequest) -> list[int]:
        asked.by_capability, asked.without_latencies, asked.step_seconds = False, True, 3600
        return calls_by_hour((await self._usage(caller, asked)).groups)

    async def _usage(self, caller: Caller, asked: pb.GetUsageRequest) -> pb.GetUsageResponse:
        """All pages, cut to the caller's environments, since the service key sees them all."""
        whole, asked.page_token = pb.GetUsageResponse(), ""
        while True:
            page = await self._context.connection.call(
                asked, pb.GetUsageResponse, workspace=caller.workspace, timeout=_TIMEOUT
            )
            whole.groups.extend(each for each in page.groups if caller.reaches(each.env))
            if len(whole.groups) > _MOST_GROUPS:
                raise ReachError(
                    Reason.INVALID_REQUEST,
                    f"A report covers at most {_MOST_GROUPS:,} pairs of agent and capability. "
                    "Ask for one environment or one agent.",
                )
            asked.page_token = page.next_page_token
            if not asked.page_token:
                whole.since.CopyFrom(page.since)
                whole.until.CopyFrom(page.until)
                return whole

    async def _misses(
        self, caller: Caller, asked: pb.GetUsageRequest, since: int
    ) -> tuple[list[Miss], bool]:
        """The newest intents that found nothing, and whether there are more."""
        request = executor_pb2.ListEventsRequest(page_size=MAX_PAGE_SIZE)
        wanted = request.filter
        wanted.kind, wanted.env, wanted.principal = "missed", asked.env, asked.principal
        wanted.since.seconds = since
        misses = []
        for _ in range(_MOST_MISSES // MAX_PAGE_SIZE):
            page = await self._context.connection.call(
                request, executor_pb2.ListEventsResponse, workspace=caller.workspace
            )
            for event in page.events:
                if caller.reaches(event.env):
                    detail, when = jsontext.decode(event.detail), event.time.ToJsonString()
                    misses.append(
                        Miss(when, event.env, event.principal, detail["intent"], detail["nearest"])
                    )
            request.page_token = page.next_page_token
            if not request.page_token:
                break
        return misses, bool(request.page_token)


def _require_owner(owner: str, scopes: Sequence[Scope]) -> None:
    cards = (listing.default.card for scope in scopes for listing in scope.listings.values())
    owners = {card.spec.owner for card in cards if card}
    if owner not in owners:
        raise ReachError(
            Reason.NOT_FOUND,
            f"No card has the owner {shorten(owner, 60)!r}.{did_you_mean(owner, owners)}",
        )
