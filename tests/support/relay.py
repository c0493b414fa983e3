"""A loopback relay in front of a test's own server, which can lose an answer."""

import asyncio
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace


@asynccontextmanager
async def relay_to(port):
    """Once the client has sent `lose_after`, the server's next bytes end the connection."""
    relay = SimpleNamespace(lose_after=None, sent=b"", connections=0)
    pumps = []

    async def serve(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        relay.connections += 1
        doomed = False

        async def pump(reader, writer):
            nonlocal doomed
            try:
                with suppress(OSError):
                    while data := await reader.read(65536):
                        if reader is client_reader:
                            relay.sent += data
                            doomed = doomed or bool(relay.lose_after and relay.lose_after in data)
                        elif doomed:
                            break
                        writer.write(data)
            finally:
                client_writer.close()
                server_writer.close()

        pumps.append(asyncio.create_task(pump(client_reader, server_writer)))
        pumps.append(asyncio.create_task(pump(server_reader, client_writer)))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    relay.port = server.sockets[0].getsockname()[1]
    try:
        yield relay
    finally:
        server.close()
        for each in pumps:
            each.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
