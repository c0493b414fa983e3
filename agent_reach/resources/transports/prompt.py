"""The `prompt` part of an entrypoint."""

from typing import Annotated

from pydantic import Field

from agent_reach.resources.base import Model


class Prompt(Model):
    text: Annotated[str, Field(min_length=1)]
    system: str = ""
