"""Pairs open finds with the audit log's calls, and drops the lessons of what is gone."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from time import monotonic, time
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, delete, func, select, update

from agent_reach import jsontext
from agent_reach.results import Outcome
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.db.tables import FOR_A_PERSON, OPEN_FIND, events, finds, lesson_sets, lessons
from executor_svc.events import log
from executor_svc.learning import bounds, store
from executor_svc.learning.pairing import RECENT_FINDS, WINDOW, Call, Find, Pairing, pair
from executor_svc.learning.store import Answer, SetKey
from reach_core.catalog.mirror import VERDICT_LIFETIME, Mirror
from reach_core.catalog.model import Catalog, Scope
from reach_core.catalog.records import Key, Kind
from reach_core.timeline import is_inner_call
from reach_core.wording import wording

_INTERVAL, _EXPIRY_INTERVAL = 0.5, 600.0
# Seconds within which a find or a call is in the database. Newer ones wait for the next round.
_ARRIVAL = 1.0
# Seconds for which a find stays open however many follow it, in case its call is slow.
_LEAST_OPEN = 10.0
# A round's work is bounded, so that a flood of finds delays lessons and not calls.
_CALLERS_AT_ONCE, _FINDS_AT_ONCE, _CALLS_AT_ONCE = 50, 200, 60
# The calls before a lone find, which show what the caller does anyway.
_EARLIER_CALLS, _EARLIER_SECONDS = 20, 60.0


class _Asker(NamedTuple):
    workspace: str
    env: str
    principal: str
    born: int
    end_user: str
    session: str

    @property
    def key(self) -> SetKey:
        return SetKey(self.workspace, self.env, self.principal)


class _Review(NamedTuple):
    find: Row[Any]
    pairing: Pairing | None
    was_first: bool
    due: float | None


class Learner:
    def __init__(self, database: Database, mirror: Mirror, member_id: str) -> None:
        self._database = database
        self._mirror = mirror
        self._member = member_id
        self._swept: list[object] = []

    async def run(self) -> None:
        expired = monotonic()
        while True:
            await asyncio.sleep(_INTERVAL)
            if self._leads():
                with suppress(StoreUnavailable):
                    await self._sweep()
                    await self.learn(time())
                    if monotonic() - expired > _EXPIRY_INTERVAL:
                        expired = monotonic()
                        await self.expire(time())

    async def learn(self, now: float) -> None:
        catalog = self._mirror.catalog
        reviewed = await self._database.read(partial(_review_due, catalog, now - _ARRIVAL))
        # A transaction for each set, since the ledger shares the writer.
        for key, some in groupby(sorted(reviewed), lambda asker: asker.key):
            reviews = [review for asker in some for review in reviewed[asker]]
            await self._database.write(partial(_record, self._mirror, key, reviews))

    async def expire(self, now: float) -> None:
        unused = [lessons.c.last_time < now - bounds.KEPT_FOR]
        await self._database.write(partial(store.forget, unused))
        old_finds = partial(_delete_finds, now - bounds.FINDS_KEPT_FOR)
        await log.delete_in_batches(self._database, old_finds)

    def _leads(self) -> bool:
        """A mirror that is cut off cannot tell what is gone."""
        oldest = [each.id for each in self._mirror.catalog.running("executor")[:1]]
        return oldest == [self._member] and self._mirror.silence() < VERDICT_LIFETIME

    async def _sweep(self) -> None:
        catalog = self._mirror.catalog
        # These keep their identity while no principal or card changes.
        parts = [catalog.principals, *(scope.listings for scope in catalog.all_scopes())]
        if [*map(id, parts)] != [*map(id, self._swept)]:
            for write in await self._database.read(partial(_outdated, catalog)):
                await self._database.write(write)
            self._swept = [*parts]


def _outdated(catalog: Catalog, connection: Connection) -> list[Callable[[Connection], object]]:
    """The writes that bring the lessons into line with the catalog."""
    c = lessons.c
    writes: list[Callable[[Connection], object]] = [
        partial(store.forget, SetKey(row.workspace, row.env, row.principal).rows(lessons))
        for row in connection.execute(select(lesson_sets))
        if _born(catalog, row.workspace, row.principal) != row.born
    ]
    cards = select(c.workspace, c.env, c.capability, c.card_born).distinct()
    for workspace, env, name, born in connection.execute(cards):
        own = [c.workspace == workspace, c.env == env, c.capability == name, c.card_born == born]
        majors = _majors_born(catalog.scope(workspace, env), name)
        if not majors or min(majors) > born:
            writes.append(partial(store.forget, own))
        elif max(majors) > born:  # so that they outlast the older major version
            writes.append(partial(store.move_to_major, own, max(majors)))
    return writes


def _majors_born(scope: Scope, name: str) -> list[int]:
    listing = scope.listings.get(name)
    return [entry.born for entry in listing.majors.values()] if listing else []


def _born(catalog: Catalog, workspace: str, principal: str) -> int | None:
    known = catalog.principals.get((workspace, principal))
    return known.born if known else None


def _review_due(
    catalog: Catalog, until: float, connection: Connection
) -> dict[_Asker, list[_Review]]:
    c = finds.c
    due = select(*c[_Asker._fields]).where(OPEN_FIND, c.due <= until).order_by(c.due)
    rows = connection.execute(due.limit(_CALLERS_AT_ONCE * RECENT_FINDS))
    if not (askers := [*dict.fromkeys(_Asker(*row) for row in rows)][:_CALLERS_AT_ONCE]):
        return {}
    # The `+ 0` keeps the database on the small index of open finds.
    since = connection.scalar(select(func.min(c.time + 0)).where(OPEN_FIND)) or until
    return {asker: _review(catalog, asker, since, until, connection) for asker in askers}


def _review(
    catalog: Catalog, asker: _Asker, since: float, until: float, connection: Connection
) -> list[_Review]:
    c = finds.c
    own = select(finds).where(*(c[name] == value for name, value in asker._asdict().items()))
    own_open = own.where(OPEN_FIND, c.time >= since, c.time <= until).order_by(c.time)
    if not (rows := connection.execute(own_open.limit(_FINDS_AT_ONCE)).all()):
        return []
    # The closed finds before them still claim their calls.
    closed = own.where(c.time < rows[0].time, c.time > rows[0].time - WINDOW)
    earlier = connection.execute(closed.order_by(c.time.desc()).limit(RECENT_FINDS)).all()[::-1]
    is_cut = len(rows) == _FINDS_AT_ONCE
    found = [_find(row) for row in (*earlier, *rows)]
    times = [*(find.time for find in found), rows[-1].time if is_cut else until]
    logged = _logged(asker, times, connection, look_back=not earlier)
    paired = pair(found, _calls(catalog.scope(asker.workspace, asker.env), asker, logged))
    reviews = []
    for position, (row, find) in enumerate(zip(rows, found[len(earlier) :], strict=True)):
        age, is_recent = until - row.time, position >= len(rows) - RECENT_FINDS
        if is_cut and is_recent:
            break  # the next round reads on from here
        is_open = age < (WINDOW + _LEAST_OPEN if is_recent else _LEAST_OPEN) and not is_cut
        pairing = paired.get(find)
        was_first = bool(pairing and find.place(pairing.capability) == 0)
        reviews.append(_Review(row, pairing, was_first, until + age / 4 if is_open else None))
    return reviews


def _find(row: Row[Any]) -> Find:
    answer = msgspec.json.decode(row.answer, type=Answer)
    return Find(row.time, row.intent, *msgspec.structs.astuple(answer))


def _logged(
    asker: _Asker, times: Sequence[float], connection: Connection, *, look_back: bool
) -> list[Row[Any]]:
    """The first calls after each of `times` but the last, however busy the caller is."""
    c, since = events.c, times[0]
    query = select(c.time, c.duration_ms, c.call_id, c.capability, c.outcome, c.detail).where(
        *asker.key.rows(events), c.end_user == asker.end_user, c.kind == "call"
    )
    if asker.end_user:
        query = query.where(FOR_A_PERSON)
    if asker.session:
        query = query.where(c.detail.contains(asker.session, autoescape=True))
    rows: list[Any] = []
    if look_back:
        earlier = query.where(c.time < since, c.time > since - _EARLIER_SECONDS)
        newest = earlier.order_by(c.time.desc()).limit(_EARLIER_CALLS)
        rows += reversed(connection.execute(newest).all())
    query, next_time = query.where(c.time <= times[-1]).order_by(c.time), 0
    while next_time < len(times) - 1:
        after = query.where(c.time > since).limit(_CALLS_AT_ONCE)
        rows += (page := connection.execute(after).all())
        if len(page) < _CALLS_AT_ONCE:
            break
        # If one find's calls filled the page, skip the rest of them.
        next_time = bisect_right(times, page[-1].time) - 1
        if times[next_time] <= since:
            next_time += 1
        since = max(page[-1].time, times[min(next_time, len(times) - 1)])
    return rows


def _calls(scope: Scope, asker: _Asker, logged: Sequence[Row[Any]]) -> list[Call]:
    """The caller's own calls, in the order in which they began."""
    began: dict[str, float] = {}
    calls: dict[tuple[str, float], Call] = {}
    for row in logged:
        detail, entry = jsontext.decode(row.detail), scope.find(row.capability)
        intent = detail.get("intent", "")
        is_own = detail.get("session", "") == asker.session and "chain" not in detail
        if entry and entry.card and is_own and not is_inner_call(intent):
            start = row.time - row.duration_ms / 1000
            if not detail.get("replayed"):  # a parked call's last event replaces its first
                start = began.setdefault(row.call_id, start)
            answer = detail["attempts"][-1].get("body") if "attempts" in detail else None
            said = intent, detail.get("arguments"), answer, entry.card.is_metered
            ok = row.outcome == Outcome.OK
            calls[row.call_id, start] = Call(start, row.capability, entry.card.is_read, ok, *said)
    return sorted(calls.values(), key=lambda call: call.time)


