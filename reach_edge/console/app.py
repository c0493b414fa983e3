"""The console's routes. Each page acts with its user's own rights."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from agent_reach.errors import ReachError, Reason
from reach_core.access.rpcs import RPC_ROLES, require_role
from reach_core.catalog.mirror import VERDICT_LIFETIME
from reach_core.serving.handlers import public_error
from reach_edge.console import (
    call_log,
    calls,
    capability,
    card_actions,
    catalogue,
    inboxes,
    overview,
    playground,
    sources,
)
from reach_edge.console.connecting import ConnectPages
from reach_edge.console.connections import ConnectionsPage
from reach_edge.console.guard import Guard
from reach_edge.console.login_pages import LoginPages
from reach_edge.console.menu import MENU, home_of, menu_for
from reach_edge.console.page_request import Page, PageRequest
from reach_edge.console.rendering import templates
from reach_edge.console.responses import read_fields, status_for
from reach_edge.console.sign_in import SignIn, login_path, path_of
from reach_edge.context import EdgeContext

# Returns a page, or the address to redirect to.
View = Callable[[PageRequest], Awaitable[Page | str]]

_PAGES: dict[str, View] = {
    "/": overview.overview,
    "/catalogue": catalogue.catalogue,
    "/capability": capability.show,
    "/sources": sources.show,
    "/playground": playground.playground,
    "/calls": call_log.log,
    "/calls/{id}": calls.call,
    "/approvals": inboxes.approvals,
    "/unresolved": inboxes.unresolved,
    "/verdicts": inboxes.verdicts,
    "/quotas": overview.quotas,
}
_ACTIONS: dict[str, View] = {
    "/capability": card_actions.act,
    "/sources": sources.add,
    "/sources/review": sources.review,
    "/playground/send": playground.send,
    "/calls/{id}": inboxes.decide,
}


def make_app(context: EdgeContext) -> ASGIApp:
    logins = LoginPages(context)
    console = _Console(context, logins)
    own = ConnectionsPage(context)
    pages, actions = _PAGES | {"/connections": own.show}, _ACTIONS | {"/connections": own.end}
    routes = [
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        *logins.routes,
        *ConnectPages(context).routes,
        *(Route(path, partial(console.show, view)) for path, view in pages.items()),
        *(Route(at, partial(console.show, v), methods=["POST"]) for at, v in actions.items()),
        Route("/{rest:path}", partial(console.show, _no_such_page)),
    ]
    return Guard(Starlette(routes=routes), context)


async def _no_such_page(_: PageRequest) -> Page:
    raise ReachError(Reason.NOT_FOUND, "The console has no such page.")


def _page_of(request: Request) -> str:
    """Where to come back to after logging in. For a form, that is the page that held it."""
    if request.method != "POST":
        return path_of(request)
    # `Guard` has checked the origin, and the login page follows only paths of Reach.
    with suppress(ValueError):
        held_by = urlsplit(request.headers.get("referer", ""))
        return urlunsplit(("", "", held_by.path or "/", held_by.query, ""))
    return "/"


class _Console:
    def __init__(self, context: EdgeContext, logins: LoginPages) -> None:
        self._context = context
        self._logins = logins
        self._sign_in = SignIn(context)

    async def show(self, view: View, request: Request) -> Response:
        here = _page_of(request)
        if self._sign_in.cookie not in request.cookies:
            return RedirectResponse(login_path(here), 303)
        try:
            caller, login = await self._sign_in.require(request)
        except ReachError as error:
            return self._logins.page({"next": here}, error)
        authenticator = self._context.authenticator
        catalog, now = authenticator.mirror.catalog, authenticator.clock()
        client = self._context.client(*login)
        page_request, status = (
            PageRequest(caller, client, self._context.calls, catalog, now, {}),
            200,
        )
        try:
            page_request = page_request.with_fields(
                await read_fields(request) | request.path_params
            )
            if request.url.path == "/" and (home := home_of(caller)) != "/":
                return RedirectResponse(home, 303)
            for item in MENU:
                if item.path == request.url.path:
                    require_role(caller, RPC_ROLES[item.rpc], f"The page {item.label}")
            page = await view(page_request)
        except Exception as error:
            problem = public_error(error)
            page, status = Page("problem.html", {"problem": problem}), status_for(problem)
        if isinstance(page, str):
            return RedirectResponse(page, 303)
        frame: dict[str, Any] = {
            "request": page_request,
            "path": request.url.path,
            "query": dict(request.query_params),
            "menu": menu_for(caller),
            "home": home_of(caller),
            "is_behind": authenticator.mirror.silence() > VERDICT_LIFETIME,
            "waiting": await inboxes.waiting(page_request),
        }
        return HTMLResponse(
            templates.get_template(page.template).render(frame | page.values), status
        )
