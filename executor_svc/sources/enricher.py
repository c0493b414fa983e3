"""Has a model write examples for the cards of a Source that asks for it.

It follows the adopted cards from a task of its own, so no sync waits for a model or fails with one.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import structlog

from agent_reach import jsontext
from agent_reach.connection import Connection
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.resources import Capability, Examples, Principal
from agent_reach.results import Result
from agent_reach.v1.registry_pb2 import (
    ReportSourceRequest,
    ReportSourceResponse,
    SaveExamplesRequest,
    SaveExamplesResponse,
)
from agent_reach.waiting import within
from reach_core.catalog.caller import Caller
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Scope
from reach_core.catalog.records import Key
from reach_core.enrichment.state import meaning_of, state_of
from reach_core.enrichment.writer import Writer, require_model
from reach_core.executor_api import Invocation

log = structlog.get_logger()

Invoke = Callable[[Caller, Invocation], Awaitable[Result]]

_FIRST_RETRY, _LONGEST_RETRY = 30.0, 3600.0
# Then it looks again, so that cards which were removed meanwhile cost no tokens.
_CARDS_AT_ONCE = 50
# Short, since an executor that is stopping waits for its last save.
_SAVE_SECONDS = 5.0
_LONGEST_FAULT = 600


class Enricher:
    def __init__(
        self, mirror: Mirror, registry: Connection, invoke: Invoke, key: Key, model: str
    ) -> None:
        self._mirror, self._registry, self._invoke = mirror, registry, invoke
        self._key, self.model = key, model
        # It may call the model and nothing else. No Principal can have this name.
        grant = {"name": "source", "allow": [{"names": [model], "effects": ["read"]}]}
        caller = Caller.of(key.workspace, Principal.model_validate(grant))
        self._caller = replace(caller, principal=f"source:{key.name}", env=key.env)
        # Why the model failed on a card, by its meaning. To ask again would only spend tokens.
        self._given_up: dict[str, str] = {}
        self._cards_changed, self._asked = asyncio.Event(), asyncio.Event()
        self._saved = 0
        self._seen: Scope | None = None
        self._model_card: Capability | None = None

    def reconsider(self) -> None:
        """The catalog has changed."""
        scope = self._scope
        if scope is not self._seen:
            self._seen = scope
            self._cards_changed.set()
            entry = scope.find(self.model)
            if (card := entry.card.spec if entry and entry.card else None) != self._model_card:
                self._model_card = card
                self.try_again()

    def try_again(self) -> None:
        self._given_up.clear()
        self._cards_changed.set()
        self._asked.set()

    async def run(self) -> None:
        pause = 0.0
        while True:
            self._cards_changed.clear()
            self._asked.clear()
            try:
                await self._enrich()
            except Exception as error:  # any, since the Source must go on
                pause = min(pause * 2 or _FIRST_RETRY, _LONGEST_RETRY)
                log.warning("no examples were written", source=str(self._key), cause=str(error))
                with suppress(ReachError):  # the next failure is reported again
                    await self._report(str(error) or type(error).__name__)
                with suppress(TimeoutError):
                    await within(pause, self._asked.wait())
            else:
                pause = 0.0
                await self._cards_changed.wait()

    @property
    def _scope(self) -> Scope:
        return self._mirror.catalog.scope(self._key.workspace, self._key.env)

    async def _enrich(self) -> None:
        await self._mirror.reached(self._saved)
        due = await asyncio.to_thread(self._due, self._scope)
        cards = [due[each] for each in due if each not in self._given_up][:_CARDS_AT_ONCE]
        if not cards:
            faults = [self._given_up[each] for each in due]
            await self._report(
                f"Cards without examples: {len(faults):,}. {min(faults)}." if faults else ""
            )
            return
        self._cards_changed.set()  # to go on, or else to report
        writer = Writer(self.model, self._ask, self._save)
        try:
            await writer.write(cards)
        finally:
            for card in cards:
                if cause := writer.failures.get(card.name):
                    log.warning("a card got no examples", card=card.name, cause=cause)
                    if not self._asked.is_set():
                        self._given_up[meaning_of(card)] = f"{card.name}: {cause}"

    def _due(self, scope: Scope) -> dict[str, Capability]:
        """By their meanings."""
        entries = (listing.default for listing in scope.listings.values())
        return {
            meaning_of(card.spec): card.spec
            for entry in entries
            if entry.source and entry.source.name == self._key.name and entry.enabled
            if (card := entry.card) and card.is_tool
            if state_of(card.spec, scope.resource(Examples, card.name)).is_due
        }

    async def _report(self, fault: str) -> None:
        key, fault = self._key, shorten(fault, _LONGEST_FAULT)
        state = self._mirror.catalog.source_states.get(key)
        if state and state.enrich_fault != fault:
            request = ReportSourceRequest(name=key.name, env=key.env, enrich_fault=fault)
            taken = await self._registry.call(
                request, ReportSourceResponse, timeout=_SAVE_SECONDS, workspace=key.workspace
            )
            self._saved = taken.revision

    async def _ask(self, arguments: dict[str, Any]) -> Result:
        if self._model_card is None:
            raise ReachError(Reason.NOT_FOUND, f"There is no card {self.model}.")
        require_model(self._model_card)
        call = Invocation(self.model, jsontext.encode(arguments), self._key.env, defer=0.0)
        return await self._invoke(self._caller, call)

    async def _save(self, batch: Sequence[Examples]) -> None:
        documents = [jsontext.encode(each.document()).decode() for each in batch]
        request = SaveExamplesRequest(examples=documents)
        saved = await self._registry.call(
            request, SaveExamplesResponse, timeout=_SAVE_SECONDS, workspace=self._key.workspace
        )
        self._saved = saved.revision
