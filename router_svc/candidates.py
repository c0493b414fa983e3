"""Turns a ranking into a `RouteResponse`, with each card's health and usability. Free of I/O."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Effect
from agent_reach.resources.policy import Ruling, Stage
from agent_reach.v1 import capability_pb2
from agent_reach.v1 import router_pb2 as pb
from reach_core.access.decision import (
    Facts,
    Request,
    confirmed_for,
    obstacle,
    unmet_dependencies,
    usable_alternatives,
    usable_targets,
)
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.entry_health import health_in, verdict_on
from reach_core.catalog.health import State
from reach_core.catalog.model import Catalog, Entry, Scope
from router_svc.ranking import Fit, Hit, Ranking

_ABOUT_PERMISSION = (Reason.PERMISSION_DENIED, Reason.END_USER_REQUIRED)
# Below this success rate, the prober counts an entrypoint's traffic as poor.
_POOR_SUCCESS = 0.8


@dataclass(frozen=True, slots=True)
class CandidateBuilder:
    catalog: Catalog
    scope: Scope
    caller: Caller
    facts: Facts
    # The names of the arguments that the agent has; None if it did not say.
    known: Collection[str] | None = None
    explain: bool = False

    def answer(self, ranking: Ranking) -> pb.RouteResponse:
        candidates = [found for hit in ranking.hits if (found := self._of_hit(hit))]
        response = pb.RouteResponse(env=self.scope.env, confidence=ranking.confidence)
        # The index may still hold a card that has just been deleted.
        best = candidates[0] if candidates and candidates[0].name == ranking.hits[0].name else None
        if best is None or ranking.fit is Fit.NOTHING:
            response.fit = pb.FIT_NOTHING
            response.message = "No capability that you may use fits this intent."
        elif ranking.tied:
            response.fit = pb.FIT_SHORTLIST
            response.message = "Several capabilities fit about as well. Choose among the first."
        else:
            callable_now = best.reachability.permission and best.reachability.network
            # Calling it is how its person gets the link to connect.
            callable_now |= best.blocked_by == Reason.CONNECTION_REQUIRED
            failing = callable_now and self._is_failing(best.name)
            sentences = []
            if ranking.fit is Fit.SHORTLIST:
                response.fit = pb.FIT_SHORTLIST
                changes = "" if best.effect == capability_pb2.EFFECT_READ else "changes data and "
                sentences.append(
                    f"{best.name} is the nearest, but it {changes}may do something else. "
                    "Check that it is what you mean."
                )
            else:
                response.fit, response.match = pb.FIT_MATCH, best.name if callable_now else ""
            if not callable_now:
                fits = "It" if sentences else f"{best.name} fits, but"
                sentences.append(f"{fits} cannot be used now.")
            sentences.append(best.blocked_because)
            if failing:
                sentences.append("Many of its recent calls fail.")
            if (failing or not callable_now) and best.alternatives:
                sentences.append(f"{best.alternatives[0]} does the same, and is usable.")
                listed = {each.name for each in candidates}
                candidates += filter(
                    None, (self.candidate(n) for n in best.alternatives if n not in listed)
                )
            response.message = " ".join(filter(None, sentences))
        response.candidates.extend(candidates)
        return response

    def candidate(self, name: str) -> pb.Candidate | None:
        entry = self.scope.find(name, self.caller)
        if entry is None or (card := entry.card_for(self.caller)) is None:
            return None
        spec = card.spec
        candidate = pb.Candidate(
            name=spec.name,
            display_name=spec.display_name,
            description=spec.description,
            version=spec.version,
            effect=capability_pb2.Effect.Value(f"EFFECT_{spec.effect.name}"),
            input_schema=jsontext.encode(spec.input_schema or {"type": "object"}).decode(),
            cost=spec.cost,
            may_need_approval=self._may_need_approval(card),
            alternatives=usable_alternatives(self.catalog, self.caller, card, self.facts),
            missing_arguments=self._missing(card),
            unmet_dependencies=unmet_dependencies(
                self.catalog, self.caller, Request(name, self.scope.env), self.facts
            ),
        )
        self._note_health(candidate, entry)
        self._note_reachability(candidate)
        return candidate

    def is_usable(self, name: str) -> bool:
        """Whatever its arguments, and once its person has connected."""
        asked = self.catalog, self.caller, Request(name, self.scope.env), self.facts
        found = obstacle(*asked)
        return (not found or found.reason == Reason.CONNECTION_REQUIRED) and not unmet_dependencies(
            *asked
        )

    def _of_hit(self, hit: Hit) -> pb.Candidate | None:
        if candidate := self.candidate(hit.name):
            candidate.score = round(hit.score, 4)
            if self.explain:
                parts = ("semantic", "keyword", "structure", "examples", "not_for")
                scores = {part: round(getattr(hit, part), 4) for part in parts}
                candidate.explanation.CopyFrom(pb.Explanation(terms=hit.terms, **scores))
        return candidate

    def _note_health(self, candidate: pb.Candidate, entry: Entry) -> None:
        verdicts = self.catalog.verdicts
        entry = replace(entry, targets=usable_targets(self.scope, self.caller, entry))
        candidate.health = health_in(self.scope, entry, verdicts).state.to_proto()
        judged = [verdict_on(target, verdicts) for target in entry.targets]
        if live := [each for each in judged if each.state is not State.UNREACHABLE]:
            candidate.fallbacks, candidate.latency_ms = len(live) - 1, live[0].latency_ms
            if live[0].success_rate is not None:
                candidate.success_rate = live[0].success_rate

    def _note_reachability(self, candidate: pb.Candidate) -> None:
        blocked = obstacle(
            self.catalog, self.caller, Request(candidate.name, self.scope.env), self.facts
        )
        if blocked is None and candidate.unmet_dependencies:
            blocked = ReachError(Reason.PREREQUISITE_FAILED, candidate.unmet_dependencies[0])
        denied = blocked is not None and blocked.reason in _ABOUT_PERMISSION
        reach = candidate.reachability
        reach.context, reach.permission = not candidate.missing_arguments, not denied
        reach.network = candidate.health != State.UNREACHABLE.to_proto() if denied else not blocked
        if blocked and blocked.retry_after is not None:
            candidate.retry_after = blocked.retry_after
        if self.known is not None and candidate.missing_arguments:
            needed = f"It needs the arguments {', '.join(candidate.missing_arguments)}."
            also = f" {blocked.message}" if blocked else ""
            blocked = ReachError(Reason.MISSING_ARGUMENTS, needed + also)
        candidate.usable = blocked is None
        if blocked:
            candidate.blocked_by, candidate.blocked_because = blocked.reason, blocked.message

    def _missing(self, card: Card) -> list[str]:
        had = {*(self.known or ()), *confirmed_for(self.caller, card)}
        return [name for name in card.required if name not in had]

    def _is_failing(self, name: str) -> bool:
        """Whether real calls are failing on every entrypoint that is not UNREACHABLE."""
        entry = self.scope.find(name, self.caller)
        targets = usable_targets(self.scope, self.caller, entry) if entry else ()
        judged = [verdict_on(each, self.catalog.verdicts) for each in targets]
        live = [each for each in judged if each.state is not State.UNREACHABLE]
        return bool(live) and all(
            each.state is State.DEGRADED
            and each.success_rate is not None
            and each.success_rate < _POOR_SUCCESS
            for each in live
        )

    def _may_need_approval(self, card: Card) -> bool:
        policies = [rule.spec for rule in self.catalog.rules(self.scope, card.name)]
        policies = [each for each in policies if each.on is Stage.CALL]
        if card.spec.sends_to or any(e.then in (Ruling.APPROVE, Ruling.CONFIRM) for e in policies):
            return True
        waived = any(policy.then is Ruling.ALLOW and policy.is_unconditional for policy in policies)
        return card.spec.effect is Effect.DESTRUCTIVE and not waived
