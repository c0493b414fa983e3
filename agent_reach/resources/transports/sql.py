"""The `sql` part of an entrypoint."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from agent_reach.resources.base import Model, exactly_one, matching
from agent_reach.resources.credential import ExecutorPath

MaxRows = Annotated[int, Field(ge=1, le=100_000)]


class Sql(Model):
    url: str | None = None
    path: ExecutorPath | None = None
    statement: Annotated[str, matching(r"\s*[^\s\x00][^\x00]*", "give one SQL statement")]
    max_rows: MaxRows = 1000
    plaintext: bool = False

    @model_validator(mode="after")
    def _has_one_database(self) -> Self:
        exactly_one(self, "url", "path")
        return self
