"""Where alerts and weekly reports go."""

from typing import Annotated, Self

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


class WeeklyReport(Model):
    # Empty for the whole workspace.
    owner: str = ""


class Webhook(Resource):
    url: Annotated[str, AfterValidator(http_url)] | None = None
    # For a URL that holds a token.
    url_from: Secret | None = None
    # Signs each message: `whsec_` and at least 24 bytes in base64.
    secret: Secret
    # An alert must pass every filter that is given. `kinds: []` asks for none.
    kinds: list[AlertKind] | None = None
    capabilities: Annotated[list[Pattern], Field(min_length=1)] | None = None
    owners: Annotated[list[str], Field(min_length=1)] | None = None
    envs: Annotated[list[Pattern], Field(min_length=1)] | None = None
    weekly_report: WeeklyReport | None = None

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        exactly_one(self, "url", "url_from")
        return self
