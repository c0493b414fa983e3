"""Checks of cards, principals and policies against one another. Free of I/O."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from agent_reach.errors import Reason
from agent_reach.resources import Effect, Role
from agent_reach.resources.policy import Ruling, Stage
from reach_cli.doctor.diagnostics import Diagnostic, Level, about
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.entry_health import health_of, verdict_on
from reach_core.catalog.health import State
from reach_core.catalog.links import links_of
from reach_core.catalog.model import Catalog, Entry, Scope, credential_fault
from reach_core.patterns import Patterns

_CARD_PROBLEMS = {
    "quarantined cards": (
        Level.WRONG,
        "These cards cannot be read, and are not served.",
        "Upgrade Reach, or correct them and apply them again.",
    ),
    "credentials": (
        Level.WRONG,
        "These cards lack their credential or its secret, or the provider refuses it.",
        "Apply the Credential, and put a valid secret where the executor reads it.",
    ),
    "egress": (
        Level.WRONG,
        "The egress rules refuse the addresses of these cards.",
        "Correct the address, or add it to the workspace's `egress`.",
    ),
    "unreachable cards": (
        Level.WRONG,
        "These cards are out of routing.",
        "Start their providers or correct their addresses. `reach health NAME` says more.",
    ),
    "degraded cards": (
        Level.ADVICE,
        "These cards are served, but not well.",
        "`reach health NAME` shows each entrypoint.",
    ),
}
_TROUBLE_OF_CAUSE: dict[str, str] = {
    Reason.CREDENTIAL_FAILED: "credentials",
    Reason.EGRESS_DENIED: "egress",
}


def check_cards(catalog: Catalog, *, knows_credentials: bool) -> Iterator[Diagnostic]:
    troubles: dict[str, list[tuple[str, str]]] = {check: [] for check in _CARD_PROBLEMS}
    needed: list[tuple[str, str]] = []
    offered: list[tuple[str, str]] = []
    for scope, entry, label in _entries(catalog):
        if entry.enabled and (trouble := _problem(catalog, scope, entry, knows_credentials)):
            troubles[trouble[0]].append((label, trouble[1]))
        for field, name in links_of(entry.card) if entry.card else ():
            other = scope.find(name)
            if (entry.enabled or field == "successor") and not (other and other.enabled):
                fault = "is disabled" if other else "does not exist"
                broken = needed if field in ("requires", "verify") else offered
                broken.append((f"{label} {field}: {name}", fault))
    for check, subjects in troubles.items():
        yield from about(subjects, check, *_CARD_PROBLEMS[check])
    cure = "Apply or enable the card that is named, in the same environment, or correct the name."
    message = "These cards need one that is not served."
    yield from about(needed, "prerequisites", Level.WRONG, message, cure)
    message = "These cards send agents on to one that is not served."
    yield from about(offered, "alternatives", Level.WRONG, message, cure)


def _problem(
    catalog: Catalog, scope: Scope, entry: Entry, knows_credentials: bool
) -> tuple[str, str] | None:
    """The card's most basic problem, so that each card is reported once."""
    if entry.quarantined:
        return "quarantined cards", entry.quarantined
    for target in entry.targets:
        name = target.endpoint.spec.credential if knows_credentials else None
        if fault := name and credential_fault(
            scope.credentials.get(name), target.card, target.endpoint
        ):
            return "credentials", fault
        verdict = verdict_on(target, catalog.verdicts)
        if check := _TROUBLE_OF_CAUSE.get(verdict.cause):
            return check, verdict.reason
    health = health_of(entry, catalog.verdicts)
    if health.state in (State.UNREACHABLE, State.DEGRADED):
        return f"{health.state.lower()} cards", health.reason
    return None


def check_policies(catalog: Catalog) -> Iterator[Diagnostic]:
    scopes = list(catalog.all_scopes())
    idle = []
    for home in [*scopes, *catalog.shared.values()]:
        covered = [home] if home in scopes else scopes
        for name, rule in home.policies.items():
            if unmatched := [p for p in rule.capabilities.texts if not _matches_any(p, covered)]:
                idle.append(
                    (f"{home.env}/{name}" if home in scopes else name, ", ".join(unmatched))
                )
    yield from about(
        idle,
        "policies",
        Level.WRONG,
        "These policies name capabilities that do not exist, and so guard nothing there.",
        "Correct their `capabilities`, or delete them.",
    )


