"""`/livez` and `/readyz`, for an orchestrator. They need no key, and tell nothing else."""

from collections.abc import Callable

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send


def with_probes(app: ASGIApp, is_ready: Callable[[], bool]) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["path"] == "/livez":
            answer = Response()
        elif scope["path"] == "/readyz":
            answer = Response(status_code=200 if is_ready() else 503)
        await answer(scope, receive, send)

    return serve
