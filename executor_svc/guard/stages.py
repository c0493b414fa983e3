"""The guard's parts in a call: finding the facts before it, and remembering its answer after."""

import asyncio
from collections.abc import Mapping
from time import monotonic, thread_time
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from agent_reach import jsontext
from agent_reach.content import text_of
from agent_reach.errors import ReachError, Reason
from agent_reach.resources.capability import Label
from agent_reach.results import Delivery, Failure, Outcome, Result
from executor_svc.context import Call, Mode, RunCall
from executor_svc.db.database import StoreUnavailable
from executor_svc.guard.asking import ask_guards
from executor_svc.guard.memory import CALL_BYTES, FLUSH_INTERVAL, MARKS_KEPT_FOR, ReadMemory
from executor_svc.guard.screening import Screen
from reach_core import uploads
from reach_core.access.decision import Decision
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Listing, Scope
from reach_core.guard.destinations import destinations_in, short_texts_in
from reach_core.guard.flow import (
    WINDOW,
    GuardFacts,
    Mark,
    Reading,
    Seen,
    Unnamed,
    not_in_answers,
    not_in_session,
)

_MOST_KNOWN_CALLERS = 10_000
# Seconds of work on one call's destinations. Those that are left by then count as unnamed.
_LONGEST_SEARCH = 2.0
_TOO_OLD = Reading([Mark("an earlier step", Label.UNTRUSTED, 0.0, "")])
_NOT_REMEMBERED = "Reach could not record that it was read. {}"


class _Senders(NamedTuple):
    """An environment's cards that have `sends_to`, and whether each caller may call any."""

    listings: Mapping[str, Listing]
    cards: list[Card]
    may_send: dict[Caller, bool]


