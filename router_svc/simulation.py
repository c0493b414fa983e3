"""Replays recorded calls and intents before and after a change to the catalog.

Free of I/O. Health is ignored.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.v1.simulation_pb2 import (
    SimulatedCase,
    SimulatedDifference,
    SimulateRequest,
    SimulateResponse,
)
from reach_core.access.decision import Facts, Request, decide
from reach_core.access.judgement import Judgement, judge_flow
from reach_core.access.scopes import choose_scope
from reach_core.catalog.builder import CatalogBuilder
from reach_core.catalog.caller import Caller
from reach_core.catalog.model import Catalog, Scope
from reach_core.catalog.policies import Rule, variables_of
from reach_core.catalog.records import NONE, Key, Kind
from router_svc.logged_reading import LoggedReading, logged_arguments, verdict_on_logged
from router_svc.ranking import Fit, Ranking

MAX_CASES, MAX_INTENTS = 100_000, 5000

Rank = Callable[[Scope, Caller, str], Ranking]


class _Replayed(NamedTuple):
    decision: str
    message: str = ""


def simulate(
    caller: Caller, records: Mapping[str, str], request: SimulateRequest, rank: Rank
) -> SimulateResponse:
    cases = request.cases
    if len(cases) > MAX_CASES or len({each.intent for each in cases} - {""}) > MAX_INTENTS:
        raise ReachError(
            Reason.INVALID_REQUEST,
            f"At most {MAX_CASES:,} cases with {MAX_INTENTS:,} different intents can be tried at "
            "once. Take a shorter time.",
        )
    own = {
        text_key: text
        for text_key, text in records.items()
        if (key := Key.parse(text_key)).workspace == caller.workspace and key.kind != Kind.VERDICT
    }
    builder = CatalogBuilder()
    before = _Replay(builder.apply(1, own), caller, rank)
    after = _Replay(builder.apply(2, _changes(caller, own, request)), caller, rank)
    answers = ((before.answer(case), after.answer(case)) for case in cases)
    return SimulateResponse(
        differences=[
            SimulatedDifference(
                position=position, before=old.decision, after=new.decision, message=new.message
            )
            for position, (old, new) in enumerate(answers)
            if old.decision != new.decision
        ]
    )


def _changes(caller: Caller, own: Mapping[str, str], request: SimulateRequest) -> dict[str, str]:
    changes: dict[str, str] = {}
    keys = [Key.parse(each) for each in own] if request.deletions else []
    for gone in request.deletions:
        found = [
            str(key)
            for key in keys
            if key.kind == (gone.kind or Kind.CAPABILITY)
            and gone.name in (key.name, key.name.partition("@")[0])
            and gone.env in ("", key.env)
            and (key.env == NONE or caller.reaches(key.env))
        ]
        if not found:
            what = f"{gone.kind or Kind.CAPABILITY} {shorten(gone.name, 140)!r}"
            raise ReachError(Reason.NOT_FOUND, f"There is no {what} to leave out.")
        changes |= dict.fromkeys(found, "")
    for record in request.records:
        if not record.key.startswith(f"{caller.workspace}/") or record.key.count("/") < 3:
            continue
        changes[record.key] = record.json
    return changes


class _Replay:
    """Cases come oldest first, so that a policy which counts recent calls can count them."""

    def __init__(self, catalog: Catalog, asker: Caller, rank: Rank) -> None:
        self._catalog = catalog
        self._asker = asker
        self._rank = rank
        self._allowed: dict[tuple[Rule, str, str], deque[float]] = defaultdict(deque)
        self._read = LoggedReading()
        self._found: dict[tuple[str, str, str], _Replayed] = {}

    def answer(self, case: SimulatedCase) -> _Replayed:
        try:
            if not (self._asker.reaches(case.env) if case.env else self._asker.reaches_all):
                raise ReachError(Reason.PERMISSION_DENIED, "")
            caller = self._catalog.principals.get((self._asker.workspace, case.principal))
            if caller is None:
                raise ReachError(Reason.UNAUTHENTICATED, "The principal does not exist.")
            # Sessions are not recorded, so the replay neither requires one nor has its grants.
            spec = caller.spec.model_copy(update={"require_session": False})
            caller = replace(caller, spec=spec, end_user=case.end_user)
            return self._call(caller, case) if case.name else self._find(caller, case)
        except ReachError as refusal:
            return _Replayed(str(refusal.reason), refusal.message)

    def _call(self, caller: Caller, case: SimulatedCase) -> _Replayed:
        now = case.time.ToMilliseconds() / 1000
        request = Request(case.name, case.env, _arguments(case))
        named = decide(self._catalog, caller, replace(request, arguments=None), Facts(now=now))
        card, facts = named.card, self._read.facts(case, named.entry.sends_to, now)
        decision = decide(self._catalog, caller, request, Facts(now=now, guard=facts))
        rules, judgement = self._catalog.rules(decision.scope, card.name), decision.judgement
        variables = variables_of(caller, card, logged_arguments(case), now)
        if judgement is None:
            judgement = Judgement(False, variables | {"read": facts.reading.variable()})
            judge_flow(judgement, rules, card, facts)
        windows = {rule: self._window(rule, case, now) for rule in judgement.counting}
        approval = judgement.approval(lambda rule: len(windows[rule]))
        for window in windows.values():
            window.append(now)
        self._read.note(case, card, now)
        if approval:
            return _Replayed("approval", approval.why)
        try:
            verdict = verdict_on_logged(rules, variables, case)
        except ReachError as refusal:
            return _Replayed("withheld", refusal.message)
        said = " ".join([*judgement.warnings, *verdict.warnings])
        if judgement.redactions or verdict.redactions:
            return _Replayed("redacted", said)
        return _Replayed("warned" if said else "allowed", said)

    def _window(self, rule: Rule, case: SimulatedCase, now: float) -> deque[float]:
        recent = rule.spec.recent
        assert recent is not None
        whose = {"principal": case.principal, "end_user": case.end_user}.get(recent.by, "")
        window = self._allowed[rule, case.env, whose]
        while window and window[0] <= now - recent.within:
            window.popleft()
        return window

    def _find(self, caller: Caller, case: SimulatedCase) -> _Replayed:
        asked = case.principal, case.env, case.intent
        if asked not in self._found:
            scope = choose_scope(self._catalog, caller, case.env)
            ranking = self._rank(scope, caller, case.intent)
            decision = ranking.fit.name.lower()
            if ranking.fit is Fit.MATCH and (best := scope.find(ranking.hits[0].name, caller)):
                decision = best.name if best.enabled else Reason.DISABLED.value
            self._found[asked] = _Replayed(decision)
        return self._found[asked]


def _arguments(case: SimulatedCase) -> dict[str, object] | None:
    try:
        arguments = jsontext.decode_data(case.arguments) if case.arguments else None
    except ValueError:
        arguments = ""
    if not isinstance(arguments, dict | None):
        raise ReachError(Reason.INVALID_ARGUMENTS, "The arguments are not a JSON object.")
    return arguments
