"""The `sheet` part of an entrypoint."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from agent_reach.resources.base import Model, matching
from agent_reach.resources.credential import ExecutorPath
from agent_reach.resources.transports.sql import MaxRows


class Sheet(Model):
    path: ExecutorPath
    tab: str = ""
    match: Annotated[
        list[Annotated[str, matching(r".*\w.*", "give a column's name")]],
        Field(min_length=1, max_length=16),
    ]
    encoding: str = "utf-8"
    max_rows: MaxRows = 1000

    @property
    def is_workbook(self) -> bool:
        return self.path.lower().endswith((".xlsx", ".xlsm"))

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError("give an encoding such as utf-8, utf-16, cp1252 or gb18030") from None
        return encoding

    @model_validator(mode="after")
    def _is_a_known_format(self) -> Self:
        if not (self.is_workbook or self.path.lower().endswith((".csv", ".tsv"))):
            raise ValueError("`path` must end in .xlsx, .xlsm, .csv or .tsv; save it as one")
        if self.tab and not self.is_workbook:
            raise ValueError("a CSV file has no tabs; leave `tab` out")
        return self
