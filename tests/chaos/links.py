"""Loopback links between the cluster's processes, which can be cut."""

import asyncio
from contextlib import suppress


class Links:
    """Every link into one server. While they are cut, bytes wait, as behind a dead switch."""

    def __init__(self):
        self.whole = asyncio.Event()
        self.whole.set()
        self._servers = []
        self._pumps = set()

    async def to(self, port, *, host="127.0.0.1", same_port=False):
        """The port on `host` that leads to `port` on 127.0.0.1."""

        async def serve(reader, writer):
            self._pumps.add(task := asyncio.current_task())
            try:
                with suppress(OSError, asyncio.CancelledError):
                    await self.whole.wait()
                    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                    await asyncio.gather(
                        self._pump(reader, far_writer), self._pump(far_reader, writer)
                    )
            finally:
                writer.close()
                self._pumps.discard(task)

        self._servers.append(await asyncio.start_server(serve, host, port if same_port else 0))
        return self._servers[-1].sockets[0].getsockname()[1]

    async def close(self):
        for server in self._servers:
            server.close()
        for each in self._pumps:
            each.cancel()
        await asyncio.gather(*self._pumps, return_exceptions=True)

    async def _pump(self, reader, writer):
        try:
            with suppress(OSError):
                while data := await reader.read(65536):
                    await self.whole.wait()
                    writer.write(data)
            await self.whole.wait()
        finally:
            writer.close()
