"""`decide`: may this caller make this call now, and where would it go? Free of I/O.

Routing, preflight, a call and a resumed call all ask here, so they cannot disagree.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, Violation, pointer
from agent_reach.jsontext import as_text
from agent_reach.resources import Effect
from agent_reach.resources.policy import Stage
from reach_core.access.delegation import check_delegation
from reach_core.access.judgement import Judgement, judge, policies_changed
from reach_core.access.scopes import choose_scope, find_entry
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.entry_health import health_of, verdict_on
from reach_core.catalog.flow import MAX_NESTING
from reach_core.catalog.health import State
from reach_core.catalog.inputs import Inputs, invalid_arguments
from reach_core.catalog.model import (
    Catalog,
    Entry,
    Scope,
    Target,
    changes_account,
    credential_fault,
)
from reach_core.catalog.policies import Rule
from reach_core.guard.flow import GuardFacts

# A mirror that is cut off cannot see revocations, so writes stop after this many seconds.
WRITE_WINDOW = 300.0
MAX_PREREQUISITE_DEPTH = 8

Route = tuple[Target, dict[str, Any]]


@dataclass(slots=True)
class Request:
    name: str
    env: str = ""
    # None asks about the capability alone, before there are arguments.
    arguments: dict[str, Any] | None = None
    # How many calls it is nested in.
    depth: int = 0


@dataclass(slots=True)
class Facts:
    """What the decision needs to know that is in neither the catalog nor the request."""

    silence: float = 0.0
    now: float = 0.0
    # By name, what an executor says would stop a call: a spent quota, say, or an open breaker.
    stopped: Mapping[str, ReachError] | None = None
    guard: GuardFacts | None = None


@dataclass(slots=True)
class Decision:
    scope: Scope
    entry: Entry
    card: Card
    arguments: dict[str, Any]
    notes: list[str]
    # The targets that may be tried, each with the arguments prepared for its version of the card.
    routes: list[Route]
    # Set if the call is admitted but there is nowhere to send it now.
    blocked: ReachError | None
    # Set if a policy applies or the card is destructive. The ledger adds counts of recent calls.
    judgement: Judgement | None
    # The keys of those targets that the prober holds unreachable. They are a last resort.
    suspects: Collection[str] = ()
    # Set if the prober holds every target unreachable, so that at most trial calls are sent.
    out_of_routing: ReachError | None = None
    # The policies on its result.
    screens: Sequence[Rule] = ()

    @property
    def revision(self) -> str:
        """Identifies the card's content. Approvals and cached answers are tied to it."""
        return self.card.contract if self.entry.dynamic else self.card.revision


def decide(catalog: Catalog, caller: Caller, request: Request, facts: Facts) -> Decision:
    """Raises the `ReachError` that refuses the call."""
    scope = choose_scope(catalog, caller, request.env)
    entry = find_entry(scope, caller, request.name)
    card = _permitted(catalog, caller, entry)
    targets = usable_targets(scope, caller, entry)

    notes: list[str] = []
    if request.arguments is None:
        arguments: dict[str, Any] = {}
        routes = [(target, arguments) for target in targets]
    else:
        given = _with_confirmed(caller, card, request.arguments)
        card, arguments, notes, routes = _prepare_routes(targets, card, given)

    steps = _steps(catalog, caller, card, facts, request.depth) if card.flow else []
    judgement = None
    screens: Sequence[Rule] = ()
    if request.arguments is not None and not caller.is_asking_guard:
        rules = catalog.rules(scope, entry.name)
        if rules or card.spec.effect is Effect.DESTRUCTIVE or entry.sends_to:
            if facts.guard and tuple(facts.guard.sends_to) != entry.sends_to:
                raise policies_changed()
            judgement = judge(rules, caller, card, arguments, facts.now, facts.guard)
            judgement.needs_facts |= facts.guard is None and bool(entry.sends_to)
            screens = [each for each in rules if each.spec.on is Stage.RESULT]
            notes = [*notes, *judgement.warnings]
            for detector in filter(None, (each.detector for each in judgement.redactions)):
                arguments = detector.redact(arguments)[0]
                routes = [(target, detector.redact(own)[0]) for target, own in routes]
            if any(step.card.spec.effect is Effect.DESTRUCTIVE for _, step in steps):
                judgement = replace(judgement, destructive=False)  # the step needs approval

    if not card.is_read and facts.silence > WRITE_WINDOW:
        raise ReachError(
            Reason.UNAVAILABLE,
            "Writes are stopped: the registry has been out of reach for over 5 minutes, so "
            "revocations cannot be seen. Nothing was sent.",
            retry_after=30.0,
        )
    verdicts = catalog.verdicts
    live = [each for each in routes if verdict_on(each[0], verdicts).state is not State.UNREACHABLE]
    decision = Decision(scope, entry, card, arguments, notes, live, None, judgement)
    decision.screens = screens
    if card.flow:
        for step in (step for needed, step in steps if needed):
            # A run is no trial call: it would make its earlier writes only to undo them.
            decision.blocked = decision.out_of_routing = decision.blocked or step.out_of_routing
    elif len(live) < len(routes) or not live:
        trials = [each for each in routes if verdict_on(each[0], verdicts).allows_trials]
        decision.routes, decision.suspects = live + trials, {each[0].key for each in trials}
        decision.out_of_routing = None if live else _out_of_routing(catalog, entry)
        decision.blocked = None if decision.routes else decision.out_of_routing
    return decision


