"""What the policies and the flow rule say of a call. The strictest ruling wins. Free of I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.jsontext import encode
from agent_reach.resources import Effect
from agent_reach.resources.policy import Ruling, Stage
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.policies import Rule, holds, variables_of
from reach_core.guard.destinations import DestinationList
from reach_core.guard.flow import GuardFacts, Reading, Unnamed
from reach_core.masking.sensitive import declared_by, is_sensitive

_DEFAULT_EXPIRY = 86400.0
_SHOWN_DESTINATIONS = 5


@dataclass(frozen=True, slots=True)
class Approval:
    why: str
    expires: float
    # Whether the caller's own person may give it.
    is_confirmable: bool = False


@dataclass(slots=True)
class Judgement:
    destructive: bool
    variables: Mapping[str, Any]
    # The rules that allow it or ask for approval, and what each detected.
    matched: dict[Rule, dict[str, int]] = field(default_factory=dict)
    # These count recent calls. Only the ledger can do that without a race, so it runs them.
    counting: Sequence[Rule] = ()
    # What those see besides, and what they detected.
    for_counting: dict[Rule, tuple[Any, dict[str, int]]] = field(default_factory=dict)
    # What the flow rule asks for.
    flow: Approval | None = None
    redactions: list[Rule] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # If set, it must be judged again with `GuardFacts`, for the flow rule or for `undecided`.
    needs_facts: bool = False
    undecided: Sequence[Rule] = ()
    # The same call, judged as if the agent that delegated had made it.
    delegator: "Judgement | None" = None

    @property
    def is_plain(self) -> bool:
        """Whether the call needs neither an approval nor a count of recent calls."""
        return not self.counting and self.approval(lambda _: 0) is None

    def approval(self, count: Callable[[Rule], int]) -> Approval | None:
        """The approval that the call needs, if any. Raises POLICY_DENIED."""
        own = self._own_approval(count)
        if own and self.flow:  # one approval answers both, so its approver is told both
            expires = min(own.expires, self.flow.expires)
            is_confirmable = own.is_confirmable and self.flow.is_confirmable
            own = Approval(f"{self.flow.why} {own.why}", expires, is_confirmable)
        own = own or self.flow
        if self.delegator is None:
            return own
        earlier = replace(self.delegator, destructive=self.destructive, counting=self.counting)
        asked = filter(None, (own, earlier.approval(count)))
        return min(asked, key=lambda each: each.expires, default=None)

    def _own_approval(self, count: Callable[[Rule], int]) -> Approval | None:
        matched = dict(self.matched)
        for rule in self.counting:
            answer, found = self.for_counting[rule]
            seen = {**self.variables, "answer": answer, "recent": {"count": count(rule)}}
            if rule.matches(seen, found):
                matched[rule] = found
        if asking := _strictest(matched):
            said = (f"Policy {asking.spec.name!r} asks for approval.", holds(matched[asking]))
            return _approval_by(asking, " ".join(filter(None, said)))
        if self.destructive and not matched:
            return Approval("A destructive call needs approval.", _DEFAULT_EXPIRY, True)
        return None


def judge(
    rules: Sequence[Rule],
    caller: Caller,
    card: Card,
    arguments: dict[str, Any],
    now: float,
    facts: GuardFacts | None,
) -> Judgement:
    """Raises POLICY_DENIED."""
    variables = variables_of(caller, card, arguments, now)
    judgement = Judgement(card.spec.effect is Effect.DESTRUCTIVE, variables)
    if facts:
        variables["read"] = facts.reading.variable()
    undecided, counting = [], []
    for rule in (each for each in rules if each.spec.on is Stage.CALL):
        found, answer = rule.find(arguments), None
        if rule.detector and not found:
            continue
        if facts is None and (rule.spec.ask or rule.reads_memory):
            undecided.append(rule)
            continue
        if facts and rule.reads_memory and not facts.has_reading:
            raise policies_changed()
        if facts and rule.spec.ask:
            if facts.answers is None:
                judgement.warnings.append(f"Policy {rule.spec.name!r} would ask its guard first.")
                continue
            if rule not in facts.answers:
                raise policies_changed()
            answer = facts.answers[rule]
        if rule.spec.recent:
            counting.append(rule)
            judgement.for_counting[rule] = answer, found
        elif rule.matches({**variables, "answer": answer} if rule.spec.ask else variables, found):
            if rule.spec.then in (Ruling.REDACT, Ruling.WARN):
                judgement.warnings.append(rule.warning(found))
                judgement.redactions += [rule] * (rule.spec.then is Ruling.REDACT)
            else:
                judgement.matched[rule] = found
    judgement.counting, judgement.undecided = counting, undecided
    judgement.needs_facts = bool(undecided)
    if facts and facts.unnamed:
        judge_flow(judgement, rules, card, facts)
    if caller.delegator:
        judgement.delegator = judge(rules, caller.delegator, card, arguments, now, facts)
        judgement.redactions += judgement.delegator.redactions
    return judgement


def policies_changed() -> ReachError:
    message = "A policy or a label changed while this call waited. It was not sent; repeat it."
    return ReachError(Reason.UNAVAILABLE, message, retry_after=0.1)


def judge_flow(judgement: Judgement, rules: Sequence[Rule], card: Card, facts: GuardFacts) -> None:
    """Sets `judgement.flow` for the unnamed destinations that no policy allows. May deny."""
    on_flow = [each for each in rules if each.spec.on is Stage.FLOW]

    def matching(unnamed: Unnamed, *rulings: Ruling) -> list[Rule]:
        destination = {"argument": unnamed.argument, "value": unnamed.value}
        seen = {**judgement.variables, "destination": destination | {"source": unnamed.capability}}
        return [
            rule
            for rule in on_flow
            if rule.spec.then in rulings
            and (not rule.spec.destinations or unnamed.value in _list_of(rule))
            and rule.matches(seen)
        ]

    held, asking = [], []
    for unnamed in facts.unnamed:
        # A list is the word of someone trusted, so it comes before any stricter rule.
        if matching(unnamed, Ruling.ALLOW):
            continue
        try:
            stricter = matching(unnamed, Ruling.DENY, Ruling.APPROVE, Ruling.CONFIRM)
        except ReachError as refusal:
            refusal.message += f" {_in_words([unnamed], card, facts.reading)}"
            raise
        if not stricter and (warning := matching(unnamed, Ruling.WARN)):
            said = f"{warning[0].warning({})} {_in_words([unnamed], card, facts.reading)}"
            judgement.warnings += [said] * (len(judgement.warnings) < _SHOWN_DESTINATIONS)
        else:
            held.append(unnamed)
            asking += stricter
    if held:
        why, rule = _in_words(held, card, facts.reading), _strictest(asking)
        judgement.flow = _approval_by(rule, why) if rule else Approval(why, _DEFAULT_EXPIRY, True)


@lru_cache(maxsize=1024)
def _list_of(rule: Rule) -> DestinationList:
    return DestinationList(rule.spec.destinations)


def _strictest(rules: Iterable[Rule]) -> Rule | None:
    asking = [each for each in rules if each.spec.then in (Ruling.APPROVE, Ruling.CONFIRM)]
    return min(asking, key=lambda e: (e.spec.then is Ruling.CONFIRM, e.spec.expires), default=None)


def _approval_by(rule: Rule, why: str) -> Approval:
    spec = rule.spec
    return Approval(f"{why} {spec.message}".strip(), spec.expires, spec.then is Ruling.CONFIRM)


def _in_words(held: Sequence[Unnamed], card: Card, reading: Reading) -> str:
    """For the approver. A value is quoted as JSON, so that it cannot pass for Reach's own words."""
    said, sensitive = [], declared_by(card).names
    for each in held[:_SHOWN_DESTINATIONS]:
        is_secret = is_sensitive(each.argument.rpartition(".")[2], sensitive)
        value = "a value" if is_secret else _quoted(shorten(each.value, 200))
        whence = ""
        if each.capability:
            whence = (
                f" It came from the untrusted answer of {each.capability}, call {each.call_id}."
            )
        said.append(f"`{each.argument}` has {value}, which nobody trusted has named.{whence}")
    if len(held) > _SHOWN_DESTINATIONS:
        said.append(f"So have {len(held) - _SHOWN_DESTINATIONS} more.")
    if not all(each.capability for each in held):
        read = [f"{e.capability} (call {e.call_id})" for e in reading.untrusted[:3]]
        said.append(f"The agent has read untrusted answers of {', '.join(read)}.")
    return " ".join(said)


def _quoted(value: str) -> str:
    """With escapes for what a person would not see."""
    text = encode(value).decode()
    return "".join(each if each.isprintable() else f"\\u{ord(each):04x}" for each in text)
