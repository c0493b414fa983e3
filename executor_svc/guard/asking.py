"""A policy's `ask`: calling a read capability as the guard of a call or of its answer."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from agent_reach import jsontext
from agent_reach.content import whole_data
from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Effect
from executor_svc.context import Call, Mode, RunCall
from reach_core.access.decision import Decision
from reach_core.catalog.card import Card
from reach_core.catalog.policies import Rule
from reach_core.executor_api import Invocation
from reach_core.expressions import EvaluationError
from reach_core.masking.sensitive import fold
from reach_core.patterns import Patterns

_EVERYTHING = Patterns(["*"])


async def ask_guards(
    rules: Sequence[Rule], call: Call, decision: Decision, about: dict[str, Any], run: RunCall
) -> dict[Rule, Any]:
    """Each one's answer. `about` has the `text` to judge. Raises POLICY_DENIED if any fails."""
    about = about | {"args": decision.arguments, "capability": decision.card.name}
    asking = (_ask(each, call, decision, about, run) for each in rules)
    answers = await asyncio.gather(*asking, return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    return dict(zip(rules, answers, strict=True))


async def _ask(
    rule: Rule, call: Call, decision: Decision, about: dict[str, Any], run: RunCall
) -> Any:
    name = rule.spec.ask or ""
    entry = decision.scope.find(name)
    if not (entry and entry.card and entry.card.is_read and not entry.card.flow):
        raise _failed(rule, f"it must be a read in {decision.scope.env}, and no workflow")
    try:
        given = rule.guard_args.of(about) if rule.guard_args else _usual(entry.card, about["text"])
    except EvaluationError as error:
        raise _failed(rule, f"its `args` failed: {error}") from None
    timeout = rule.spec.timeout
    if (allowed := call.invocation.timeout) is not None:  # its caller waits no longer
        timeout = min(timeout, call.started + allowed - monotonic())
    # The policy names the read and the caller never sees its data, so it needs no grant for it.
    caller = replace(
        call.caller,
        grants=dict.fromkeys(Effect, Patterns(())) | {Effect.READ: _EVERYTHING},
        scopes=_EVERYTHING,
        delegator=None,
        chain=(),
        session_grants=(),
        is_asking_guard=True,
    )
    invocation = Invocation(name, jsontext.encode(given), decision.scope.env, timeout=timeout)
    invocation.intent = f"guard of {decision.card.name}"
    invocation.traceparent, invocation.trace_id = call.traceparent, call.trace_id
    read = Call(caller, invocation, Mode.GUARDING)
    read.sensitive = frozenset(map(fold, given if isinstance(given, dict) else ()))
    result = await run(read)
    if not result.ok:  # not in its words, which may quote what it was asked about
        failure = result.error
        raise _failed(rule, *((failure.reason, failure.retry_after) if failure else ("PENDING",)))
    return whole_data(result.data, result.content)


def _usual(guard: Card, text: str) -> dict[str, str]:
    """The text, as the guard's one required argument, else as one that it describes."""
    described = list((guard.spec.input_schema or {}).get("properties", ()))
    usual = [each for each in ("text", "prompt", "input", "content") if each in described]
    return {next(iter([*guard.required, *usual, *described]), "text"): text}


def _failed(rule: Rule, why: str, retry_after: float | None = None) -> ReachError:
    message = f"Policy {rule.spec.name!r} got no answer from its guard ({why}), and so refuses it."
    return ReachError(Reason.POLICY_DENIED, message, retry_after=retry_after)
