"""The registry over gRPC, as a mirror's `Feed`."""

from collections.abc import AsyncIterator

from agent_reach.connection import Connection
from agent_reach.v1 import registry_pb2 as pb


class RemoteFeed:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def watch(self, after_revision: int) -> AsyncIterator[pb.WatchResponse]:
        request = pb.WatchRequest(after_revision=after_revision)
        return self._connection.stream(request, pb.WatchResponse)

    async def check_revision(self) -> int:
        request = pb.CheckRevisionRequest()
        return (await self._connection.call(request, pb.CheckRevisionResponse, timeout=5)).revision
