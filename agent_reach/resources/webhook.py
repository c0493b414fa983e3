"""Where alerts, the ends of parked calls and weekly reports go."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from agent_reach.resources.base import Choice, Model, Pattern, Resource, exactly_one
from agent_reach.resources.credential import Secret, http_url


class AlertKind(Choice):
    STATE = "state"
    DRIFT = "drift"
    LATENCY = "latency"
    EXPIRY = "expiry"
    UNRESOLVED_WRITE = "unresolved_write"
    APPROVAL = "approval"
    BURST = "burst"
    FIRST_WRITE = "first_write"
    DENIALS = "denials"
    UNUSUAL_HOUR = "unusual_hour"
    WEBHOOK = "webhook"
    SOURCE = "source"
    POLICY = "policy"
    RESULT = "result"  # a parked call has ended; only for a Webhook that lists it


class WebhookFormat(Choice):
    STANDARD = "standard"
    SLACK = "slack"
    FEISHU = "feishu"
    DINGTALK = "dingtalk"
    WECOM = "wecom"
    PAGERDUTY = "pagerduty"


# By host, or by path, which a proxy or a private installation keeps.
_HOSTS = {
    "hooks.slack.com": WebhookFormat.SLACK,
    "hooks.slack-gov.com": WebhookFormat.SLACK,
    "open.feishu.cn": WebhookFormat.FEISHU,
    "open.larksuite.com": WebhookFormat.FEISHU,
    "oapi.dingtalk.com": WebhookFormat.DINGTALK,
    "qyapi.weixin.qq.com": WebhookFormat.WECOM,
    "events.pagerduty.com": WebhookFormat.PAGERDUTY,
    "events.eu.pagerduty.com": WebhookFormat.PAGERDUTY,
}
_PATHS = {
    r"/services/T[A-Z0-9]+/B[A-Z0-9]+/[^/]+": WebhookFormat.SLACK,
    r"/open-apis/bot/v2/hook/[^/]+": WebhookFormat.FEISHU,
    r"/robot/send": WebhookFormat.DINGTALK,
    r"/cgi-bin/webhook/send": WebhookFormat.WECOM,
    r"/v2/enqueue": WebhookFormat.PAGERDUTY,
}


def format_of(url: str) -> WebhookFormat:
    """The format that the receiver at a well-known URL takes."""
    parts = urlsplit(url)
    by_path = (each for path, each in _PATHS.items() if re.search(f"{path}/?$", parts.path))
    return _HOSTS.get((parts.hostname or "").rstrip(".")) or next(by_path, WebhookFormat.STANDARD)


class WeeklyReport(Model):
    # Empty for the whole workspace.
    owner: str = ""


class Webhook(Resource):
    url: Annotated[str, AfterValidator(http_url)] | None = None
    # For a URL that holds a token.
    url_from: Secret | None = None
    # Default: what the URL's host or path says, else `standard`.
    format: WebhookFormat | None = None
    # `standard` signs with it: `whsec_` and at least 24 bytes in base64. Otherwise it is a Feishu
    # or DingTalk bot's signing secret, if it has one, or PagerDuty's integration key.
    secret: Secret | None = None
    # An alert must pass every filter that is given. `kinds: []` asks for none.
    kinds: list[AlertKind] | None = None
    capabilities: Annotated[list[Pattern], Field(min_length=1)] | None = None
    owners: Annotated[list[str], Field(min_length=1)] | None = None
    envs: Annotated[list[Pattern], Field(min_length=1)] | None = None
    weekly_report: WeeklyReport | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        exactly_one(self, "url", "url_from")
        known = self.format or (self.url and format_of(self.url))
        if known in (WebhookFormat.STANDARD, WebhookFormat.PAGERDUTY) and not self.secret:
            raise ValueError(f"the format `{known}` needs a `secret`")
        return self
