import asyncio
import inspect
import time


async def eventually(check, timeout=20):
    """The first truthy value of `check`, which may be async. For what other processes do."""
    give_up = time.monotonic() + timeout
    while True:
        value = check()
        value = await value if inspect.isawaitable(value) else value
        if value:
            return value
        assert time.monotonic() < give_up, f"still {value!r} after {timeout} s"
        await asyncio.sleep(0.02)
