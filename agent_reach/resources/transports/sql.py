"""The `sql` part of an entrypoint."""

from agent_reach.resources.base import Model


class Sql(Model):
    pass
