"""One request by someone who is logged in, and the queries that several pages share."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from agent_reach import jsontext
from agent_reach.client import AsyncClient
from agent_reach.errors import ReachError
from agent_reach.results import CallRecord
from agent_reach.v1 import executor_pb2, report_pb2
from reach_core.access.rpcs import RPC_ROLES
from reach_core.access.scopes import reachable_scopes
from reach_core.catalog.caller import Caller
from reach_core.catalog.model import Catalog
from reach_core.executor_api import ExecutorApi
from reach_core.timeline import Event, in_step_order, plain_event

T = TypeVar("T")

_MAX_USAGE_PAGES = 20
_MAX_STEPS = 2000


class Page(NamedTuple):
    template: str
    values: dict[str, Any]


class Listed(NamedTuple):
    rows: list[Any]
    next_page: str


@dataclass(frozen=True, slots=True)
class PageRequest:
    caller: Caller
    client: AsyncClient
    executor: ExecutorApi
    catalog: Catalog
    now: float
    # The fields of the query or the form, and those of the path.
    fields: Mapping[str, str]

    def __getitem__(self, field: str) -> str:
        return self.fields.get(field, "")

    def with_fields(self, fields: Mapping[str, str]) -> "PageRequest":
        return replace(self, fields=fields)

    @property
    def envs(self) -> list[str]:
        return sorted(scope.env for scope in reachable_scopes(self.catalog, self.caller))

    def may(self, rpc: str) -> bool:
        return not self.caller.roles.isdisjoint(RPC_ROLES[rpc])

    def may_open(self, name: str, env: str) -> bool:
        """Whether a link to that capability's page would lead anywhere."""
        entry = self.catalog.scope(self.caller.workspace, env).find(name, self.caller)
        is_seen = entry is not None and entry.is_seen_by(self.caller)
        return is_seen and self.may("GetHealth") and self.caller.reaches(env)

    async def events(self, limit: int, page: str = "", **wanted: Any) -> Listed:
        request = executor_pb2.ListEventsRequest(page_size=limit, page_token=page)
        request.filter.MergeFrom(type(request.filter)(**wanted))
        found = await self.client.connection.call(request, executor_pb2.ListEventsResponse)
        events: list[Event] = [plain_event(each) for each in found.events]
        return Listed(events, found.next_page_token)

    async def calls(self, limit: int, page: str = "", **wanted: Any) -> Listed:
        request = executor_pb2.ListCallsRequest(page_size=limit, page_token=page, **wanted)
        found = await self.client.connection.call(request, executor_pb2.ListCallsResponse)
        return Listed([CallRecord.from_proto(each) for each in found.calls], found.next_page_token)

    async def steps(self, run_id: str) -> list[CallRecord]:
        return in_step_order(await self.client.calls(parent=run_id, limit=_MAX_STEPS))

    async def record(self, call_id: str) -> CallRecord:
        request = executor_pb2.GetCallRequest(call_id=call_id)
        found = await self.client.connection.call(request, executor_pb2.GetCallResponse)
        return CallRecord.from_proto(found.call)

    async def usage(self, seconds: float, **wanted: Any) -> report_pb2.GetUsageResponse:
        """Usage in the last `seconds`. A `next_page_token` in the answer means it was cut short."""
        request = report_pb2.GetUsageRequest(**wanted)
        request.since.seconds = int(self.now - seconds)
        whole = report_pb2.GetUsageResponse()
        for _ in range(_MAX_USAGE_PAGES):
            page = await self.client.connection.call(request, report_pb2.GetUsageResponse)
            whole.MergeFrom(page)
            request.page_token = whole.next_page_token = page.next_page_token
            if not page.next_page_token:
                break
        return whole

    async def report(self, seconds: float) -> Any:
        request = report_pb2.GetReportRequest(env=self["env"], limit=6)
        request.since.seconds = int(self.now - seconds)
        found = await self.client.connection.call(request, report_pb2.GetReportResponse)
        return jsontext.decode(found.json)


def address_of(call_id: str) -> str:
    return f"/calls/{quote(call_id, safe='')}"


async def panel(content: Awaitable[T]) -> T | ReachError:
    """Return an error instead of raising it, so that it empties one panel and not the page."""
    try:
        return await content
    except ReachError as error:
        return error
