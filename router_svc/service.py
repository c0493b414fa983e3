"""The router, free of any transport."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent_reach import jsontext
from agent_reach.connection import Connection
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.resources import Capability, Effect, Routing, parse_card
from agent_reach.tools import Format, parse_format
from agent_reach.v1 import router_pb2 as pb
from agent_reach.v1.simulation_pb2 import SimulateRequest, SimulateResponse
from reach_core.access.decision import Facts
from reach_core.access.rpcs import require
from reach_core.access.scopes import choose_scope
from reach_core.catalog.caller import Caller
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Scope
from reach_core.serving.events import EventSink
from router_svc.candidates import CandidateBuilder
from router_svc.executors import Executors
from router_svc.indexes import WARMING, Indexes, in_background
from router_svc.learning.boost import ExampleIndex, search_with
from router_svc.learning.replica import Lessons
from router_svc.masks import Masks
from router_svc.quality.duplicates import cure_for, twins_in
from router_svc.ranking import Fit, Index, Ranking
from router_svc.ranking.fit import TIE
from router_svc.ranking.index import Boost
from router_svc.settings import RouterSettings
from router_svc.simulation import simulate
from router_svc.tasks import Task
from router_svc.tools import (
    DEFAULT_CANDIDATES,
    MOST_TOOLS,
    ToolLister,
    candidates_for,
    contenders,
    first_usable,
    stopped_note,
)

MAX_LIMIT = 50
_INDEX_WAIT = 5.0


class RouterService:
    def __init__(
        self,
        settings: RouterSettings,
        mirror: Mirror,
        connection: Connection,
        folder: Path | None,
        events: EventSink,
    ) -> None:
        self._events = events
        self._mirror = mirror
        self._executors = Executors(mirror, connection)
        self._indexes = Indexes(settings, mirror, folder)
        self._lessons = Lessons(mirror, connection, self._indexes, enabled=settings.learn)
        # Searching takes milliseconds, which calls in the same process must not wait for.
        self._searching = ThreadPoolExecutor(2, thread_name_prefix="search")
        # A whole task takes several searches, which plain routing must not queue behind.
        self._reading_tasks = ThreadPoolExecutor(2, thread_name_prefix="task")
        self._masks = Masks()
        self._tools = ToolLister()
        # It compiles a second catalog, so one at a time.
        self._simulating = asyncio.Lock()
        self._comparing = asyncio.Lock()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._indexes.run())
                tasks.create_task(self._lessons.run())
        finally:
            self._searching.shutdown(wait=False)
            self._reading_tasks.shutdown(wait=False)

    async def route(self, caller: Caller, request: pb.RouteRequest) -> pb.RouteResponse:
        require(caller, "Route")
        catalog = self._mirror.catalog
        scope = choose_scope(catalog, caller, request.env)
        limit = min(max(request.limit, 0), MAX_LIMIT)
        whole, semantic = await self._rank(
            caller, scope, request.intent, MAX_LIMIT, calibrating=request.calibrating
        )
        depth = MAX_LIMIT if request.whole_task else limit or DEFAULT_CANDIDATES
        ranking = replace(whole, hits=whole.hits[:depth])
        known = set(request.known.names) if request.HasField("known") else None
        builder = CandidateBuilder(catalog, scope, caller, Facts(), known, request.explain)
        task, names = None, [hit.name for hit in ranking.hits]
        if request.whole_task:
            task, names = await self._task(builder, request.intent, ranking, limit)
        # Calibrating measures the ranking, which a quota of the moment must not change.
        facts = await self._executors.facts(caller, scope.env, [] if request.calibrating else names)
        builder = replace(builder, facts=facts)
        if task:
            response = await asyncio.to_thread(candidates_for, builder, ranking, task, names, limit)
        else:
            response = builder.answer(ranking)
        response.router = "semantic" if semantic else "keyword"
        if not request.calibrating:
            suppliers = [each.name for each in response.candidates if each.supplies]
            self._lessons.record(scope, caller, request.intent, whole, suppliers)
        if response.fit == pb.FIT_NOTHING and not request.calibrating:
            nearest = [each.name for each in response.candidates[:3]]
            detail = {"intent": shorten(request.intent, 300), "nearest": nearest}
            who = {"env": scope.env if scope.listings else "", "principal": caller.principal}
            self._events.append(caller.workspace, "missed", detail, **who)
        return response

    async def list_tools(
        self, caller: Caller, request: pb.ListToolsRequest
    ) -> pb.ListToolsResponse:
        require(caller, "ListTools")
        form = parse_format(request.format or Format.OPENAI)
        catalog = self._mirror.catalog
        scope = choose_scope(catalog, caller, request.env)
        # In a thread, because a first listing converts up to a thousand schemas.
        if not request.intent:
            page = await asyncio.to_thread(
                self._tools.page, scope, caller, form, request.page_size, request.page_token
            )
            names = [tool.capability for tool in page.tools]
            facts = await self._executors.facts(caller, scope.env, names)
            page.message = stopped_note(names, facts.stopped or {})
            return page
        limit = min(max(request.limit, 0), MAX_LIMIT)
        ranking, _ = await self._rank(caller, scope, request.intent, MAX_LIMIT)
        builder = CandidateBuilder(catalog, scope, caller, Facts(), set(request.known.names))
        task, names = await self._task(builder, request.intent, ranking, limit)
        # Keywords rank only cards that share a word with the intent; others fill the list.
        others = await asyncio.to_thread(first_usable, builder, MAX_LIMIT)
        names = list(dict.fromkeys([*names, *others]))
        builder = replace(builder, facts=await self._executors.facts(caller, scope.env, names))
        best = await asyncio.to_thread(self._tools.best, builder, ranking, task, names, form, limit)
        suppliers = [each.capability for each in best.tools if each.supplies]
        self._lessons.record(scope, caller, request.intent, ranking, suppliers)
        return best

    async def await_index(
        self, caller: Caller, request: pb.AwaitIndexRequest
    ) -> pb.AwaitIndexResponse:
        require(caller, "AwaitIndex")
        await self._indexed(caller, request.revision)
        detail = self._indexes.why_keywords(caller.workspace)
        return pb.AwaitIndexResponse(
            revision=self._indexes.revision(caller.workspace),
            router="keyword" if detail else "semantic",
            detail=detail,
            warming=detail in WARMING,
        )

    async def simulate(self, caller: Caller, request: SimulateRequest) -> SimulateResponse:
        require(caller, "Simulate")
        indexes: dict[int, Index] = {}

        def rank(scope: Scope, asker: Caller, intent: str) -> Ranking:
            if not scope.listings:
                return Ranking(Fit.NOTHING, 0.0, ())
            if (known := id(scope.listings)) not in indexes:
                indexes[known] = self._indexes.trial_index(scope)
            index = indexes[known]
            return self._search(index, scope, asker, intent, 1, _threshold(index, scope))

        async with self._simulating:
            _, records = await self._mirror.export()
            return await asyncio.to_thread(simulate, caller, records, request, rank)

    async def find_duplicates(
        self, caller: Caller, request: pb.FindDuplicatesRequest
    ) -> pb.FindDuplicatesResponse:
        require(caller, "FindDuplicates")
        async with self._comparing:
            return await in_background(partial(self._duplicates, caller, request.cards))

    def _duplicates(self, caller: Caller, documents: Sequence[str]) -> pb.FindDuplicatesResponse:
        by_env: dict[str, list[Capability]] = defaultdict(list)
        for text in documents:
            with suppress(ReachError, ValueError):
                card = parse_card(jsontext.read_own(text))
                if card.enabled and caller.reaches(card.env):
                    by_env[card.env].append(card)
        response = pb.FindDuplicatesResponse()
        for env, cards in by_env.items():
            scope = self._mirror.catalog.scope(caller.workspace, env)
            for name, twin in twins_in(scope, cards, *self._indexes.models).items():
                warning = f"It reads almost like {twin}. {cure_for(twin)}"
                response.duplicates.add(env=env, name=name, warning=warning)
        return response

    async def _rank(
        self, caller: Caller, scope: Scope, intent: str, limit: int, *, calibrating: bool = False
    ) -> tuple[Ranking, bool]:
        """The ranking, and whether it is semantic and not by keyword."""
        if not intent.strip():
            raise ReachError(Reason.INVALID_REQUEST, "Say what you want to do.")
        if not scope.listings:
            return Ranking(Fit.NOTHING, 0.0, ()), not self._indexes.why_keywords(scope.workspace)
        if self._indexes.index(scope) is None:
            await self._indexed(caller, self._mirror.catalog.revision)
        if (index := self._indexes.index(scope)) is None:
            raise ReachError(Reason.UNAVAILABLE, "The index is being built. Try again shortly.")
        threshold = 0.0 if calibrating else _threshold(index, scope)
        learned = [] if calibrating else self._lessons.of(scope, caller, index)
        ranking = await asyncio.get_running_loop().run_in_executor(
            self._searching, self._search, index, scope, caller, intent, limit, threshold, learned
        )
        return ranking, index.semantic

    async def _task(
        self, builder: CandidateBuilder, intent: str, ranking: Ranking, limit: int
    ) -> tuple[Task, list[str]]:
        """The intent read as a whole task, and the cards that may be chosen for it."""
        scope, index = builder.scope, self._indexes.index(builder.scope)
        suppliers = await self._indexes.suppliers(scope)

        def search(text: str) -> list[str]:
            if index is None:
                return []
            allowed = self._masks.of(index, scope, builder.caller)
            return [hit.name for hit in index.search(text, limit=MOST_TOOLS, allowed=allowed).hits]

        def read() -> tuple[Task, list[str]]:
            task = Task(intent, [hit.name for hit in ranking.hits], search, suppliers)
            return task, contenders(builder, task, limit)

        return await asyncio.get_running_loop().run_in_executor(self._reading_tasks, read)

    async def _indexed(self, caller: Caller, revision: int) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_INDEX_WAIT):
                while self._indexes.revision(caller.workspace) < revision:
                    await self._indexes.built.wait()

    def _search(
        self,
        index: Index,
        scope: Scope,
        caller: Caller,
        intent: str,
        limit: int,
        threshold: float | None,
        learned: Sequence[ExampleIndex] = (),
    ) -> Ranking:
        def search(boost: Boost | None) -> Ranking:
            allowed = self._masks.of(index, scope, caller)
            among = partial(index.search, intent, threshold=threshold, boost=boost)
            ranking = among(limit=len(index.names), allowed=allowed)
            tied = [hit for hit in ranking.hits if ranking.hits[0].score - hit.score < TIE]
            if ranking.tied and len({_is_enabled(scope, caller, hit.name) for hit in tied}) > 1:
                # The tie is with a disabled card, such as a predecessor, so rank the enabled cards
                # alone.
                enabled = [_is_enabled(scope, caller, name) for name in index.names]
                ranking = among(limit=limit, allowed=allowed & enabled)
            return replace(ranking, hits=ranking.hits[: max(limit, 2)])

        ranking = search_with(intent, learned, search, partial(_effect_of, scope, caller))
        return replace(ranking, hits=ranking.hits[:limit])


def _threshold(index: Index, scope: Scope) -> float | None:
    """The calibrated threshold, if any. It is fitted to the model, so keyword search has none."""
    tuned = scope.resource(Routing, "default") if index.semantic else None
    return tuned.threshold if tuned else None


def _is_enabled(scope: Scope, caller: Caller, name: str) -> bool:
    entry = scope.find(name, caller)
    return bool(entry and entry.enabled)


def _effect_of(scope: Scope, caller: Caller, name: str) -> Effect | None:
    entry = scope.find(name, caller)
    card = entry.card_for(caller) if entry else None
    return card.spec.effect if card else None
