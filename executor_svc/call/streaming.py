"""A call's items on their way to a caller that streams, in time-windowed batches."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from agent_reach import jsontext
from agent_reach.results import Result

DEFAULT_WINDOW, LONGEST_WINDOW = 0.05, 10.0
# At this, the provider waits for the caller. With one more item it still fits a gRPC message.
_BATCH_BYTES = 512 * 1024

# JSON texts, and with the last of them the call's result.
Items = tuple[list[str], Result | None]


class ItemBatcher:
    def __init__(self, window: float) -> None:
        self._window = min(window, LONGEST_WINDOW) if window > 0 else DEFAULT_WINDOW
        self._items: list[str] = []
        self._bytes = 0
        self._closed = False
        self._any = asyncio.Event()
        self._full = asyncio.Event()
        self._room = asyncio.Event()

    async def put(self, item: Any) -> None:
        while self._full.is_set() and not self._closed:
            self._room.clear()
            await self._room.wait()
        if self._closed:
            return  # a write goes on without its caller
        self._items.append(jsontext.encode(item).decode())
        self._bytes += len(self._items[-1]) + 8
        self._any.set()
        if self._bytes >= _BATCH_BYTES:
            self._full.set()

    async def stream(self, call: Coroutine[Any, Any, Result]) -> AsyncGenerator[Items, None]:
        running = asyncio.create_task(call)
        running.add_done_callback(self._flush)
        try:
            while True:
                await self._any.wait()
                timer = asyncio.get_running_loop().call_later(self._window, self._full.set)
                await self._full.wait()
                timer.cancel()
                items = self._items
                if running.done():
                    yield items, running.result()
                    return
                self._items, self._bytes = [], 0
                self._any.clear()
                self._full.clear()
                self._room.set()
                yield items, None
        finally:
            self._closed = True
            self._room.set()
            running.cancel()

    def _flush(self, _: object) -> None:
        self._any.set()
        self._full.set()
