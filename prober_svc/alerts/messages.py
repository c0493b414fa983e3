"""What a webhook is sent. Free of I/O."""

import hashlib
import html
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from agent_reach import jsontext
from agent_reach.resources.webhook import AlertKind, Webhook
from agent_reach.v1.alert_pb2 import EndedCall, NotifyRequest
from prober_svc.alerts.firing import Alert, AlertChange
from reach_core.patterns import Patterns

_LINES = 10
_NAMES = 20
_OF_A_RESULT = (
    "call_id", "trace_id", "capability", "env", "principal", "end_user", "outcome", "reason",
    "decided_by",
)  # fmt: skip
_WEEK = 7 * 86400
_FIRST_MONDAY_MORNING = 4 * 86400 + 8 * 3600


def week_of(now: float) -> int:
    """Changes on Monday at 08:00 UTC."""
    return int((now - _FIRST_MONDAY_MORNING) // _WEEK)


def wanted_by(webhook: Webhook, changes: Sequence[AlertChange]) -> list[AlertChange]:
    passes = filter_of(webhook)
    return [change for change in changes if passes(change.alert)]


def filter_of(webhook: Webhook) -> Callable[[Alert], bool]:
    names, envs = Patterns(webhook.capabilities or ()), Patterns(webhook.envs or ["*"])

    def passes(alert: Alert) -> bool:
        return (
            (webhook.kinds is None or alert.kind in webhook.kinds)
            and (not alert.env or alert.env in envs)
            and (not webhook.capabilities or any(name in names for name in alert.capabilities))
            and (not webhook.owners or any(owner in webhook.owners for owner in alert.owners))
            and (alert.kind, alert.subject) != (AlertKind.WEBHOOK, webhook.name)
        )

    return passes


def alerts_message(workspace: str, webhook: str, changes: Sequence[AlertChange]) -> NotifyRequest:
    lines = [
        f"{change.status.upper()} [{change.alert.env or workspace}] {change.alert.summary}"
        + (f" {change.alert.url}" if change.alert.url else "")
        for change in changes[:_LINES]
    ]
    if len(changes) > _LINES:
        lines.append(f"And {len(changes) - _LINES:,} more; see `reach alerts`.")
    data = {"workspace": workspace, "alerts": [_shown(change) for change in changes]}
    identity = workspace, changes[0].at, changes[-1].at
    return _message(webhook, identity, "alerts", changes[-1].at, "\n".join(lines), data)


def result_message(workspace: str, webhook: str, call: EndedCall, about: Alert) -> NotifyRequest:
    result = {name: getattr(call, name) for name in _OF_A_RESULT} | {"url": about.url}
    text = f"[{call.env}] {about.summary} {about.url}".rstrip()
    identity, at = (workspace, call.call_id, call.position), call.time.ToMicroseconds() / 1e6
    data = {"workspace": workspace, "result": result}
    return _message(webhook, identity, AlertKind.RESULT.value, at, text, data)


def report_message(
    workspace: str, webhook: str, owner: str, report: dict[str, Any], now: float
) -> NotifyRequest:
    # A chat tool is sent only the text.
    score, calls = report["score"]["value"], report["totals"]["calls"]
    figures = f"{calls:,} calls" + ("" if score is None else f", and a score of {score}")
    text = f"The weekly Agent-Reach report for {owner or workspace}: {figures}; see `reach report`."
    data = {"workspace": workspace, "owner": owner, "report": report}
    return _message(webhook, (workspace, week_of(now)), "report.weekly", now, text, data)


def _message(
    webhook: str, identity: tuple[Any, ...], type_: str, at: float, text: str, data: dict[str, Any]
) -> NotifyRequest:
    digest = hashlib.sha256(jsontext.encode([webhook, *identity])).hexdigest()
    # Chat tools show `text`, and read `<...>` in it as a link or a mention.
    shown = html.escape(text, quote=False)
    body = {"type": type_, "timestamp": _moment(at), "text": shown, "data": data}
    return NotifyRequest(
        webhook=webhook, id=f"msg_{digest[:24]}", body=jsontext.encode(body).decode()
    )


def _shown(change: AlertChange) -> dict[str, Any]:
    alert = change.alert
    return {
        "key": alert.key,
        "status": change.status,
        "kind": alert.kind.value,
        "level": alert.level,
        "summary": alert.summary,
        "env": alert.env,
        "capabilities": alert.capabilities[:_NAMES],
        "owners": alert.owners[:_NAMES],
        "principal": alert.principal,
        "end_user": alert.end_user,
        "url": alert.url,
        "since": _moment(change.since),
        "at": _moment(change.at),
    }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
