"""A change that a card declares for one argument, or for one field of a result."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from agent_reach.resources.base import Model, matching

FieldPath = Annotated[str, matching(r"[^.\[\]]+(\.[^.\[\]]+)*", "write it like items.price")]
Texts = Annotated[list[Annotated[str, StringConstraints(min_length=1)]], Field(max_length=32)]


class Conversion(Model):
    trim: bool = False
    strip_prefix: Texts = []
    case: Literal["upper", "lower"] | None = None
    from_unit: str = ""
    to_unit: str = ""
    factor: Annotated[float, Field(gt=0)] | None = None
    from_date: Texts = []
    to_date: str = ""

    @property
    def cleans(self) -> bool:
        return bool(self.trim or self.strip_prefix or self.case)

    @property
    def converts(self) -> bool:
        return bool(self.to_unit or self.factor or self.to_date)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for pair in ("unit", "date"):
            if bool(getattr(self, f"from_{pair}")) != bool(getattr(self, f"to_{pair}")):
                raise ValueError(f"`from_{pair}` and `to_{pair}` go together")
        if sum(map(bool, (self.to_unit, self.factor, self.to_date))) > 1:
            raise ValueError("takes only one of: units, factor, dates")
        if not (self.cleans or self.converts):
            raise ValueError("changes nothing; set trim, strip_prefix, case, units or dates")
        return self
