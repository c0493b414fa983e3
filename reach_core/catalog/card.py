"""A card, compiled once so that a call only runs it."""

from collections.abc import Mapping
from functools import cached_property
from hashlib import blake2b
from typing import Any
from weakref import WeakValueDictionary

from agent_reach import jsontext
from agent_reach.errors import ReachError, Violation
from agent_reach.resources import Capability, Effect, Entrypoint, Idempotency, parse_card
from agent_reach.resources.capability import BreakerSettings, Repeats, Retry
from agent_reach.resources.parsing import invalid
from reach_core.catalog.answer_rules import AnswerRules
from reach_core.catalog.faults import noting
from reach_core.catalog.flow import Flow
from reach_core.catalog.inputs import BadConversion, Inputs
from reach_core.catalog.plan import make_plan, with_default_schema
from reach_core.catalog.records import reference
from reach_core.expressions import Condition, Projection, condition, projection
from reach_core.patterns import Patterns

READ_TIMEOUT, READ_DEADLINE = 4.0, 10.0
WRITE_TIMEOUT, WRITE_DEADLINE = 15.0, 30.0
LONGEST_DEADLINE = 600.0
_USUAL_RETRY, _USUAL_BREAKER = Retry(), BreakerSettings()
# An operator sets these on a provider's card, and the provider cannot undo them.
OPERATOR_FIELDS = ("enabled", "successor")

# Weak caches of what is in use. The instances of a provider share their `Inputs`, and a mirror in
# the registry's process reuses the cards that an apply compiled.
_cards: WeakValueDictionary[bytes, "Card"] = WeakValueDictionary()
_inputs: WeakValueDictionary[bytes, Inputs] = WeakValueDictionary()


def digest(text: bytes) -> str:
    return blake2b(text, digest_size=8).hexdigest()


def contract_of(document: Mapping[str, Any]) -> str:
    """A digest of a card, without its entrypoints and what operators set."""
    return digest(
        jsontext.canonical({**document, **dict.fromkeys(("entrypoints", *OPERATOR_FIELDS))})
    )


class Endpoint:
    """One entrypoint of a card, with its defaults filled in."""

    answers: AnswerRules

    def __init__(self, card: Capability, position: int) -> None:
        self.spec: Entrypoint = card.entrypoints[position]
        self.id = card.entrypoint_ids[position]
        self.position = position
        self.kind = self.spec.kind
        self.plan = make_plan(card, self.spec)
        self.origins, self.violations = self.plan.origins, self.plan.violations

        is_read = card.effect is Effect.READ
        self.stated_timeout = self.spec.timeout or self.plan.timeout
        self.timeout = self.stated_timeout or (READ_TIMEOUT if is_read else WRITE_TIMEOUT)
        self.slow_after = card.latency_sla or self.timeout * 0.8
        self.repeatable = self.spec.idempotency is not Idempotency.NONE
        checks = [part and part.document() for part in (self.spec, card.probe, card.freshness)]
        self.fingerprint = digest(jsontext.canonical(checks))


