"""From a ranking to the answer that an agent plans with. Free of I/O."""

from agent_reach import jsontext
from agent_reach.errors import ReachError
from agent_reach.v1 import capability_pb2
from agent_reach.v1 import router_pb2 as pb
from reach_core.access.caller import Caller
from reach_core.access.decision import Facts, Request, decide
from reach_core.catalog.health import health_of
from reach_core.catalog.model import Catalog, Scope
from router_svc.ranking import Hit, Ranking, Verdict


def answer(
    catalog: Catalog, scope: Scope, caller: Caller, ranking: Ranking, facts: Facts
) -> pb.RouteResponse:
    candidates = [
        candidate
        for hit in ranking.hits
        if (candidate := _candidate(catalog, scope, caller, hit, facts))
    ]
    response = pb.RouteResponse(candidates=candidates, env=scope.env, confidence=ranking.confidence)
    # The index may still hold a card that has just been deleted.
    best = candidates[0] if candidates and candidates[0].name == ranking.hits[0].name else None
    if best is None or ranking.verdict is Verdict.NOTHING:
        response.fit = pb.FIT_NOTHING
        response.message = "No capability that you may use fits this intent."
    elif ranking.verdict is Verdict.SHORTLIST:
        response.fit = pb.FIT_SHORTLIST
        response.message = "Several capabilities fit about as well. Choose among the first."
    else:
        response.fit = pb.FIT_MATCH
        if best.usable:
            response.match = best.name
        else:
            response.message = f"{best.name} fits, but cannot be used now. {best.blocked_because}"
    return response


def _candidate(
    catalog: Catalog, scope: Scope, caller: Caller, hit: Hit, facts: Facts
) -> pb.Candidate | None:
    entry = scope.find(hit.name, caller)
    if entry is None or (card := entry.card_for(caller)) is None:
        return None
    try:
        blocked = decide(catalog, caller, Request(hit.name, scope.env), facts).blocked
    except ReachError as refusal:
        blocked = refusal
    spec = card.spec
    return pb.Candidate(
        name=spec.name,
        score=round(hit.score, 4),
        usable=blocked is None,
        blocked_by=blocked.reason if blocked else "",
        blocked_because=blocked.message if blocked else "",
        display_name=spec.display_name,
        description=spec.description,
        version=spec.version,
        effect=capability_pb2.Effect.Value(f"EFFECT_{spec.effect.name}"),
        input_schema=jsontext.encode(spec.input_schema or {"type": "object"}).decode(),
        health=health_of(entry, catalog.verdicts).state.to_proto(),
        cost=spec.cost,
    )
