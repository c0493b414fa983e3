"""One of Reach's messages as the requests that a kind of receiver takes. Free of I/O."""

import base64
import hashlib
import hmac
import html
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_reach import jsontext
from agent_reach.resources.webhook import AlertKind, WebhookFormat

_SHORTEST_KEY = 24
# WeCom's own limit. The others take more, and this is enough for ten alerts.
_WECOM_BYTES, _CHAT_BYTES = 2048, 5000
_CUT = "…\nSee `reach alerts` for the rest."
# Bots read tags, `[words](url)` and `@all` even in plain text, and have no escapes. So angle
# brackets become full-width ones, and a zero-width space breaks the others. `stock@1` is left.
_FULL_WIDTH = str.maketrans("<>", "\uff1c\uff1e")
_IN_MARKUP = re.compile(r"(?<=\])(?=\()|(?<=@)(?!\d{1,4}\b)")
_LAST_LINK = re.compile(r"https?://\S*\Z")
_LONGEST_SUMMARY, _LONGEST_DEDUP_KEY = 1024, 255
_SEVERITIES = {
    AlertKind.UNRESOLVED_WRITE: "error",
    AlertKind.WEBHOOK: "error",
    AlertKind.APPROVAL: "info",
    AlertKind.FIRST_WRITE: "info",
    AlertKind.UNUSUAL_HOUR: "info",
}


@dataclass(frozen=True, slots=True)
class WebhookMessage:
    id: str
    body: bytes  # in the standard format

    def fields(self) -> Any:
        return jsontext.decode(self.body)


@dataclass(frozen=True, slots=True)
class WebhookRequest:
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)


def requests_for(
    format_: WebhookFormat, message: WebhookMessage, secret: str, now: float
) -> Sequence[WebhookRequest]:
    """Raises ValueError if `secret`, which may be empty, does not suit the format."""
    return _WRITERS[format_](message, secret, now)


def _standard(message: WebhookMessage, secret: str, now: float) -> list[WebhookRequest]:
    """As Standard Webhooks specifies it."""
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise ValueError(
            f"its `secret` must be at least {_SHORTEST_KEY} bytes in base64; "
            "make one with `echo whsec_$(openssl rand -base64 32)`"
        )
    timestamp = str(int(now))
    signature = _sign(key, f"{message.id}.{timestamp}.".encode() + message.body)
    headers = {
        "webhook-id": message.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{signature}",
    }
    return [WebhookRequest(message.body, headers)]


def _slack(message: WebhookMessage, secret: str, now: float) -> list[WebhookRequest]:
    text = html.escape(_cut(_text(message), _CHAT_BYTES), quote=False)
    body = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return [WebhookRequest(jsontext.encode(body))]


def _feishu(message: WebhookMessage, secret: str, now: float) -> list[WebhookRequest]:
    body = {"msg_type": "text", "content": {"text": _bot_text(message, _CHAT_BYTES)}}
    if secret:
        timestamp = str(int(now))
        # Unlike DingTalk's, this text is the key, and nothing is signed.
        body |= {"timestamp": timestamp, "sign": _sign(f"{timestamp}\n{secret}".encode(), b"")}
    return [WebhookRequest(jsontext.encode(body))]


def _dingtalk(message: WebhookMessage, secret: str, now: float) -> list[WebhookRequest]:
    body = {"msgtype": "text", "text": {"content": _bot_text(message, _CHAT_BYTES)}}
    query = {}
    if secret:
        timestamp = str(int(now * 1000))
        signature = _sign(secret.encode(), f"{timestamp}\n{secret}".encode())
        query = {"timestamp": timestamp, "sign": signature}
    return [WebhookRequest(jsontext.encode(body), query=query)]


def _wecom(message: WebhookMessage, secret: str, now: float) -> list[WebhookRequest]:
    body = {"msgtype": "text", "text": {"content": _bot_text(message, _WECOM_BYTES)}}
    return [WebhookRequest(jsontext.encode(body))]


def _pagerduty(message: WebhookMessage, secret: str, now: float) -> list[WebhookRequest]:
    """Events API v2 takes one event a request. An alert's key lets it resolve its own incident."""
    if not secret:
        raise ValueError("its `secret` must be PagerDuty's integration key")
    fields = message.fields()
    workspace = fields["data"]["workspace"]

    def event(key: str, action: str, summary: str, payload: dict[str, Any]) -> WebhookRequest:
        key = f"agent-reach/{workspace}/{key}"
        if len(key.encode()) > _LONGEST_DEDUP_KEY:
            key = hashlib.sha256(key.encode()).hexdigest()
        body: dict[str, Any] = {"routing_key": secret, "event_action": action, "dedup_key": key}
        if action == "trigger":
            summary = _cut(summary, _LONGEST_SUMMARY)
            body["payload"] = {"summary": summary, "source": f"agent-reach/{workspace}", **payload}
            if url := payload.get("custom_details", {}).get("url"):
                body["links"] = [{"href": url, "text": "The call in Agent-Reach"}]
        return WebhookRequest(jsontext.encode(body))

    if fields["type"] != "alerts":
        details = {"custom_details": fields["data"]["result"]} if "result" in fields["data"] else {}
        return [event(message.id, "trigger", _text(message), {"severity": "info", **details})]
    return [
        event(
            alert["key"],
            "trigger" if alert["status"] == "firing" else "resolve",
            f"[{alert['env'] or workspace}] {alert['summary']}",
            {
                "severity": _severity(alert),
                "timestamp": alert["at"],
                "class": alert["kind"],
                "custom_details": alert,
            },
        )
        for alert in fields["data"]["alerts"]
    ]


def _severity(alert: Mapping[str, Any]) -> str:
    if alert["level"] in ("UNREACHABLE", "expired"):
        return "critical"
    return _SEVERITIES.get(alert["kind"], "warning")


def _text(message: WebhookMessage) -> str:
    return html.unescape(message.fields()["text"])


def _bot_text(message: WebhookMessage, most_bytes: int) -> str:
    """The first line is the same in every message, for a bot that requires a keyword."""
    inert = _IN_MARKUP.sub("\u200b", _text(message).translate(_FULL_WIDTH))
    return _cut(f"Agent-Reach\n{inert}", most_bytes)


def _cut(text: str, most_bytes: int) -> str:
    if len(encoded := text.encode()) <= most_bytes:
        return text
    kept = encoded[: most_bytes - len(_CUT.encode())].decode(errors="ignore")
    # A link ends its line, and part of one leads nowhere.
    return _LAST_LINK.sub("", kept) + _CUT


def _sign(key: bytes, text: bytes) -> str:
    return base64.b64encode(hmac.digest(key, text, "sha256")).decode()


_WRITERS: dict[WebhookFormat, Callable[[WebhookMessage, str, float], list[WebhookRequest]]] = {
    WebhookFormat.STANDARD: _standard,
    WebhookFormat.SLACK: _slack,
    WebhookFormat.FEISHU: _feishu,
    WebhookFormat.DINGTALK: _dingtalk,
    WebhookFormat.WECOM: _wecom,
    WebhookFormat.PAGERDUTY: _pagerduty,
}
