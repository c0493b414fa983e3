"""One index for each environment of each workspace, kept in step with the mirror.

Each is built by a task of its own, in a thread, and swapped in whole. So a query never waits for
one, and no workspace waits for another's.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

import structlog

from agent_reach.resources import Examples, KeptExamples, Resource
from reach_core.catalog.card import Card
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Listing, Scope
from reach_core.notifier import Notifier
from router_svc.embedding import Embedder, ModelUnavailable, VectorStore, load_embedders
from router_svc.ranking import CardDocument, Index, Indexer, argument_texts, parameter_text
from router_svc.settings import NO_MODEL, RouterSettings
from router_svc.tasks import Suppliers

log = structlog.get_logger()
T = TypeVar("T")

# If a build takes over this many seconds, and over this share of the cards are new, a keyword index
# serves until it is done.
_KEYWORDS_AFTER = 1.0
_NEW_SHARE = 0.1
_LOADING, _EMBEDDING = "The model is loading.", "The cards are being embedded."
# The reasons for routing by keyword that end without anyone's help.
WARMING = (_LOADING, _EMBEDDING)


class _ScopeIndex:
    def __init__(self) -> None:
        self.index: Index | None = None
        # What the index was built from.
        self.listings: Mapping[str, Listing] | None = None
        self.resources: Mapping[str, Resource] | None = None
        self.embedders: Sequence[Embedder] = ()
        self.revision = 0
        self.indexer: Indexer | None = None
        self.documents: dict[Card, CardDocument] = {}
        # Worked out when a task first needs them, from the documents in `supplied`.
        self.suppliers: asyncio.Future[Suppliers] | None = None
        self.supplied: Mapping[Card, CardDocument] | None = None
        self.building: asyncio.Task[None] | None = None


class Indexes:
    def __init__(self, settings: RouterSettings, mirror: Mirror, folder: Path | None) -> None:
        self.built = Notifier()
        self._model = settings.model
        self._fault = _LOADING if settings.model != NO_MODEL else "No model is set."
        self._mirror = mirror
        self._store = VectorStore(folder)
        self._embedders: Sequence[Embedder] = ()
        self._slots: dict[tuple[str, str], _ScopeIndex] = {}
        self._seen = 0
        self._changed = asyncio.Event()

    def index(self, scope: Scope) -> Index | None:
        slot = self._slots.get((scope.workspace, scope.env))
        return slot.index if slot else None

    async def suppliers(self, scope: Scope) -> Suppliers:
        if (slot := self._slots.get((scope.workspace, scope.env))) is None:
            return Suppliers()
        if (last := slot.suppliers) is None or slot.supplied is not slot.documents:
            before = last.result() if last and last.done() and not last.exception() else None
            cards = slot.supplied = slot.documents
            last = slot.suppliers = in_background(lambda: Suppliers(cards, before))
        return await asyncio.shield(last)

    def trial_index(self, scope: Scope) -> Index:
        """A throwaway index for a simulation, whose cards need not be in the catalog. Blocking."""
        return Indexer(self._embedders, self._store).build(list(_documents(scope, {}).values()))

    @property
    def models(self) -> tuple[Sequence[Embedder], VectorStore]:
        """The embedders that have loaded, and their cache."""
        return self._embedders, self._store

    def revision(self, workspace: str) -> int:
        """The revision up to which all of a workspace's cards can be found."""
        return min((slot.revision for slot in self._of(workspace)), default=self._seen)

    def why_keywords(self, workspace: str) -> str:
        """Why a workspace is routed by keyword alone. Empty if its routing is semantic."""
        if not self._embedders:
            return self._fault
        ready = all(slot.index and slot.index.semantic for slot in self._of(workspace))
        return "" if ready else _EMBEDDING

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._load())
            tasks.create_task(self._follow())
            while True:
                await self._changed.wait()
                self._changed.clear()
                catalog = self._mirror.catalog
                scopes = {(each.workspace, each.env): each for each in catalog.all_scopes()}
                self._slots = {key: self._slots.get(key) or _ScopeIndex() for key in scopes}
                for key, slot in self._slots.items():
                    scope = scopes[key]
                    is_same = slot.listings is scope.listings and slot.resources is scope.resources
                    if is_same and slot.embedders is self._embedders:
                        slot.revision = catalog.revision
                    elif slot.building is None:
                        slot.building = tasks.create_task(
                            self._build(slot, scope, catalog.revision)
                        )
                self._seen = catalog.revision
                self.built.notify()

    def _of(self, workspace: str) -> list[_ScopeIndex]:
        return [slot for key, slot in self._slots.items() if key[0] == workspace]

    async def _follow(self) -> None:
        seen = None
        while True:
            seen = await self._mirror.changed(seen)
            self._changed.set()

    async def _load(self) -> None:
        if self._model == NO_MODEL:
            return
        try:
            self._embedders = await in_background(lambda: load_embedders(self._model))
            self._changed.set()
        except ModelUnavailable as error:
            self._fault = str(error)
            log.warning("routing by keyword alone", cause=self._fault)

    async def _build(self, slot: _ScopeIndex, scope: Scope, revision: int) -> None:
        embedders, before = self._embedders, list(slot.documents.values())
        slot.documents = await in_background(lambda: _documents(scope, slot.documents))
        documents = list(slot.documents.values())
        if slot.indexer is None or slot.embedders is not embedders:
            slot.indexer, before = Indexer(embedders, self._store), []
        indexer = slot.indexer
        try:
            # Skip the build if no card's text changed, as when an instance comes or goes.
            if documents != before or not documents:
                building = in_background(lambda: indexer.build(documents))
                done, _ = await asyncio.wait([building], timeout=_KEYWORDS_AFTER)
                known = set(slot.index.names if slot.index else ())
                new = sum(document.name not in known for document in documents)
                if embedders and not done and new > _NEW_SHARE * len(documents):
                    slot.index = await in_background(
                        lambda: Indexer((), self._store).build(documents)
                    )
                    slot.revision = revision
                    self.built.notify()
                slot.index = await building
        except Exception:
            log.exception("an index could not be built", workspace=scope.workspace, env=scope.env)
        slot.listings, slot.embedders, slot.revision = scope.listings, embedders, revision
        slot.resources, slot.building = scope.resources, None
        self._changed.set()


