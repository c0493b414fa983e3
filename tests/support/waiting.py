import asyncio
import inspect
import os
import signal
import time
from pathlib import Path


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


async def freeze(pid):
    """SIGSTOP reaches one thread first, and the others may serve a request meanwhile."""
    os.kill(pid, signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    await eventually(lambda: all(") T " in each.read_text() for each in threads.glob("*/stat")))
