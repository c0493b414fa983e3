"""`decide`: may this caller make this call now, and where would it go? Pure, and the only answer.

Routing, preflight, a call and a resumed call all ask here, so they cannot disagree.
"""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from agent_reach.errors import ReachError, Reason, did_you_mean, shorten
from agent_reach.resources import Effect
from reach_core.access.caller import Caller
from reach_core.access.policies import Judgement, judge
from reach_core.catalog.card import Card
from reach_core.catalog.health import State, health_of, verdict_on
from reach_core.catalog.inputs import Inputs, invalid_arguments
from reach_core.catalog.model import Catalog, Entry, Scope, Target
from reach_core.catalog.records import NONE

# A mirror that is cut off cannot see revocations, so it sends writes for only this long.
WRITE_WINDOW = 300.0
# Beyond this many names, looking for a near one would cost more than a call.
_SUGGESTIONS = 300

Route = tuple[Target, dict[str, Any]]


@dataclass(slots=True)
class Request:
    name: str
    env: str = ""
    # None asks about the capability alone, before there are arguments.
    arguments: dict[str, Any] | None = None


@dataclass(slots=True)
class Facts:
    """What the decision needs to know that is in neither the catalog nor the request."""

    silence: float = 0.0
    now: float = 0.0


@dataclass(slots=True)
class Decision:
    scope: Scope
    entry: Entry
    card: Card
    arguments: dict[str, Any]
    notes: list[str]
    # The targets in routing, each with the arguments as its version takes them.
    routes: list[Route]
    # Set if the call is admitted but there is nowhere to send it now.
    blocked: ReachError | None
    # Set if policies or the card's effect have a say. It needs the recent calls to finish it.
    judgement: Judgement | None

    @property
    def revision(self) -> str:
        """What an approval and a cached answer hold for."""
        return self.card.contract if self.entry.dynamic else self.card.revision


def decide(catalog: Catalog, caller: Caller, request: Request, facts: Facts) -> Decision:
    """Raises the `ReachError` that refuses the call."""
    scope = choose_scope(catalog, caller, request.env)
    entry = find_entry(scope, caller, request.name)
    if entry.name not in caller.allow:
        raise ReachError(
            Reason.PERMISSION_DENIED,
            f"{caller.principal!r} is not granted {entry.name}. "
            "An admin can add it to the principal's `allow`.",
        )
    card = entry.card
    if card is None:
        raise _out_of_routing(catalog, entry)

    notes: list[str] = []
    if request.arguments is None:
        arguments: dict[str, Any] = {}
        routes = [(target, arguments) for target in entry.targets]
    else:
        card, arguments, notes, routes = _fit(entry, card, request.arguments)

    judgement = None
    if request.arguments is not None:
        rules = catalog.rules(scope, entry.name)
        if rules or card.spec.effect is Effect.DESTRUCTIVE:
            judgement = judge(rules, caller, card, arguments, facts.now)

    if not card.is_read and facts.silence > WRITE_WINDOW:
        raise ReachError(
            Reason.UNAVAILABLE,
            "Writes are stopped: the registry has been out of reach for over 5 minutes, so "
            "revocations cannot be seen. Nothing was sent.",
            retry_after=30.0,
        )
    verdicts = catalog.verdicts
    live = [each for each in routes if verdict_on(each[0], verdicts).state is not State.UNREACHABLE]
    blocked = None if live else _out_of_routing(catalog, entry)
    return Decision(scope, entry, card, arguments, notes, live, blocked, judgement)


def choose_scope(catalog: Catalog, caller: Caller, env: str) -> Scope:
    """The environment that a request means. It is never guessed among several."""
    if env := env or caller.env:
        if env == NONE or not caller.reaches(env):
            raise ReachError(
                Reason.PERMISSION_DENIED,
                f"{caller.principal!r} has no access to the environment {shorten(env, 60)!r}.",
            )
        return catalog.scope(caller.workspace, env)
    scopes = reachable_scopes(catalog, caller)
    if len(scopes) > 1:
        names = ", ".join(sorted(scope.env for scope in scopes))
        raise ReachError(Reason.ENV_REQUIRED, f"Name an environment (--env): one of {names}.")
    return scopes[0] if scopes else Scope(caller.workspace, "")


def reachable_scopes(catalog: Catalog, caller: Caller, env: str = "") -> list[Scope]:
    """The named environment, or all that the caller can reach."""
    if env:
        return [choose_scope(catalog, caller, env)]
    scopes = catalog.scopes.get(caller.workspace, {})
    return [scope for name, scope in scopes.items() if caller.reaches(name)]


def find_entry(scope: Scope, caller: Caller, name: str) -> Entry:
    if entry := scope.find(name):
        return entry
    visible = list(islice(filter(caller.sees, scope.listings), _SUGGESTIONS + 1))
    hint = did_you_mean(name, visible) if len(visible) <= _SUGGESTIONS else ""
    place = f" in {shorten(scope.env, 60)}" if scope.env else ""
    raise ReachError(
        Reason.NOT_FOUND,
        f"There is no capability {shorten(name, 140)!r}{place}."
        + (hint or " Look for one by intent with `find`."),
    )


def _fit(
    entry: Entry, card: Card, given: dict[str, Any]
) -> tuple[Card, dict[str, Any], list[str], list[Route]]:
    """During a rollout instances serve different versions; each that takes the call is a route."""
    prepared: dict[Inputs, tuple[dict[str, Any], list[str]] | ReachError] = {}
    routes: list[Route] = []
    newest: Card | None = None
    refusal: ReachError | None = None
    for target in entry.targets:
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
    telling = health.cause in (Reason.STALE_DATA, Reason.CREDENTIAL_FAILED, Reason.EGRESS_DENIED)
    return ReachError(
        health.cause if telling else Reason.UNAVAILABLE,
        f"{entry.name} is out of routing. {health.reason}",
        retry_after=5.0,
    )
