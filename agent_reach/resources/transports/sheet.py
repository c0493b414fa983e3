"""The `sheet` part of an entrypoint."""

from agent_reach.resources.base import Model


class Sheet(Model):
    pass
