"""A search's candidates as a model reads them. Free of I/O."""

from agent_reach.errors import shorten
from agent_reach.results import Candidate
from agent_reach.tools.signatures import signature
from reach_core.access.decision import confirmed_for
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.model import Scope
from reach_edge.mcp import fixed
from reach_edge.mcp.protocol import Json

# An answer's shape is most of a signature, and later candidates are seldom called.
_WITH_ANSWERS = 3
_LONGEST_DESCRIPTION = 200


def tool_for(effect: str) -> str:
    return fixed.READ if effect.lower() == "read" else fixed.WRITE


def brief(candidate: Candidate) -> Json:
    """What a model needs to choose and call, without the operator's figures."""
    always = ("name", "description", "usable")
    if_set = ("input_schema", "blocked_because", "retry_after", "alternatives", "may_need_approval")
    return (
        {name: getattr(candidate, name) for name in always}
        | {"effect": candidate.effect.lower(), "call_with": tool_for(candidate.effect)}
        | {name: value for name in (*if_set, "supplies") if (value := getattr(candidate, name))}
    )


def for_programs(candidate: Candidate, position: int, scope: Scope, caller: Caller) -> Json:
    """With a signature in place of its schema, and nothing that goes without saying."""
    said = brief(candidate)
    entry = scope.find(candidate.name, caller)
    if card := entry and entry.card_for(caller):
        with_answer = position < _WITH_ANSWERS or bool(candidate.supplies)
        said["signature"] = signature_of(card, caller, with_answer=with_answer)
        said["description"] = shorten(candidate.description, _LONGEST_DESCRIPTION)
        for name in ("input_schema", "call_with", "supplies", *["usable"] * candidate.usable):
            said.pop(name, None)
    return said


def signature_of(card: Card, caller: Caller, *, with_answer: bool = True) -> str:
    shapes = [card.spec.result, *(each.result for each in card.spec.entrypoints)]
    # The schema describes the provider's answer, and not what these make of it.
    is_reshaped = any(each and (each.select or each.convert) for each in shapes)
    answer = card.spec.output_schema if with_answer and not is_reshaped else None
    hidden = {name.lower() for each in shapes if each for name in each.hide}
    confirmed = confirmed_for(caller, card)
    return signature(card.name, card.spec.input_schema, answer, card.required, confirmed, hidden)
