"""Alerts about health states, schema drift, expiries and open calls. Free of I/O."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from agent_reach.errors import shorten
from agent_reach.resources.webhook import AlertKind
from agent_reach.v1.alert_pb2 import EndedCall, Expiry
from agent_reach.v1.call_pb2 import CallRecord
from agent_reach.v1.event_pb2 import Event
from prober_svc.alerts.firing import Alert, Detected, key_of
from reach_core.catalog.card import digest
from reach_core.catalog.entry_health import verdict_on
from reach_core.catalog.health import State
from reach_core.catalog.model import Catalog
from reach_core.catalog.records import NONE

# An executor logs drift again every 10 minutes for as long as calls show it.
DRIFT_ENDS_AFTER = 3600.0
REFUSALS_END_AFTER = 3600.0
# A provider may be starting or restarting, so a shorter failure to read its description is no news.
SOURCE_FAILS_AFTER = 300.0
_DAY = 86400.0
_LONGEST_END_USER = 100
_EXPIRY_LEVELS = ((0, "expired"), (1, "1d"), (7, "7d"), (30, "30d"))
_EXPIRING = {
    "certificate": "The certificate of {name}",
    "client_certificate": "The client certificate of Credential {name}",
    "credential": "Credential {name}",
    "api_key": "API key {name} of {principal}",
}


@dataclass(frozen=True, slots=True)
class Cards:
    """One workspace's part of a catalog."""

    catalog: Catalog
    workspace: str

    def about(self, env: str, *names: str) -> dict[str, Any]:
        """The fields of an `Alert` by which webhooks filter."""
        scope = self.catalog.scope(self.workspace, env)
        cards = (entry.card for name in names if (entry := scope.find(name)))
        return {
            "env": env,
            "capabilities": tuple(name.partition("@")[0] for name in names),
            "owners": tuple(sorted({card.spec.owner for card in cards if card} - {""})),
        }

    def page_of(self, call_id: str) -> str:
        """The console's page of a call. An executor with a public URL goes before one without."""
        executors = sorted(self.catalog.running("executor"), key=lambda each: not each.direct_http)
        base = next((each.http for each in executors if each.http), "")
        return base and f"{base}/calls/{quote(call_id, safe='')}"

    def has_entrypoint(self, env: str, subject: str) -> bool:
        name, _, entrypoint = subject.partition("/")
        entry = self.catalog.scope(self.workspace, env).find(name)
        return entry is not None and any(target.id == entrypoint for target in entry.targets)

    def writes(self, env: str, name: str) -> bool:
        entry = self.catalog.scope(self.workspace, env).find(name)
        return bool(entry and entry.card and entry.card.spec.effect != "read")


def states(cards: Cards) -> Detected:
    alerts, unknown = [], set()
    for env, scope in cards.catalog.scopes.get(cards.workspace, {}).items():
        for entry in filter(lambda entry: entry.enabled, scope.entries()):
            faults = []
            if not entry.targets:
                why = "its card cannot be read" if entry.quarantined else "no instance registered"
                faults.append(("", State.UNREACHABLE, why))
            for target in entry.targets:
                verdict = verdict_on(target, cards.catalog.verdicts)
                if verdict.state is not State.HEALTHY:
                    # The cause and not the reason, which may quote the provider.
                    faults.append((f"/{target.id}", verdict.state, verdict.cause))
            for entrypoint, state, why in faults:
                name = f"{entry.name}@{entry.major}"
                subject = name + entrypoint
                if state is State.UNCHECKED:
                    unknown.add(key_of(AlertKind.STATE, env, subject))
                    continue
                summary = f"{subject} is {state}" + (f" ({why})." if why else ".")
                about = cards.about(env, name)
                alerts.append(Alert(AlertKind.STATE, subject, summary, level=state.value, **about))
    return Detected(alerts, unknown)


