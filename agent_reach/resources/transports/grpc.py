"""The `grpc` part of an entrypoint."""

from agent_reach.resources.base import Model


class Grpc(Model):
    pass
