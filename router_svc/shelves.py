"""One index for each environment of each workspace, kept in step with the mirror.

Indexes are built in a thread and swapped in whole, so a query never waits for one.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import structlog

from reach_core.catalog.card import Card
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Listing, Scope
from reach_core.signal import Signal
from router_svc.embedding import Embedder, ModelUnavailable, VectorStore, load_embedders
from router_svc.ranking import Document, Index, Indexer, parameter_text
from router_svc.settings import NO_MODEL, RouterSettings

log = structlog.get_logger()
T = TypeVar("T")


@dataclass(slots=True)
class _Shelf:
    indexer: Indexer
    embedders: Sequence[Embedder]
    listings: Mapping[str, Listing] | None = None
    documents: dict[Card, Document] = field(default_factory=dict)


class Shelves:
    def __init__(self, settings: RouterSettings, mirror: Mirror, folder: Path | None) -> None:
        self.revision = 0
        self.semantic = False
        self.detail = "The model is loading." if settings.model != NO_MODEL else "No model is set."
        self.built = Signal()
        self._model = settings.model
        self._mirror = mirror
        self._store = VectorStore(folder)
        self._embedders: Sequence[Embedder] = ()
        self._shelves: dict[tuple[str, str], _Shelf] = {}
        self._indexes: dict[tuple[str, str], Index] = {}

    def index(self, scope: Scope) -> Index | None:
        return self._indexes.get((scope.workspace, scope.env))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            loading = tasks.create_task(self._load())
            while True:
                catalog, embedders = self._mirror.catalog, self._embedders
                scopes = {(each.workspace, each.env): each for each in catalog.all_scopes()}
                for place in self._shelves.keys() - scopes.keys():
                    del self._shelves[place], self._indexes[place]
                for place, scope in scopes.items():
                    await self._update(place, scope, embedders)
                self.revision, self.semantic = catalog.revision, bool(embedders)
                self.built.notify()
                if embedders is self._embedders:
                    changed = tasks.create_task(self._mirror.changed(catalog))
                    waiting = [changed] if loading.done() else [changed, loading]
                    await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                    changed.cancel()

    async def _load(self) -> None:
        if self._model == NO_MODEL:
            return
        try:
            self._embedders = await _in_background(lambda: load_embedders(self._model))
        except ModelUnavailable as error:
            self.detail = str(error)
            log.warning("routing by keyword alone", cause=self.detail)

    async def _update(
        self, place: tuple[str, str], scope: Scope, embedders: Sequence[Embedder]
    ) -> None:
        shelf = self._shelves.get(place)
        if shelf is None or shelf.embedders is not embedders:
            shelf = self._shelves[place] = _Shelf(Indexer(embedders, self._store), embedders)
        if shelf.listings is scope.listings:
            return
        if index := await _in_background(lambda: _rebuild(shelf, scope)):
            self._indexes[place] = index


def _rebuild(shelf: _Shelf, scope: Scope) -> Index | None:
    """None if nothing that ranking reads has changed, as when an instance comes or goes."""
    cards = [
        card for _, listing in sorted(scope.listings.items()) if (card := listing.default.card)
    ]
    before, first = list(shelf.documents.values()), shelf.listings is None
    shelf.documents = {card: shelf.documents.get(card) or _document(card) for card in cards}
    shelf.listings = scope.listings
    documents = list(shelf.documents.values())
    return shelf.indexer.build(documents) if first or documents != before else None


def _document(card: Card) -> Document:
    spec = card.spec
    return Document(
        spec.name,
        spec.description,
        spec.display_name,
        parameter_text(spec.input_schema),
        tuple(spec.examples),
        tuple(spec.not_for),
    )


async def _in_background(work: Callable[[], T]) -> T:
    """Unlike `to_thread`, it lets the process exit during a download or a long build."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