def usable_targets(scope: Scope, caller: Caller, entry: Entry) -> tuple[Target, ...]:
    """Without versions that the caller may not call, or fallbacks that act as somebody else."""
    targets = entry.targets
    if len(entry.cards) > 1:
        targets = tuple(each for each in targets if caller.may_call(each.card))
    if len(targets) > 1:
        targets = tuple(
            each
            for each in targets
            if each.endpoint.spec.shared_account
            or not changes_account(scope.credentials, each.card, each.endpoint)
        )
    return targets


def obstacle(catalog: Catalog, caller: Caller, request: Request, facts: Facts) -> ReachError | None:
    """What would keep the call from being sent now."""
    try:
        found = decide(catalog, caller, request, facts).out_of_routing
    except ReachError as refusal:
        return refusal
    return found or (facts.stopped.get(request.name) if facts.stopped else None)


def usable_alternatives(catalog: Catalog, caller: Caller, card: Card, facts: Facts) -> list[str]:
    """A retired card's successor comes first."""
    spec = card.spec
    successors = [spec.successor] if spec.successor and not spec.enabled else []
    requests = (
        Request(name, spec.env) for name in dict.fromkeys([*successors, *spec.alternatives])
    )
    return [
        each.name
        for each in requests
        if each.name != card.name
        and obstacle(catalog, caller, each, facts) is None
        and not unmet_dependencies(catalog, caller, each, facts)
    ]


def unmet_dependencies(
    catalog: Catalog, caller: Caller, request: Request, facts: Facts
) -> list[str]:
    """In words, what a capability lacks: its credential, or a prerequisite at any depth."""
    scope = catalog.scope(caller.workspace, request.env)

    def granted(name: str) -> Card | None:
        entry = scope.find(name, caller)
        return entry.card_for(caller) if entry else None

    @cache  # cards share prerequisites, and the paths through them multiply
    def lacks(name: str, depth: int) -> list[str]:
        entry, card = scope.find(name, caller), granted(name)
        if entry is None or card is None:
            return []
        subject = name if depth else "It"
        if depth >= MAX_PREREQUISITE_DEPTH:
            return ["The prerequisites nest too deep."] if card.spec.requires else []
        unmet = _credential_faults(scope, usable_targets(scope, caller, entry))
        for needed in (each.call for each in card.spec.requires):
            if (prerequisite := granted(needed)) is None:
                unmet.append(f"{subject} requires a capability that you may not use.")
            elif not prerequisite.is_read:
                unmet.append(f"{subject} requires {needed}, which is not a read.")
            elif fault := obstacle(catalog, caller, Request(needed, scope.env), facts):
                unmet.append(f"{subject} requires {needed}. {fault.message}")
            elif deeper := lacks(needed, depth + 1):
                unmet.append(f"{subject} requires {needed}. {deeper[0]}")
        for step in needed_steps(card):
            if deeper := lacks(step, depth + 1):
                unmet.append(f"{subject} calls {step}. {deeper[0]}")
        return unmet

    return lacks(request.name, request.depth)


def _credential_faults(scope: Scope, targets: Sequence[Target]) -> list[str]:
    """The first entrypoint's credential fault, if every entrypoint has one."""
    faults = [
        credential_fault(scope.credentials.get(name), target.card, target.endpoint)
        if (name := target.endpoint.spec.credential)
        else ""
        for target in targets
    ]
    return faults[:1] if all(faults) else []


def needed_steps(card: Card) -> list[str]:
    """The capabilities that every run of a workflow calls."""
    return sorted({step.call for step in card.spec.steps if not (step.when or step.optional)})


def _permitted(catalog: Catalog, caller: Caller, entry: Entry) -> Card:
    if entry.card is None and any(entry.name in names for names in caller.grants.values()):
        raise _out_of_routing(catalog, entry)
    if (card := entry.card_for(caller)) is None:
        raise ReachError(
            Reason.PERMISSION_DENIED,
            f"{caller.principal!r} is not granted {entry.name}. "
            f"{_missing_grant(caller, entry.card)}",
        )
    if caller.spec.require_session and not (caller.session or caller.chain):
        raise ReachError(
            Reason.PERMISSION_DENIED, f"{caller.principal!r} may call only within a session."
        )
    spec = card.spec
    if not spec.enabled:
        scope = catalog.scope(caller.workspace, spec.env)
        successor = scope.find(spec.successor, caller) if spec.successor else None
        if successor and successor.card_for(caller):
            message = f"{card.name} is retired. Use {successor.name} instead."
            raise ReachError(Reason.RETIRED, message, alternatives=[successor.name])
        is_retired = spec.successor or (entry.source and entry.source.retired)
        if is_retired and (serving := scope.find(card.name, caller)) and serving.enabled:
            message = f"{card.reference} is retired. Use {card.name}@{serving.major} instead."
            raise ReachError(Reason.RETIRED, message, alternatives=[card.name])
        reason = Reason.RETIRED if is_retired else Reason.DISABLED
        raise ReachError(reason, f"{card.name} is {reason.lower()}. Look for another with `find`.")
    if not caller.end_user and any(each.spec.require_end_user for each in entry.cards):
        raise ReachError(
            Reason.END_USER_REQUIRED,
            f"{card.name} needs a verified end user. Call it within a session that names one.",
        )
    for each in entry.cards:
        check_delegation(caller, each)
    return card


