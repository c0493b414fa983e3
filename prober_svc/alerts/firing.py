"""Which alerts are firing, and which have just begun or ended. Free of I/O."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple

import msgspec

from agent_reach.resources.webhook import AlertKind

# The event log may keep only 30 days, so an alert that still fires is recorded again every week.
RECORD_AGAIN = 7 * 86400.0


class Alert(msgspec.Struct, frozen=True):
    """A condition that holds now. Its text never quotes a call's arguments or answer."""

    kind: AlertKind
    subject: str
    summary: str
    env: str = ""
    # An alert that is already firing is sent again only when this changes.
    level: str = ""
    capabilities: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    principal: str = ""
    baseline: float = 0.0
    end_user: str = ""
    # The console's page of the call that it is about.
    url: str = ""

    @property
    def key(self) -> str:
        return key_of(self.kind, self.env, self.subject)


def key_of(kind: AlertKind, env: str, subject: str) -> str:
    return f"{kind}/{env or '-'}/{subject}"


class Detected(NamedTuple):
    """All current alerts of one kind. Alerts whose keys are in `unknown` are left as they were."""

    alerts: Iterable[Alert]
    unknown: Container[str] = ()


class AlertChange(msgspec.Struct, frozen=True):
    status: Literal["firing", "resolved"]
    alert: Alert
    since: float
    # Unique within a workspace, so it also serves as a webhook's cursor.
    at: float


class FiringAlerts:
    """The alerts that are firing in one workspace."""

    def __init__(self) -> None:
        self._firing: dict[AlertKind, dict[str, AlertChange]] = defaultdict(dict)
        self._recorded: dict[str, float] = {}
        self._latest = 0.0

    def firing(self, *kinds: AlertKind) -> list[AlertChange]:
        """Oldest first; of all kinds unless some are named."""
        found = (each for kind in kinds or AlertKind for each in self._firing[kind].values())
        return sorted(found, key=lambda change: change.at)

    def apply(self, change: AlertChange, recorded: float) -> None:
        key, firing = change.alert.key, self._firing[change.alert.kind]
        self._latest = max(self._latest, change.at)
        if change.status == "firing":
            firing[key], self._recorded[key] = change, recorded
        else:
            firing.pop(key, None)
            self._recorded.pop(key, None)

    def update(self, kind: AlertKind, detected: Detected, now: float) -> list[AlertChange]:
        """Return the alerts of this kind that began, changed their level or ended."""
        holding = {alert.key: alert for alert in detected.alerts}
        firing, changes = self._firing[kind], []

        def record(status: Literal["firing", "resolved"], alert: Alert, since: float) -> None:
            changes.append(AlertChange(status, alert, since, max(now, self._latest + 1e-5)))
            self.apply(changes[-1], now)

        for key, before in list(firing.items()):
            if key not in holding and key not in detected.unknown:
                record("resolved", before.alert, before.since)
        for key, alert in holding.items():
            known = firing.get(key)
            if known is None or known.alert.level != alert.level:
                record("firing", alert, known.since if known else now)
        return changes

    def to_record_again(self, now: float) -> list[AlertChange]:
        due = [c for c in self.firing() if now - self._recorded[c.alert.key] >= RECORD_AGAIN]
        self._recorded.update((change.alert.key, now) for change in due)
        return due