def check_secrets(
    documents: Iterable[Mapping[str, Any]], stored: Container[str]
) -> Iterator[Diagnostic]:
    yield from about(
        (
            (name, f"{document['kind']} {document['name']}")
            for document in documents
            for name in _secret_names(document)
            if name not in stored
        ),
        "missing secrets",
        Level.WRONG,
        "These secrets are named, but not set.",
        "Run `reach secret set NAME`.",
    )


def _secret_names(document: Mapping[str, Any]) -> Iterator[str]:
    """Only the fields that can hold a reference are searched, since a schema may say `secret`."""
    holders = [document, *document.get("entrypoints", ())]
    places = [each for holder in holders for each in holder.get("mcp", {}).get("env", {}).values()]
    if document["kind"] in ("Credential", "Webhook"):
        places += document.values()
    while places:
        if isinstance(place := places.pop(), list):
            places += place
        elif isinstance(place, dict):
            places += place.values()
            if isinstance(name := place.get("secret"), str):
                yield name


def check_principals(
    catalog: Catalog, keys: Sequence[Mapping[str, Any]], issuers: Sequence[Mapping[str, Any]]
) -> Iterator[Diagnostic]:
    """`keys` are those that have not expired."""
    callers = list(catalog.principals.values())
    can_log_in = {key["principal"] for key in keys}
    can_log_in.update(name for issuer in issuers for name in issuer["principals"].values())
    in_sessions = Patterns(
        name for each in callers if each.spec.sessions for name in each.spec.sessions.agents
    )
    scopes = list(catalog.all_scopes())
    matches = cache(lambda pattern, scope: _matches_any(pattern, [scope]))
    idle = []
    for caller in callers:
        if Role.PROVIDER in caller.roles:
            continue  # its grants are for cards that it has yet to register
        reached = [scope for scope in scopes if caller.reaches(scope.env)]
        patterns = dict.fromkeys(name for grant in caller.spec.allow for name in grant.names)
        if unmatched := [p for p in patterns if not any(matches(p, each) for each in reached)]:
            idle.append((caller.principal, ", ".join(unmatched)))
    yield from about(
        idle,
        "grants",
        Level.ADVICE,
        "These grants match no capability in their principal's environments.",
        "Correct the principal's `allow` or `envs`.",
    )
    names = {each.principal for each in callers} - can_log_in
    yield from about(
        ((name, "") for name in names if name not in in_sessions),
        "keys",
        Level.ADVICE,
        "These principals have no valid key, and no issuer or session lets them in.",
        "Run `reach api-key create PRINCIPAL`, or delete them.",
    )
    yield from _check_approvers(catalog, [c for c in callers if c.principal in can_log_in])


def _check_approvers(catalog: Catalog, present: Sequence[Caller]) -> Iterator[Diagnostic]:
    def attended_by(role: Role) -> set[str]:
        envs = {scope.env for scope in catalog.all_scopes()}
        return {env for c in present if role in c.roles for env in envs if c.reaches(env)}

    attended = attended_by(Role.APPROVER)
    yield from about(
        (
            (label, "")
            for scope, entry, label in _entries(catalog)
            if scope.env not in attended and entry.card and entry.enabled
            if _needs_approval(catalog, scope, entry.card)
        ),
        "approvers",
        Level.ADVICE,
        "Calls to these cards wait for approval, which only an admin can give.",
        "Apply a Principal with `roles: [approver]` for their environment, and give it a key.",
    )


def _needs_approval(catalog: Catalog, scope: Scope, card: Card) -> bool:
    rules = [rule.spec for rule in catalog.rules(scope, card.name)]
    always = {rule.then for rule in rules if rule.is_unconditional and rule.on is Stage.CALL}
    if Ruling.DENY in always:
        return False
    asked = any(rule.then in (Ruling.APPROVE, Ruling.CONFIRM) for rule in rules)
    asked = asked or bool(card.spec.sends_to)
    return asked or (card.spec.effect is Effect.DESTRUCTIVE and Ruling.ALLOW not in always)


def _entries(catalog: Catalog) -> Iterator[tuple[Scope, Entry, str]]:
    for scope in catalog.all_scopes():
        for name, listing in scope.listings.items():
            for entry in listing.majors.values():
                major = f"@{entry.major}" if len(listing.majors) > 1 else ""
                yield scope, entry, f"{scope.env}/{name}{major}"


def _matches_any(pattern: str, scopes: Iterable[Scope]) -> bool:
    if "*" not in pattern:
        return any(pattern in scope.listings for scope in scopes)
    wanted = Patterns([pattern])
    return pattern == "*" or any(name in wanted for scope in scopes for name in scope.listings)
