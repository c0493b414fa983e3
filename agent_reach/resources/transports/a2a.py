"""The `a2a` part of an entrypoint."""

from typing import Annotated

from pydantic import AfterValidator, Field

from agent_reach.resources.base import Model, Name
from agent_reach.resources.credential import http_url


class A2a(Model):
    url: Annotated[str, AfterValidator(http_url)]
    skill: Annotated[str, Field(max_length=256)] = ""
    tenant: Annotated[str, Field(max_length=256)] = ""
    principal: Name | None = None
