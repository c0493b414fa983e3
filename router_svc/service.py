"""The router, free of any transport."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from agent_reach.errors import ReachError, Reason
from agent_reach.v1 import router_pb2 as pb
from reach_core.access.caller import Caller
from reach_core.access.decision import Facts, choose_scope
from reach_core.access.rpcs import require
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Scope
from router_svc import candidates
from router_svc.masks import Masks
from router_svc.ranking import Index, Ranking, Verdict
from router_svc.settings import RouterSettings
from router_svc.shelves import Shelves

MAX_INTENT_CHARACTERS = 4000
DEFAULT_LIMIT, MAX_LIMIT = 5, 50
_INDEX_WAIT = 5.0


class RouterService:
    def __init__(self, settings: RouterSettings, mirror: Mirror, folder: Path | None) -> None:
        self._mirror = mirror
        self._shelves = Shelves(settings, mirror, folder)
        # Searching takes milliseconds, which calls in the same process must not wait for.
        self._searching = ThreadPoolExecutor(2, thread_name_prefix="search")
        self._masks = Masks()

    async def run(self) -> None:
        try:
            await self._shelves.run()
        finally:
            self._searching.shutdown(wait=False)

    async def route(self, caller: Caller, request: pb.RouteRequest) -> pb.RouteResponse:
        require(caller, "Route")
        if not 0 < len(request.intent.strip()) <= MAX_INTENT_CHARACTERS:
            raise ReachError(
                Reason.INVALID_REQUEST,
                f"Say what you want to do, in 1 to {MAX_INTENT_CHARACTERS:,} characters.",
            )
        catalog = self._mirror.catalog
        scope = choose_scope(catalog, caller, request.env)
        limit = min(request.limit, MAX_LIMIT) if request.limit > 0 else DEFAULT_LIMIT
        if scope.listings and self._shelves.index(scope) is None:
            await self._indexed(catalog.revision)
        ranking, semantic = Ranking(Verdict.NOTHING, 0.0, ()), self._shelves.semantic
        if index := self._shelves.index(scope):
            semantic = index.semantic
            ranking = await asyncio.get_running_loop().run_in_executor(
                self._searching, self._search, index, scope, caller, request.intent, limit
            )
        elif scope.listings:
            raise ReachError(Reason.UNAVAILABLE, "The index is being built. Try again shortly.")
        response = candidates.answer(catalog, scope, caller, ranking, Facts(self._mirror.silence()))
        response.router = "semantic" if semantic else "keyword"
        return response

    async def await_index(
        self, caller: Caller, request: pb.AwaitIndexRequest
    ) -> pb.AwaitIndexResponse:
        require(caller, "AwaitIndex")
        await self._indexed(request.revision)
        shelves = self._shelves
        if shelves.semantic:
            return pb.AwaitIndexResponse(revision=shelves.revision, router="semantic")
        return pb.AwaitIndexResponse(
            revision=shelves.revision, router="keyword", detail=shelves.detail
        )

    async def _indexed(self, revision: int) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_INDEX_WAIT):
                while self._shelves.revision < revision:
                    await self._shelves.built.wait()

    def _search(
        self, index: Index, scope: Scope, caller: Caller, intent: str, limit: int
    ) -> Ranking:
        return index.search(intent, limit=limit, allowed=self._masks.of(index, scope, caller))
