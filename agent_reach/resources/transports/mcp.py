"""The `mcp` part of an entrypoint."""

from agent_reach.resources.base import Model


class Mcp(Model):
    pass
