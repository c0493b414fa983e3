"""Visiting the console without a browser."""

import html
import re
from contextlib import AsyncExitStack

import httpx
import pytest


@pytest.fixture
async def visitor(stack):
    async with AsyncExitStack() as cleanup:

        async def make(key=None):
            web = httpx.AsyncClient(
                base_url=stack.http, headers={"origin": stack.http}, trust_env=False, timeout=30
            )
            await cleanup.enter_async_context(web)
            if key:
                assert (await web.post("/login", data={"key": key})).status_code == 303
            return web

        yield make


def workflow(*steps, **fields):
    about = {"name": "run", "env": "prod", "description": "Go.", "effect": "write"}
    return {"kind": "Workflow", **about, "steps": list(steps), **fields}


def words(response):
    return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", response.text).split()))
