"""The `nats` part of an entrypoint."""

from typing import Any, Literal

from agent_reach.resources.base import Model


class Nats(Model):
    url: str
    subject: str
    mode: Literal["request", "publish", "jetstream"]
    data: Any = None
