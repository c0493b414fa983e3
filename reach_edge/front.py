"""One port for every door. The larger ones are imported by their first request."""

from importlib import import_module

from starlette.types import ASGIApp, Receive, Scope, Send

from reach_edge.doors import Doors
from reach_edge.http import HttpEdge


class Front:
    def __init__(self, doors: Doors, api: HttpEdge) -> None:
        self._doors = doors
        self._api = api
        self._apps: dict[str, ASGIApp] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        if path.startswith(("/v1/", "/metrics")):
            await self._api(scope, receive, send)
            return
        door = "mcp.app" if path.startswith(("/mcp", "/.well-known/")) else "console.app"
        if path == "/openapi.json":
            door = "openapi"
        if door not in self._apps:
            self._apps[door] = import_module(f"reach_edge.{door}").make_app(self._doors)
        await self._apps[door](scope, receive, send)