def _steps(
    catalog: Catalog, caller: Caller, card: Card, facts: Facts, depth: int
) -> list[tuple[bool, Decision]]:
    """Each call of a workflow, and whether every run needs it.

    A run does not begin unless its caller could also finish it and undo it.
    """
    assert card.flow is not None
    if depth >= MAX_NESTING:
        raise ReachError(
            Reason.CONFLICT, f"Workflows nest more than {MAX_NESTING} deep at {card.name}."
        )
    needed = needed_steps(card)
    steps = []
    for name in card.flow.calls:
        try:
            step = decide(catalog, caller, Request(name, card.spec.env, depth=depth + 1), facts)
        except ReachError as error:
            if error.reason in (Reason.PERMISSION_DENIED, Reason.NOT_FOUND) and not caller.oversees:
                error.message = "It calls a capability that you may not use."
            raise ReachError(
                error.reason,
                f"{card.name} cannot run. {error.message}",
                retry_after=error.retry_after,
            ) from None
        if card.is_read and not step.card.is_read:
            raise ReachError(Reason.CONFLICT, f"{card.name} is a read, but {name} now writes.")
        steps.append((name in needed, step))
    return steps


def _missing_grant(caller: Caller, card: Card | None) -> str:
    if caller.chain:
        return (
            f"It acts for {', '.join(caller.chain)}: each of them and the delegate need the "
            "grant, and a delegated read may only read."
        )
    if card is None or not any(card.name in names for names in caller.grants.values()):
        return "An admin can add it to the principal's `allow`."
    if card.name not in caller.grants[card.spec.effect]:
        return f"Its grant does not cover the effect {card.spec.effect}."
    if missing := [scope for scope in card.spec.scopes if scope not in caller.scopes]:
        return f"It needs {', '.join(missing)} in its `scopes`."
    return "The card's `visible_to` leaves it out."


def confirmed_for(caller: Caller, card: Card) -> dict[str, Any]:
    """The session's confirmed arguments that this card takes."""
    if not (caller.session and caller.session.arguments):
        return {}
    taken = (card.spec.input_schema or {}).get("properties") or card.variables
    return {name: value for name, value in caller.session.arguments.items() if name in taken}


def _with_confirmed(caller: Caller, card: Card, given: dict[str, Any]) -> dict[str, Any]:
    if not caller.session:
        return given
    confirmed = confirmed_for(caller, card)
    if changed := [
        name
        for name, value in caller.session.arguments.items()
        if _by_value(given.get(name, value)) != _by_value(value)
    ]:
        message = "is confirmed by the session, and cannot be changed; leave it out"
        raise invalid_arguments([Violation(pointer([name]), message) for name in changed])
    return given | confirmed


def _by_value(value: Any) -> str:
    return as_text(jsontext.decode(jsontext.encode(value)))


def _prepare_routes(
    targets: Sequence[Target], card: Card, given: dict[str, Any]
) -> tuple[Card, dict[str, Any], list[str], list[Route]]:
    """Prepare the arguments for each target, since versions differ during a rollout.

    Returns the newest card that accepts them, its arguments and warnings, and every such route.
    """
    prepared: dict[Inputs, tuple[dict[str, Any], list[str]] | ReachError] = {}
    routes: list[Route] = []
    newest: Card | None = None
    refusal: ReachError | None = None
    for target in targets:
        inputs = target.card.inputs
        if (outcome := prepared.get(inputs)) is None:
            try:
                outcome = inputs.prepare(given)
            except ReachError as error:
                outcome = error
            prepared[inputs] = outcome
        if isinstance(outcome, tuple) and (faults := target.endpoint.violations(outcome[0])):
            outcome = invalid_arguments(faults)
        if isinstance(outcome, tuple):
            routes.append((target, outcome[0]))
            if newest is None or target.card.version > newest.version:
                newest, (arguments, notes) = target.card, outcome
        elif refusal is None or target.card is card:
            refusal = outcome
    if newest:
        return newest, arguments, notes, routes
    if refusal:
        raise refusal
    return card, *card.inputs.prepare(given), []


def _out_of_routing(catalog: Catalog, entry: Entry) -> ReachError:
    health = health_of(entry, catalog.verdicts)
    is_specific = health.cause in (
        Reason.STALE_DATA,
        Reason.CREDENTIAL_FAILED,
        Reason.EGRESS_DENIED,
    )
    return ReachError(
        health.cause if is_specific else Reason.UNAVAILABLE,
        f"{entry.name} is out of routing. {health.reason}",
        retry_after=5.0,
    )
