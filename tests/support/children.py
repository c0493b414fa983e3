"""Other programs, run without blocking the stack in this loop."""

import asyncio
import os
import subprocess

# They would send a child's requests, or its traces, off loopback.
_FOREIGN = ("OPENAI_", "LANGCHAIN_", "LANGSMITH_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


async def run_child(*words, cwd=None, **env):
    own = {name: v for name, v in os.environ.items() if not name.upper().startswith(_FOREIGN)}
    return await asyncio.to_thread(
        subprocess.run, words, cwd=cwd, env=own | env, capture_output=True, text=True, timeout=120
    )
