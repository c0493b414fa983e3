"""The running server, as commands see it."""

from collections.abc import Iterator
from contextlib import contextmanager

from agent_reach.client import BlockingClient
from agent_reach.connection import finish


@contextmanager
def connected() -> Iterator[BlockingClient]:
    """A client whose coroutines `finish` runs, since a command has no use for an event loop."""
    client = BlockingClient()
    try:
        yield client
    finally:
        finish(client.close())
