"""FastMCP, the peer, kept in an environment of its own in the user's cache folder."""

import json
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_reach.home import cache_folder
from benchmarks.rig import BenchmarkError, Rig, free_port, listening, output_of, progress

VERSION = "4.2.12"
_REQUIREMENTS = [
    f"fastmcp=={VERSION}",
    "httptools==0.9.0",
    "httpx2==2.18.4",
    "mcp==2.4.1",
    "uvicorn==0.58.0",
    "uvloop==0.24.0",
]
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Peer:
    pid: int
    url: str
    token: str


def start_fastmcp(rig: Rig, openapi: dict[str, Any]) -> Peer:
    port, spec, token = free_port(), rig.folder / "openapi.json", rig.folder / "fastmcp.token"
    spec.write_text(json.dumps(openapi))
    pid = rig.start(
        "fastmcp",
        [_installed_python(), "-I", _HERE / "fastmcp_server.py", spec, str(port), token],
        ready=lambda: listening(port),
        env={
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "FASTMCP_TELEMETRY_MODE": "off",
            "FASTMCP_HOME": str(rig.folder / "fastmcp"),
        },
    )
    return Peer(pid, f"http://127.0.0.1:{port}/mcp", token.read_text())


def _installed_python() -> Path:
    folder = cache_folder() / "benchmarks" / f"fastmcp-python{platform.python_version()}"
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join(_REQUIREMENTS)
    if python.exists() and stamp.exists() and stamp.read_text() == wanted:
        return python
    uv = shutil.which("uv") or shutil.which("uv", path=_HERE.parent / ".tools" / "bin")
    if uv is None:
        raise BenchmarkError("uv is needed to install FastMCP. `make bench` brings it.")
    progress(f"Installing FastMCP {VERSION} into {folder}")
    # The same interpreter as Reach's, so that the ratio does not compare Pythons.
    output_of([uv, "venv", "--clear", "--python", sys.executable, folder], timeout=60)
    output_of([uv, "pip", "install", "--python", python, *_REQUIREMENTS], timeout=600)
    stamp.write_text(wanted)
    return python
