"""FastMCP, the peer, kept in an environment of its own in the user's cache folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.environments import installed_python
from benchmarks.rig import Rig, free_port, listening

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
        [
            installed_python("fastmcp", _REQUIREMENTS),
            "-I",
            _HERE / "fastmcp_server.py",
            spec,
            str(port),
            token,
        ],
        ready=lambda: listening(port),
        env={
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "FASTMCP_TELEMETRY_MODE": "off",
            "FASTMCP_HOME": str(rig.folder / "fastmcp"),
        },
    )
    return Peer(pid, f"http://127.0.0.1:{port}/mcp", token.read_text())
