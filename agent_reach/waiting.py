"""Waiting with a limit."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def within(seconds: float, awaitable: Awaitable[T]) -> T:
    """`asyncio.wait_for`, which on Python 3.11 can swallow a cancellation, and so a SIGTERM."""
    async with asyncio.timeout(seconds):
        return await awaitable
