"""Answers from the rollups alone, so that no query reads an event."""

import asyncio
import base64
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, tuple_

from agent_reach.errors import ReachError, Reason
from agent_reach.v1 import report_pb2 as pb
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.db.tables import rollups
from executor_svc.events.log import EventLog, delete_in_batches
from executor_svc.events.queries import Conditions, selected
from executor_svc.events.rollup import HOUR, KEPT_FOR, MINUTE, UNTIMED
from executor_svc.usage import queries
from executor_svc.usage.queries import down, up
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller
from reach_core.serving.paging import MAX_PAGE_BYTES

# Far more than one group can have: its endings times the buckets of a histogram.
ROWS_PER_PAGE = 100_000
_FORGET_INTERVAL = 60.0

Keys = dict[str, ColumnElement[Any]]


class UsageService:
    def __init__(self, database: Database, log: EventLog) -> None:
        self._database = database
        self._log = log

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FORGET_INTERVAL)
            with suppress(StoreUnavailable):
                await self.forget_old()

    async def forget_old(self) -> None:
        now = await self._database.now()
        for span in KEPT_FOR:
            await delete_in_batches(self._database, partial(queries.forget, span, now))

    async def get_usage(self, caller: Caller, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
        require(caller, "GetUsage")
        conditions = selected(
            dict(rollups.c.items()),
            caller,
            request.capability,
            env=request.env,
            principal=request.principal,
        )
        keys: Keys = {"time": queries.step_of(request.step_seconds)} if request.step_seconds else {}
        for name in ("env", "capability", "principal"):
            if getattr(request, f"by_{name}"):
                keys[name] = rollups.c[name]
        if request.page_token:
            since, until, *last = _position(request.page_token, keys)
            conditions.append(tuple_(*keys.values()) > tuple(last))
        else:
            await self._log.flush()
            since, until = _range(request, await self._database.now())
        conditions.append(queries.between(since, until, request.step_seconds))
        timed = not request.without_latencies
        return await self._database.read(partial(_page, conditions, keys, timed, since, until))


def _range(request: pb.GetUsageRequest, now: float) -> tuple[int, int]:
    step = request.step_seconds
    until = request.until.seconds + request.until.nanos / 1e9 if request.HasField("until") else now
    since = request.since.seconds if request.HasField("since") else until - 24 * HOUR
    if since > until:
        raise ReachError(Reason.INVALID_REQUEST, "`since` must be before `until`, and before now.")
    since, until = (min(max(each, now - KEPT_FOR[HOUR]), now + HOUR) for each in (since, until))
    # With a minute to spare, for a caller that asks for exactly as long as they are kept.
    oldest_minute = now - KEPT_FOR[MINUTE] - MINUTE
    if step < 0 or step % (MINUTE if since >= oldest_minute else HOUR):
        raise ReachError(
            Reason.INVALID_REQUEST,
            "`step_seconds` must be whole hours, or whole minutes if `since` is within the last "
            f"{KEPT_FOR[MINUTE] // HOUR} hours.",
        )

    def span(time: float) -> int:
        return HOUR if time < oldest_minute or (step and not step % HOUR) else MINUTE

    return down(since, span(since)), up(until, span(until))


def _page(
    conditions: Conditions, keys: Keys, timed: bool, since: int, until: int, connection: Connection
) -> pb.GetUsageResponse:
    rows = queries.sums(conditions, list(keys.values()), timed, ROWS_PER_PAGE, connection)
    response = pb.GetUsageResponse()
    response.since.seconds, response.until.seconds = since, until
    width, used = len(keys), 0
    maybe_cut = rows[-1][:width] if len(rows) == ROWS_PER_PAGE else None
    last: Sequence[Any] = ()
    for key, parts in groupby(rows, lambda row: row[:width]):
        if last and (key == maybe_cut or used > MAX_PAGE_BYTES):
            position = msgspec.json.encode([since, until, *last])
            response.next_page_token = base64.urlsafe_b64encode(position).decode()
            break
        fields = dict(zip(keys, key, strict=True))
        if "time" in fields:
            fields["time"] = {"seconds": fields["time"]}
        group = response.groups.add(**fields)
        _add_up(group, (row[width:] for row in parts))
        used += group.ByteSize()
        last = key
    return response


def _add_up(group: pb.Usage, parts: Iterable[Sequence[Any]]) -> None:
    endings: Counter[tuple[str, str]] = Counter()
    for outcome, reason, bucket, calls, cost, retries, fallbacks, replays in parts:
        endings[outcome, reason] += int(calls)
        group.cost += cost
        group.retries += int(retries)
        group.fallbacks += int(fallbacks)
        group.replays += int(replays)
        if bucket != UNTIMED:
            group.latencies[bucket] += int(calls)
    group.count = endings.total()
    for (outcome, reason), count in endings.items():
        group.endings.add(outcome=outcome, reason=reason, count=count)


def _position(token: str, keys: Keys) -> list[Any]:
    """The range, which stays as the first page rounded it, and the key of the last group sent."""
    kinds = [int, int, *(int if name == "time" else str for name in keys)]
    with suppress(ValueError, msgspec.DecodeError):
        values = msgspec.json.decode(base64.b64decode(token, b"-_", validate=True), type=list)
        fitting = keys and [type(each) for each in values] == kinds
        if fitting and all("\0" not in v if type(v) is str else 0 <= v < 2**40 for v in values):
            return list(values)
    raise ReachError(Reason.INVALID_REQUEST, "That page token is not one of ours.")