class Guard:
    def __init__(self, mirror: Mirror, memory: ReadMemory, screen: Screen) -> None:
        self.memory, self.screen = memory, screen
        self._mirror = mirror
        self._senders: dict[tuple[str, str], _Senders] = {}

    async def find_facts(self, call: Call, decision: Decision, run: RunCall) -> GuardFacts:
        """Raises the `ReachError` that refuses the call."""
        assert decision.judgement is not None
        rules, began = decision.judgement.undecided, monotonic()
        facts = GuardFacts(sends_to=decision.entry.sends_to)
        # A parked call's destinations were judged when it came, by what had been read until then.
        is_judged = bool(facts.sends_to) and (call.mode is not Mode.RESUMED or call.depth > 0)
        try:
            if is_judged or any(each.reads_memory for each in rules):
                facts.has_reading = True
                began_at = (
                    self.memory.now() if call.mode is Mode.DIRECT and not call.depth else call.began
                )
                is_forgotten = self.memory.now() - began_at > MARKS_KEPT_FOR - WINDOW
                facts.reading = (
                    _TOO_OLD if is_forgotten else await self.memory.reading(call.caller, began_at)
                )
            if is_judged and facts.reading.untrusted:
                facts.unnamed = await self._unnamed(call, decision, facts.reading)
        except StoreUnavailable as error:
            message = f"{error.message} Reach cannot tell what was read, so this call was not sent."
            raise ReachError(error.reason, message, retry_after=error.retry_after) from None
        if call.mode is Mode.DRY:
            facts.answers = None
        elif asking := [each for each in rules if each.spec.ask]:
            text = await uploads.work(call.large, jsontext.as_text, decision.arguments)
            facts.answers = await ask_guards(asking, call, decision, {"text": text}, run)
        if call.invocation.timeout is None:  # the card's deadline is for the call, not for this
            call.started += monotonic() - began
        return facts

    async def before_stream(self, call: Call, decision: Decision, run: RunCall) -> None:
        """Items reach the caller before the result does. Raises `StoreUnavailable`."""
        if labels := decision.entry.returns:
            await self.memory.mark(call.caller, decision.card.name, [*map(str, labels)], call.id)
        if decision.screens:
            self.screen.items(call, decision, run)

    def is_remembered(self, call: Call, decision: Decision) -> bool:
        """Asked for every call, so it must be cheap."""
        if decision.entry.returns:
            return True
        scope = decision.scope
        senders = self._senders.get((scope.workspace, scope.env))
        if senders is None or senders.listings is not scope.listings:
            senders = self._senders[scope.workspace, scope.env] = _senders_in(scope)
        return bool(senders.cards) and _may_send(senders, call.caller)

    async def remember(self, call: Call, decision: Decision, result: Result) -> Result:
        """Returns what its caller may have."""
        card = decision.card
        if not call.is_seen or not (result.attempts or result.cached or result.error):
            return result
        if (labels := decision.entry.returns) and _has_words(result):
            result.returns = [*map(str, labels)]
            result = await self.given(call.caller, card.name, result, is_read=card.is_read)
        if not (result.attempts or result.cached):
            return result
        if call.large:  # it may have saved an address beside a file
            arguments = await uploads.work(call.large, _abridged, decision.arguments)
        else:
            arguments = jsontext.encode(decision.arguments)
        answer = _answer_text(result) if result.ok else b"null"
        if len(arguments) + len(answer) > CALL_BYTES:
            answer = b"null"
        # A model's answer is made from what it was asked, and so is nobody's word.
        is_trusted = Label.UNTRUSTED not in labels and not (card.is_metered or call.large)
        said = (card.name, call.id, not card.is_read, is_trusted, Raw(arguments), Raw(answer))
        # Another call may give back what a write has saved before that write has been answered.
        when = self.memory.now() - (0.0 if card.is_read else monotonic() - call.started)
        self.memory.keep(call.caller, Seen(when, *said), arguments, answer)
        return result

    async def given(
        self, caller: Caller, capability: str, result: Result, *, is_read: bool = True
    ) -> Result:
        """Marks a labelled result as read. If that fails, it is withheld."""
        try:
            await self.memory.mark(caller, capability, result.returns, result.call_id)
        except StoreUnavailable as error:
            why = _NOT_REMEMBERED.format(error.message)
            bare = Result(result.outcome, call_id=result.call_id, trace_id=result.trace_id)
            if is_read and result.ok:
                failure = Failure(error.reason, why, retry_after=error.retry_after)
                return replace(bare, outcome=Outcome.FAILED, error=failure)
            bare.error = result.error and replace(result.error, message=why)
            bare.attempts = [replace(each, message="") for each in result.attempts]
            return replace(bare, warnings=[f"The answer is withheld. {why}"])
        return result

    async def _unnamed(self, call: Call, decision: Decision, reading: Reading) -> list[Unnamed]:
        caller, given = call.caller, call.given or {}
        task, confirmed = (
            (caller.session.task, caller.session.arguments) if caller.session else ("", {})
        )
        stated = {"session": confirmed, "workflow": [*call.named]}
        # A default is the card's choice, and not the agent's.
        paths = [e for e in decision.entry.sends_to if not _is_default(e, decision.card, given)]
        found = await uploads.work(call.large, destinations_in, decision.arguments, paths)
        if not (left := await uploads.work(call.large, not_in_session, found, task, stated)):
            return []

        def search(seen: list[Seen]) -> list[Unnamed]:
            until = thread_time() + _LONGEST_SEARCH
            return not_in_answers(left, reading, seen, lambda: thread_time() < until)

        async def look() -> list[Unnamed]:
            return await asyncio.to_thread(search, await self.memory.seen(caller))

        unnamed = await look()
        if unnamed and len(self._mirror.catalog.running("executor")) > 1:
            await asyncio.sleep(1.5 * FLUSH_INTERVAL)  # another may have yet to write what names it
            unnamed = await look()
        return unnamed


def _abridged(arguments: dict[str, Any]) -> bytes:
    return jsontext.encode(short_texts_in(arguments)[: CALL_BYTES // 8])


def _is_default(path: str, card: Card, given: Mapping[str, object]) -> bool:
    name = path.partition(".")[0]
    described = (card.spec.input_schema or {}).get("properties", {}).get(name)
    return given.get(name) is None and isinstance(described, dict) and "default" in described


def _senders_in(scope: Scope) -> _Senders:
    cards = [card for entry in scope.entries() for card in entry.cards if card.spec.sends_to]
    return _Senders(scope.listings, cards, {})


def _may_send(senders: _Senders, caller: Caller) -> bool:
    if (known := senders.may_send.get(caller)) is None:
        if len(senders.may_send) >= _MOST_KNOWN_CALLERS:
            senders.may_send.clear()
        known = senders.may_send[caller] = any(map(caller.may_call, senders.cards))
    return known


def _has_words(result: Result) -> bool:
    if result.error and result.error.reason == Reason.POLICY_DENIED:
        return False
    answered = (each.delivery is Delivery.ANSWERED for each in result.attempts)
    # A read that shared another's request has no attempt of its own.
    return result.may_stand or any(answered) or bool(result.error and result.error.status)


def _answer_text(result: Result) -> bytes:
    if not result.content:
        return jsontext.encode(result.data)
    texts = [text for each in result.content if (text := text_of(each)) and text != result.data]
    if sum(map(len, texts)) > CALL_BYTES:
        return b"null"
    return jsontext.encode([result.data, *texts])
