"""A policy, compiled, and whether it matches. `access/judgement.py` weighs all those on a call."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, Violation
from agent_reach.resources import Policy
from agent_reach.resources.parsing import invalid
from agent_reach.resources.policy import Ruling, Stage
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card, digest
from reach_core.detection import Detector
from reach_core.expressions import EvaluationError, condition, projection
from reach_core.hidden_fields import HiddenFields, HiddenInMcpResult
from reach_core.patterns import Patterns

_VARIABLES = ("args", "caller", "end_user", "capability", "env", "now")
_AT_STAGE = {Stage.CALL: ("read",), Stage.RESULT: ("result",), Stage.FLOW: ("read", "destination")}
_HINTS = {
    "'recent": " `recent.count` needs `recent: {within: 5m}`.",
    "'result": " `result` needs `on: result`.",
    "'answer": " `answer` needs `ask`.",
    "'found": " `found` needs `detect`.",
}
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A name that is neither a field nor within a string.
_NAMES = re.compile(rf"{_STRING}|\.\s*\w+|(\w+)")


class Rule:
    """Raises INVALID_RESOURCE if the policy's expressions do not compile."""

    def __init__(self, spec: Policy) -> None:
        self.spec = spec
        self.revision = digest(jsontext.encode(spec.document()))
        self.capabilities = Patterns(spec.capabilities)
        self.detector = Detector(spec.detect) if spec.detect else None
        self.hidden = HiddenFields(spec.hide) if spec.hide else None
        self.hidden_in_mcp_result = HiddenInMcpResult(spec.hide) if spec.hide else None
        own = {"recent": spec.recent, "found": spec.detect, "answer": spec.ask}
        variables = (*_VARIABLES, *_AT_STAGE[spec.on], *(name for name in own if own[name]))
        try:
            self._when = condition(spec.when, variables) if spec.when else None
        except ValueError as error:
            hint = "".join(text for name, text in _HINTS.items() if name in str(error))
            raise invalid([Violation("/when", f"{error}{hint}")]) from None
        try:
            self.guard_args = projection(spec.args) if spec.args else None
        except ValueError as error:
            raise invalid([Violation("/args", str(error))]) from None
        named = _NAMES.findall(spec.when)
        self.reads_memory, self.reads_result = "read" in named, "result" in named

    @classmethod
    def unreadable(cls, name: str) -> "Rule":
        message = "This release cannot read it; upgrade Reach or apply the policy again."
        return cls(Policy(name=name, capabilities=["*"], then=Ruling.DENY, message=message))

    def find(self, *values: Any) -> dict[str, int]:
        """How often each kind that it detects is in them. They may repeat one another."""
        found: dict[str, int] = {}
        for value in values if self.detector else ():
            assert self.detector is not None
            found |= {k: max(n, found.get(k, 0)) for k, n in self.detector.count(value).items()}
        return found

    def matches(self, variables: Mapping[str, Any], found: Mapping[str, int] | None = None) -> bool:
        """Raises POLICY_DENIED if it denies, or cannot be evaluated. `found` is from `find`."""
        spec = self.spec
        if self.detector:
            if not (found or self.hidden):
                return False
            variables = {
                **variables,
                "found": dict.fromkeys(map(str, spec.detect), 0) | {**(found or {})},
            }
        what = "answer" if spec.on is Stage.RESULT else "call"
        try:
            matches = self._when is None or self._when.holds(variables)
        except EvaluationError as error:
            # The error's text may quote the very answer that is being judged.
            cause = "." if spec.on is Stage.RESULT or spec.ask else f": {error}"
            raise ReachError(
                Reason.POLICY_DENIED,
                f"Policy {spec.name!r} could not be evaluated, so the {what} is refused{cause}",
            ) from None
        if matches and spec.then is Ruling.DENY:
            why = spec.message or (spec.when and f"It refuses {what}s where `{spec.when}`.")
            said = (f"Policy {spec.name!r} denies this {what}.", holds(found), why)
            raise ReachError(Reason.POLICY_DENIED, " ".join(filter(None, said)))
        return matches

    def warning(self, found: Mapping[str, int]) -> str:
        """For the caller, when it has redacted or warns."""
        spec = self.spec
        what = "answer" if spec.on is Stage.RESULT else "call"
        if spec.then is Ruling.REDACT:
            said = f"Policy {spec.name!r} redacted the {what}: {', '.join([*found, *spec.hide])}."
        else:
            said = f"Policy {spec.name!r} warns of this {what}. {holds(found)}".strip()
        return f"{said} {spec.message}".strip()


def refusing_policy(message: str) -> str:
    """The policy behind a POLICY_DENIED, whose message always begins with its name."""
    return found[1] if (found := re.match(r"Policy '([\w.-]+)' ", message)) else ""


def holds(found: Mapping[str, int] | None) -> str:
    return f"It holds: {', '.join(found)}." if found else ""


def variables_of(
    caller: Caller, card: Card, arguments: dict[str, Any], now: float
) -> dict[str, Any]:
    """What every policy's condition sees."""
    spec = card.spec
    return {
        "args": arguments,
        "caller": {
            "principal": caller.principal,
            "roles": sorted(role.value for role in caller.roles),
            "workspace": caller.workspace,
            "session": caller.session.id if caller.session else "",
            "chain": list(caller.chain),
        },
        "end_user": caller.end_user,
        "capability": {
            "name": spec.name,
            "version": spec.version,
            "effect": spec.effect.value,
            "owner": spec.owner,
            "cost": spec.cost,
        },
        "env": spec.env,
        "now": datetime.fromtimestamp(now, UTC),
    }
