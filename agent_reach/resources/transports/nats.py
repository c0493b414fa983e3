"""The `nats` part of an entrypoint."""

from agent_reach.resources.base import Model


class Nats(Model):
    pass
