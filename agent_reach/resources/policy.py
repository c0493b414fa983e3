"""Rules on calls and their results. One without an `env` holds in every environment."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agent_reach.resources.base import Choice, Model, Name, Pattern, Resource, Seconds, matching
from agent_reach.resources.capability import FieldName

Amount = Annotated[float, Field(gt=0)]
Destination = Annotated[
    str, matching(r"(?!(?:[^*]*\*){3})\S.{0,499}", "give an address with at most two `*`")
]
Names = Annotated[list[Pattern], Field(min_length=1)]


class Ruling(Choice):
    ALLOW = "allow"  # waives the approval that a destructive call needs by default
    CONFIRM = "confirm"  # as approve, but a personal principal's own person may give it
    APPROVE = "approve"  # by a second person
    DENY = "deny"
    REDACT = "redact"  # takes out what `detect` finds, and the fields in `hide`
    WARN = "warn"


class Stage(Choice):
    """What a policy judges."""

    CALL = "call"
    RESULT = "result"
    FLOW = "flow"  # a destination that nobody trusted has named, after an untrusted answer


class Detectable(Choice):
    CARD_NUMBER = "card_number"
    CN_ID = "cn_id"
    US_SSN = "us_ssn"
    IBAN = "iban"
    PHONE = "phone"
    EMAIL = "email"
    SECRET = "secret"
    INVISIBLE = "invisible"


_RULINGS = {
    Stage.CALL: tuple(Ruling),
    Stage.RESULT: (Ruling.REDACT, Ruling.DENY, Ruling.WARN),
    Stage.FLOW: tuple(each for each in Ruling if each is not Ruling.REDACT),
}


class Recent(Model):
    """Which earlier calls to the policy's capabilities `recent.count` counts."""

    # The ledger keeps a call for a day.
    within: Annotated[Seconds, Field(le=86400)]
    by: Literal["principal", "end_user", "workspace"] = "principal"


class Policy(Resource):
    env: Name | None = None
    capabilities: Names
    on: Stage = Stage.CALL
    # It applies only if one of these is in the arguments, or in the result.
    detect: list[Detectable] = []
    # A read capability whose data `when` sees as `answer`, JMESPath for its arguments, and how long
    # it has.
    ask: Name | None = None
    args: str = ""
    timeout: Annotated[Seconds, Field(gt=0, le=60)] = 5.0
    # It applies only to these destinations, in which `*` is any text within one part of an address.
    destinations: Annotated[list[Destination], Field(max_length=1000)] = []
    when: str = ""
    then: Ruling
    # Fields of a result that `redact` removes, at any depth.
    hide: Annotated[list[FieldName], Field(max_length=200)] = []
    recent: Recent | None = None
    # How long a request for approval stays open.
    expires: Annotated[Seconds, Field(le=30 * 86400)] = 86400.0
    # Told to the agent whose call it stops or parks.
    message: str = ""
    # Whether its first refusal of a principal raises an alert.
    alert: bool = False

    @property
    def is_unconditional(self) -> bool:
        return not (self.when or self.detect or self.destinations)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.then not in _RULINGS[self.on]:
            raise ValueError(f"with `on: {self.on}`, `then` is {', '.join(_RULINGS[self.on])}")
        only_on = {"recent": Stage.CALL, "hide": Stage.RESULT, "destinations": Stage.FLOW}
        for field, stage in only_on.items():
            if getattr(self, field) and self.on is not stage:
                raise ValueError(f"`{field}` needs `on: {stage}`")
        if self.on is Stage.FLOW and (self.detect or self.ask):
            raise ValueError("`detect` and `ask` are for calls and results")
        if (self.then is Ruling.REDACT) != bool(self.hide) and not (self.detect and not self.hide):
            raise ValueError("`redact` needs `detect` or `hide`, and `hide` needs `then: redact`")
        if self.recent and self.then in (Ruling.REDACT, Ruling.WARN):
            raise ValueError(f"a policy with `recent` cannot {self.then}")
        if self.ask and not self.when:
            raise ValueError("`ask` needs a `when` that reads its `answer`, like answer.unsafe")
        if self.args and not self.ask:
            raise ValueError("`args` are for the guard that `ask` names")
        return self


class Quota(Resource):
    """A budget of cost in each environment: one for each of `principals`, or one for all."""

    env: Name | None = None
    principals: Names | None = None
    capabilities: Names = ["*"]
    per_minute: Amount | None = None
    # The most that can be drawn at once from `per_minute`, which is also its default.
    burst: Amount | None = None
    per_day: Amount | None = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not (self.per_minute or self.per_day):
            raise ValueError("needs `per_minute` or `per_day`")
        if self.burst and not self.per_minute:
            raise ValueError("`burst` needs `per_minute`")
        return self