class Card:
    """Raises INVALID_RESOURCE, listing every fault that parsing the card could not find."""

    inputs: Inputs

    def __init__(self, spec: Capability, text: bytes) -> None:
        self.spec = spec
        self.text = text
        self.name = spec.name
        self.reference = reference(spec.name, spec.major)
        self.version = tuple(map(int, spec.version.split(".")))
        self.revision = digest(text)
        self.is_read = spec.effect is Effect.READ
        self.retry = spec.retry or _USUAL_RETRY
        self.breaker_failures = (spec.breaker or _USUAL_BREAKER).failures
        is_natural = {each.idempotency for each in spec.entrypoints} == {Idempotency.NATURAL}
        self.allows_repeats = spec.repeats is Repeats.ALLOW if spec.repeats else is_natural
        self.expect: Condition | None = None
        self.lock: Projection | None = None
        self.verify: tuple[Projection, Condition] | None = None
        self.requires: list[tuple[Projection, Condition | None]] = []
        self.flow: Flow | None = None
        self.audience = Patterns(spec.visible_to) if spec.visible_to else None
        self.invalidates = Patterns(spec.invalidates) if spec.invalidates else None
        self.endpoints: list[Endpoint] = []

        faults: list[Violation] = []
        with noting(faults, "/input_schema"):
            declared = {path: each.document() for path, each in spec.normalize.items()}
            is_open = spec.allow_unknown_arguments
            key = jsontext.encode([spec.input_schema, declared, is_open])
            try:
                inputs = _inputs.get(key) or Inputs(spec.input_schema, spec.normalize, is_open)
                self.inputs = _inputs[key] = inputs
            except BadConversion as error:
                faults.append(Violation("/normalize", str(error)))
        if not faults:  # a URL is checked against the schema
            for position, entrypoint in enumerate(spec.entrypoints):
                with noting(faults, f"/entrypoints/{position}/{entrypoint.transport}"):
                    self.endpoints.append(Endpoint(spec, position))
        for position, path in enumerate(spec.sends_to) if not faults else ():
            with noting(faults, f"/sends_to/{position}"):
                self.inputs.check_described(path)
        if spec.probe and not faults:
            self._check_probe_arguments(spec.probe.arguments, faults)
        self.answers = AnswerRules(spec, faults)
        for endpoint in self.endpoints if not faults else ():
            endpoint.answers = self._answers_of(endpoint, faults)
        if spec.probe and spec.probe.expect:
            with noting(faults, "/probe/expect"):
                self.expect = condition(spec.probe.expect, ("result", "args"))
        for position, needed in enumerate(spec.requires):
            with noting(faults, f"/requires/{position}"):
                expect = condition(needed.expect, ("result", "args")) if needed.expect else None
                self.requires.append((projection(needed.args), expect))
        if spec.steps:
            with noting(faults, "/steps"):
                self.flow = Flow(spec.steps)
        if spec.lock:
            with noting(faults, "/lock"):
                self.lock = projection(spec.lock)
        if spec.verify:
            with noting(faults, "/verify"):
                applied = condition(spec.verify.applied, ("result", "args"))
                self.verify = projection(spec.verify.args), applied
        if faults:
            raise invalid(faults)

        self.is_metered = any(each.plan.is_metered for each in self.endpoints)
        # A timeout that the card states is not cut short by a deadline that it does not state.
        stated = sum(endpoint.stated_timeout for endpoint in self.endpoints)
        usual = READ_DEADLINE if self.is_read else WRITE_DEADLINE
        usual *= max(self.flow.to_go.values()) if self.flow else 1
        self.deadline = spec.deadline or min(max(usual, stated + 1), LONGEST_DEADLINE)

    @property
    def variables(self) -> frozenset[str]:
        return self.endpoints[0].plan.variables if self.endpoints else frozenset()

    @property
    def is_tool(self) -> bool:
        return not self.endpoints or self.endpoints[0].plan.is_tool

    @property
    def privilege(self) -> str:
        """Why only the platform's admin may apply it, if so."""
        return next(filter(None, (each.plan.privilege for each in self.endpoints)), "")

    @cached_property
    def required(self) -> list[str]:
        """The arguments that a caller must give."""
        schema = self.spec.input_schema or {}
        described = schema.get("properties", {})
        names = dict.fromkeys([*schema.get("required", ()), *sorted(self.variables)])
        filled = {
            name
            for name, each in described.items()
            if isinstance(each, dict) and each.get("default") is not None
        }
        return [name for name in names if name not in filled]

    @cached_property
    def contract(self) -> str:
        """Like `revision`, but the same for all instances, which differ in their addresses."""
        return contract_of(self.spec.document())

    def is_withheld(self, withheld: str) -> bool:
        """Whether this is the version or contract that a rollback left behind."""
        return bool(withheld) and withheld in (self.spec.version, self.contract)

    def _answers_of(self, endpoint: Endpoint, faults: list[Violation]) -> AnswerRules:
        own = endpoint.spec
        if not (own.result or own.freshness or own.refusal):
            return self.answers
        found: list[Violation] = []
        rules = AnswerRules(self.spec, found, own)
        at = f"/entrypoints/{endpoint.position}"
        faults += [Violation(at + each.path, each.message) for each in found]
        return rules

    def _check_probe_arguments(self, arguments: dict[str, Any], faults: list[Violation]) -> None:
        try:
            prepared, _ = self.inputs.prepare(arguments)
            found = self.endpoints[0].violations(prepared)
        except ReachError as error:
            found = error.violations
        faults += [Violation(f"/probe/arguments{each.path}", each.message) for each in found]


def compile_card(spec: Capability) -> Card:
    spec = with_default_schema(spec)
    text = jsontext.encode(spec.document())
    card = _cards[text] = _cards.get(text) or Card(spec, text)
    return card


def load_card(text: bytes) -> Card:
    """The card of a stored spec."""
    return _cards.get(text) or compile_card(parse_card(jsontext.decode(text)))
