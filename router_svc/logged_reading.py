"""What callers had read, as far as the audit log shows it, for a simulation. Free of I/O."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Raw

from agent_reach import jsontext
from agent_reach.resources.capability import Label
from agent_reach.resources.policy import Stage
from agent_reach.v1.simulation_pb2 import SimulatedCase
from reach_core.catalog.card import Card
from reach_core.catalog.policies import Rule
from reach_core.guard.destinations import destinations_in
from reach_core.guard.flow import (
    WINDOW,
    GuardFacts,
    Mark,
    Reading,
    Seen,
    not_in_answers,
    not_in_session,
)
from reach_core.guard.verdicts import Verdict, verdict_on
from reach_core.masking.redaction import CUT, MASK

_MOST_SEEN = 1000


class LoggedReading:
    def __init__(self) -> None:
        # By caller. Each mark has its session, and when it was last read.
        self._marks: dict[tuple[str, str], dict[tuple[str, ...], tuple[Mark, float]]] = defaultdict(
            dict
        )
        self._seen: dict[tuple[str, str], deque[tuple[str, Seen]]] = defaultdict(
            lambda: deque(maxlen=_MOST_SEEN)
        )

    def note(self, case: SimulatedCase, card: Card, now: float) -> None:
        if not case.answer:
            return
        whose, labels = (case.principal, case.end_user), card.spec.returns
        for label in labels:
            new, key = Mark(card.name, label, now, case.call_id), (case.session, card.name, label)
            self._marks[whose][key] = self._marks[whose].get(key, (new,))[0], now
        is_trusted = Label.UNTRUSTED not in labels and not (card.is_metered or card.flow)
        texts = (Raw(jsontext.encode(_read(each))) for each in (case.logged_arguments, case.answer))
        seen = Seen(now, card.name, case.call_id, not card.is_read, is_trusted, *texts)
        self._seen[whose].append((case.session, seen))

    def facts(self, case: SimulatedCase, sends_to: Sequence[str], now: float) -> GuardFacts:
        def counts(session: str, time: float) -> bool:
            return session == case.session if case.session else time > now - WINDOW

        whose = case.principal, case.end_user
        marks = [mark for key, (mark, last) in self._marks[whose].items() if counts(key[0], last)]
        facts = GuardFacts(Reading(marks), True, sends_to, answers=None)
        if sends_to and facts.reading.untrusted:
            found = destinations_in(logged_arguments(case), sends_to)
            seen = [each for session, each in self._seen[whose] if counts(session, each.time)]
            # One masked value must not vouch for another.
            masked = [each for each in found if MASK in each.value]
            left = not_in_session([each for each in found if each not in masked], case.task, {})
            facts.unnamed = not_in_answers(left, facts.reading, seen)
            facts.unnamed += not_in_answers(masked, facts.reading, [])
        return facts


def logged_arguments(case: SimulatedCase) -> dict[str, Any]:
    found = _read(case.logged_arguments or case.arguments)
    return found if isinstance(found, dict) else {}


def verdict_on_logged(
    rules: Sequence[Rule], variables: Mapping[str, Any], case: SimulatedCase
) -> Verdict:
    """Raises POLICY_DENIED. A condition on the data is tried only if the log has all of it."""
    data = _read(case.answer)
    is_whole = data is not None and not (CUT in case.answer or MASK in case.answer)
    screens = [each for each in rules if each.spec.on is Stage.RESULT and case.answer]
    tried = [each for each in screens if is_whole or not each.reads_result]
    return verdict_on(tried, variables, {"data": data}, {}, has_data=True)


def _read(text: str) -> Any:
    with suppress(ValueError):
        return jsontext.decode_data(text)
    return None