def _documents(scope: Scope, known: Mapping[Card, CardDocument]) -> dict[Card, CardDocument]:
    cards = (listing.default.card for _, listing in sorted(scope.listings.items()))
    documents = {}
    for card in cards:
        if card and card.is_tool:
            more = scope.resource(KeptExamples, card.name), scope.resource(Examples, card.name)
            document = known.get(card)
            is_current = document and document.examples == _examples(card, more)
            documents[card] = document if document and is_current else document_of(card, *more)
    return documents


def _examples(card: Card, more: Sequence[KeptExamples | Examples | None]) -> tuple[str, ...]:
    """The card's own come first, since only so many are embedded."""
    own = card.spec.examples
    added = dict.fromkeys(text for each in more if each for text in each.examples)
    return (*own, *(each for each in added if each not in own))


def document_of(card: Card, *more: KeptExamples | Examples | None) -> CardDocument:
    spec = card.spec
    http = spec.entrypoints[0].http if spec.entrypoints else None
    return CardDocument(
        spec.name,
        spec.description,
        spec.display_name,
        parameter_text(spec.input_schema),
        _examples(card, more),
        tuple(spec.not_for),
        spec.effect,
        argument_texts(spec.input_schema),
        *((http.method, http.url) if http and http.method else ("", "")),
    )


def in_background(work: Callable[[], T]) -> asyncio.Future[T]:
    """Unlike `to_thread`, it lets the process exit during a download or a long build."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
