"""A minimal provider: one HTTP route, registered for as long as this process runs."""

import asyncio
import signal
import sys

from aiohttp import web

from agent_reach import Provider, ReachError


def card(port: int) -> dict[str, object]:
    return {
        "name": "shipping.quote",
        "env": "demo",
        "description": "The price of shipping a parcel of a given weight.",
        "examples": ["how much does it cost to send 3 kg?", "寄这个包裹要多少运费"],
        "effect": "read",
        "input_schema": {
            "type": "object",
            "properties": {"kilograms": {"type": "number", "exclusiveMinimum": 0}},
            "required": ["kilograms"],
        },
        "entrypoints": [{"http": {"url": f"http://127.0.0.1:{port}/quote"}}],
    }


async def quote(request: web.Request) -> web.Response:
    return web.json_response({"yuan": 8 + 2 * float(request.query["kilograms"])})


async def main() -> None:
    shutdown = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, shutdown.set)

    application = web.Application()
    application.router.add_get("/quote", quote)
    runner = web.AppRunner(application)
    await runner.setup()
    try:
        # Listen first and close last: Provider withdraws the card, then waits for calls to end.
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        async with Provider(card(port=runner.addresses[0][1])):
            print("shipping.quote is registered. Ctrl-C withdraws it.", flush=True)
            await shutdown.wait()
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except ReachError as error:
        sys.exit(error.message)
