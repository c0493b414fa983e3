"""Locks between processes. The kernel frees one when its last holder dies, so none goes stale."""

import asyncio
import fcntl
from typing import IO


def try_lock(file: IO[str]) -> bool:
    """Take the lock on an open file, if it is free. Closing the file releases it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def wait_for_lock(file: IO[str]) -> None:
    # Polled, because a thread that is blocked in flock cannot be cancelled.
    while not try_lock(file):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