def sources(cards: Cards, now: float) -> Detected:
    alerts = []
    for key, state in cards.catalog.source_states.items():
        is_failing = state.fault and now - state.failing_since >= SOURCE_FAILS_AFTER
        if key.workspace != cards.workspace or not (state.pending or is_failing):
            continue
        name, listings = key.name, cards.catalog.scope(key.workspace, key.env).listings
        about = cards.about(key.env, *(each for each in listings if each.startswith(f"{name}.")))
        command = f"`reach sync {name} --env {key.env}`"
        if state.pending:
            changes = ". ".join(state.differences)
            summary = f"The description of {name} has changed; review it with {command}. {changes}."
            level = digest("".join(state.pending).encode())
            alerts.append(Alert(AlertKind.SOURCE, name, summary, level=level, **about))
        if is_failing:
            summary = f"The description of {name} cannot be read; {command} says why."
            alerts.append(Alert(AlertKind.SOURCE, f"{name}/read", summary, **about))
    return Detected(alerts)


def drift(cards: Cards, last_seen: Mapping[tuple[str, str], float], now: float) -> Detected:
    """`last_seen` is by environment and capability."""
    return Detected(
        Alert(
            AlertKind.DRIFT,
            name,
            f"Answers of {name} differ from its card; see `reach audit --kind drift`.",
            **cards.about(env, name),
        )
        for (env, name), at in last_seen.items()
        if now - at < DRIFT_ENDS_AFTER
    )


def alerting_policies(cards: Cards) -> set[tuple[str, str]]:
    """By environment and name."""
    shared = cards.catalog.scope(cards.workspace, NONE).policies
    return {
        (env, name)
        for env, scope in cards.catalog.scopes.get(cards.workspace, {}).items()
        for name, rule in (*shared.items(), *scope.policies.items())
        if rule.spec.alert
    }


def refusals(cards: Cards, latest: Iterable[tuple[str, Event]]) -> Detected:
    """`latest` has each policy's last refusal of each principal."""
    return Detected(
        Alert(
            AlertKind.POLICY,
            f"{policy}/{event.principal}",
            f"Policy {policy} refused a call of {event.capability} by {event.principal}.",
            principal=event.principal,
            url=cards.page_of(event.call_id),
            **cards.about(event.env, event.capability),
        )
        for policy, event in latest
    )


def expiries(cards: Cards, found: Iterable[Expiry], now: float) -> Detected:
    alerts, unknown = [], set()
    for each in found:
        subject, left = f"{each.kind}/{each.name}", each.expires_at.seconds - now
        if not each.HasField("expires_at"):
            unknown.add(key_of(AlertKind.EXPIRY, each.env, subject))
        elif level := next((word for days, word in _EXPIRY_LEVELS if left <= days * _DAY), ""):
            what = _EXPIRING.get(each.kind, "{name}").format(
                name=each.name, principal=each.principal
            )
            verb = "expires" if left > 0 else "expired"
            alerts.append(
                Alert(
                    AlertKind.EXPIRY,
                    subject,
                    f"{what} {verb} at {each.expires_at.ToJsonString()}.",
                    level=level,
                    principal=each.principal,
                    **cards.about(each.env, *each.capabilities),
                )
            )
    return Detected(alerts, unknown)


def call_in_words(call: CallRecord | EndedCall) -> str:
    said = f"A call of {call.capability} by {call.principal}"
    if not call.end_user:
        return said
    # A caller chooses this name. It must pass neither for Reach's own words nor for its link.
    quoted = json.dumps(shorten(call.end_user, _LONGEST_END_USER), ensure_ascii=False)
    name = "".join(e if e.isprintable() else json.dumps(e)[1:-1] for e in quoted).replace(
        "://", ":\\/\\/"
    )
    return f"{said} for the end user {name}"


def ended_call(cards: Cards, call: EndedCall) -> Alert:
    """As an alert only for a webhook's filters. It never fires, so nothing resolves it."""
    why = f" ({call.reason})" if call.reason else ""
    return Alert(
        AlertKind.RESULT,
        call.call_id,
        f"{call_in_words(call)} ended {call.outcome}{why}.",
        url=cards.page_of(call.call_id),
        **cards.about(call.env, call.capability),
    )


def open_calls(cards: Cards, kind: AlertKind, calls: Iterable[CallRecord]) -> list[Alert]:
    words = (
        "waits for approval: `reach approve {}`."
        if kind is AlertKind.APPROVAL
        else "may or may not have been applied: find out, then `reach resolve {}`."
    )
    return [
        Alert(
            kind,
            call.call_id,
            f"{call_in_words(call)} {words.format(call.call_id)}",
            principal=call.principal,
            end_user=call.end_user,
            url=cards.page_of(call.call_id),
            **cards.about(call.env, call.capability),
        )
        for call in calls
    ]