def _record(
    mirror: Mirror, key: SetKey, reviews: Sequence[_Review], connection: Connection
) -> None:
    catalog = mirror.catalog
    born, scope = _born(catalog, key.workspace, key.principal), catalog.scope(*key[:2])
    if store.lock(key, connection) not in (None, born):
        store.forget(key.rows(lessons), connection)
    changed = False
    for find, pairing, was_first, due in reviews:
        name = pairing.capability if pairing else ""
        entry = scope.find(name) if pairing and pairing.teaches and find.born == born else None
        lesson = store.lesson_id(find, name) if entry and wording(find.intent) else ""
        if entry and lesson != find.lesson:
            card = Key(*key[:2], Kind.CAPABILITY, f"{name}@{entry.major}")
            if mirror.changed_at(card) > find.time:  # the call may have been of another card
                lesson = ""
        # As it was read, in case another executor has just taken over.
        it = finds.c.id == find.id, finds.c.lesson == find.lesson, OPEN_FIND
        values = {"capability": name, "was_first": int(was_first), "lesson": lesson, "due": due}
        if due is None or (pairing and not pairing.teaches):
            values["intent"] = ""
        is_ours = connection.execute(update(finds).where(*it).values(values)).rowcount
        if is_ours and lesson != find.lesson:
            changed = True
            if find.lesson:
                store.retract(find.lesson, connection)
            if lesson and pairing:
                card_born = max(_majors_born(scope, name))
                store.teach(find, name, pairing.support, card_born, connection)
    if changed and born is not None:
        store.publish(key, born, connection)


def _delete_finds(older_than: float, limit: int, connection: Connection) -> int:
    old = select(finds.c.id).where(finds.c.time < older_than).limit(limit)
    return connection.execute(delete(finds).where(finds.c.id.in_(old))).rowcount
