# mypy: ignore-errors
"""FastMCP in its fast configuration. Runs in the peer's environment: SPEC PORT TOKEN_FILE."""

import json
import secrets
import sys
import time
from pathlib import Path

import jwt
import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import JWTVerifier


def serve(spec: Path, port: int, token_file: Path) -> None:
    # HS256 is the cheapest signature to verify.
    secret = secrets.token_hex(32)
    claims = {"sub": "agent", "exp": int(time.time()) + 24 * 3600}
    token_file.write_text(jwt.encode(claims, secret, algorithm="HS256"))
    server = FastMCP.from_openapi(
        json.loads(spec.read_text()), auth=JWTVerifier(public_key=secret, algorithm="HS256")
    )
    uvicorn.run(
        server.http_app(stateless_http=True, json_response=True),
        host="127.0.0.1",
        port=port,
        loop="uvloop",
        http="httptools",
        access_log=False,
        log_level="warning",
    )


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
