"""The read cache. Nothing is shared between callers or end users, and no failure is kept."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from agent_reach import jsontext
from agent_reach.durations import roughly
from agent_reach.errors import ReachError, Reason
from agent_reach.reasons import meaning_of
from agent_reach.resources.capability import Cache
from agent_reach.results import Result
from executor_svc.admission.counters import Counters
from executor_svc.context import Call, Mode
from reach_core.access.decision import Decision
from reach_core.catalog.card import Card
from reach_core.catalog.model import Scope
from reach_core.patterns import Patterns
from reach_core.steady_clock import SteadyClock

MAX_BYTES = 64 * 1024 * 1024
_ENTRY_OVERHEAD = 400
# An invalidation is remembered this much longer than the entries that it outdates, since a read
# that began before it may be stored later.
_CLOCK_MARGIN = 660.0
_OF_ONE_CALLER = (Reason.TIMEOUT, Reason.CANCELLED, Reason.INPUT_REQUIRED)
_read_result = jsontext.decoder(Result)

Fetch = Callable[[], Coroutine[Any, Any, Result]]


@dataclass(frozen=True, slots=True)
class _Cached:
    result: bytes
    fetched: float
    fetched_by_wall: float  # to compare with `as_of`


def is_cached(call: Call, card: Card) -> bool:
    # A cached answer would skip a prerequisite that no longer holds.
    if not card.spec.cache or card.requires or call.emit or call.mode is not Mode.DIRECT:
        return False
    # What a person enters is part of the request, but not of the key.
    return (dialogue := call.invocation.dialogue) is None or dialogue.responses is None


class ReadCache:
    def __init__(self, counters: Counters, max_bytes: int = MAX_BYTES) -> None:
        self.clock: Callable[[], float] = SteadyClock()
        self._counters = counters
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[str, _Cached] = OrderedDict()
        self._fetches: dict[str, tuple[Call, asyncio.Task[Result]]] = {}
        # Part of each key, so that a write also outdates the reads that are under way.
        self._generations: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        self._rules: WeakKeyDictionary[Scope, list[tuple[str, Cache]]] = WeakKeyDictionary()

    async def invalidate(self, scope: Scope, names: Patterns) -> None:
        """Raises `ReachError` if the other executors could not be told."""
        generations = self._generations[scope.workspace, scope.env]
        for name in generations:
            generations[name] += name in names
        if (cached := self._rules.get(scope)) is None:
            cards = (card for entry in scope.entries() for card in entry.cards)
            cached = self._rules[scope] = [(c.name, c.spec.cache) for c in cards if c.spec.cache]
        await self._counters.outdate(
            {
                _shared_key(scope, name): rule.ttl + (rule.stale_if_error or 0) + _CLOCK_MARGIN
                for name, rule in cached
                if name in names
            }
        )

    async def through(self, call: Call, decision: Decision, fetch: Fetch) -> Result:
        card, rule = decision.card, decision.card.spec.cache
        assert rule is not None
        if (key := await self._key(call, decision)) is None:
            return await fetch()
        if hit := self._serve(call, card, key, rule.ttl):
            return hit
        result = await self._fetch_once(call, key, fetch)
        if result.error and meaning_of(result.error.reason).is_outage and rule.stale_if_error:
            key = await self._key(call, decision) or ""  # a write may have come between
            if hit := self._serve(call, card, key, rule.ttl + rule.stale_if_error):
                age = roughly(self.clock() - self._entries[key].fetched)
                hit.warnings.append(
                    f"The provider failed ({result.error.reason}); this answer is {age} old."
                )
                hit.used_fallback = True
                return hit
        return result

    async def _key(self, call: Call, decision: Decision) -> str | None:
        """None if the shared store is down, since another executor's write may then be missed."""
        scope, name = decision.scope, decision.card.name
        if (shared := await self._counters.generation(_shared_key(scope, name))) is None:
            return None
        generation = self._generations[scope.workspace, scope.env].setdefault(name, 0)
        version = call.invocation.expected_version
        # Numbers keep their spelling: to a provider, version 1.10 is not 1.1.
        spelt = jsontext.canonical(decision.arguments).hex()
        dialogue = call.invocation.dialogue
        if dialogue and dialogue.meta and any(each.spec.mcp for each in decision.card.endpoints):
            spelt += jsontext.canonical(dialogue.meta).hex()  # the answer may depend on it
        if decision.screens:  # what it holds has been through these, for this session
            session = call.caller.session
            spelt += "".join(
                [*(e.revision for e in decision.screens), session.id if session else ""]
            )
        return call.scoped(
            name, decision.revision, generation, shared, spelt, version, call.accounts
        )

    def _serve(self, call: Call, card: Card, key: str, longest: float) -> Result | None:
        found, now = self._entries.get(key), self.clock()
        if found is None or not 0 <= now - found.fetched < longest:
            return None
        result: Result = _read_result(found.result)
        answered = (each.answers for each in card.endpoints if each.id == result.entrypoint)
        rule = next(answered, card.answers).freshness
        by_wall = found.fetched_by_wall + now - found.fetched
        if rule and by_wall - datetime.fromisoformat(result.as_of).timestamp() > rule.max_age:
            return None
        self._entries.move_to_end(key)
        return _copy_for(call, result)

    async def _fetch_once(self, call: Call, key: str, fetch: Fetch) -> Result:
        while under_way := self._fetches.get(key):
            first, fetching = under_way
            done, _ = await asyncio.wait([fetching], timeout=call.deadline - time.monotonic())
            if not done:
                return call.refused(
                    ReachError(Reason.TIMEOUT, "The provider did not answer in time.")
                )
            shared = fetching.result()
            # The first caller may have allowed less time than this one, left, or been asked.
            if not (first.asked or (shared.error and shared.error.reason in _OF_ONE_CALLER)):
                return _copy_for(call, shared)
        # A task of its own, so that it goes on for the others if its caller hangs up.
        fetching = asyncio.create_task(self._fetch_and_store(call, key, fetch))
        self._fetches[key] = call, fetching
        return await asyncio.shield(fetching)

    async def _fetch_and_store(self, call: Call, key: str, fetch: Fetch) -> Result:
        try:
            result = await fetch()
        finally:
            del self._fetches[key]
        if result.ok and not call.asked:
            warnings = [*map(str, call.answer_warnings)]
            stored = msgspec.structs.replace(result, attempts=[], warnings=warnings)
            self._store(key, _Cached(jsontext.encode(stored), self.clock(), time.time()))
        return result

    def _store(self, key: str, found: _Cached) -> None:
        if old := self._entries.pop(key, None):
            self._bytes -= len(old.result) + _ENTRY_OVERHEAD
        self._entries[key] = found
        self._bytes += len(found.result) + _ENTRY_OVERHEAD
        while self._bytes > self._max_bytes:
            self._bytes -= len(self._entries.popitem(last=False)[1].result) + _ENTRY_OVERHEAD


def _shared_key(scope: Scope, name: str) -> str:
    return f"{scope.workspace}/{scope.env}/cache/{name}"


def _copy_for(call: Call, result: Result) -> Result:
    return msgspec.structs.replace(
        result,
        call_id=call.id,
        trace_id=call.trace_id,
        cached=result.ok,
        attempts=call.attempts,
        warnings=list(dict.fromkeys([*call.warnings, *result.warnings])),
    )
