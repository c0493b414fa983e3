"""What the policies on results say of one answer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agent_reach.errors import ReachError
from agent_reach.resources.policy import Ruling
from reach_core.catalog.policies import Rule


class Verdict(NamedTuple):
    redactions: list[Rule]
    warnings: list[str]


def verdict_on(
    rules: Sequence[Rule],
    variables: Mapping[str, Any],
    said: Mapping[str, Any],
    answers: Mapping[Rule, Any],
    has_data: bool,
) -> Verdict:
    """Raises POLICY_DENIED. `said` is the answer's `data`, and all else that the provider said.

    Each rule sees the answer as it came, whatever another would redact.
    """
    verdict, others = Verdict([], []), [each for key, each in said.items() if key != "data"]
    for rule in rules:
        if rule.spec.ask and rule not in answers:
            continue
        found = rule.find(said["data"], others)
        if rule.detector and not found and not rule.hidden:
            continue
        seen = {**variables, "result": said["data"], "answer": answers.get(rule)}
        if has_data or not rule.reads_result:
            matches = rule.matches(seen, found)
        else:  # its condition is about data, and an error has none
            matches = rule.spec.then is Ruling.REDACT or _matches_error(rule, seen, found)
        if matches:
            verdict.warnings.append(rule.warning(found))
            if rule.spec.then is Ruling.REDACT:
                verdict.redactions.append(rule)
    return verdict


def _matches_error(rule: Rule, variables: Mapping[str, Any], found: dict[str, int]) -> bool:
    try:
        return rule.matches(variables, found)
    except ReachError:
        if found or rule.spec.ask:
            raise
        return False
