"""Logging in and out: with a key, at an Issuer, or with a link from `reach console`."""

import re
from collections.abc import Mapping

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from agent_reach.errors import ReachError, Reason
from agent_reach.login import SESSION, WORKSPACE
from reach_core.access.identity import caller_of
from reach_core.access.login_tokens import login_token
from reach_core.catalog.caller import Caller
from reach_core.catalog.records import DEFAULT_WORKSPACE
from reach_edge.console.logins import CODE, COOKIE, Login, RecordedLogins, Seal
from reach_edge.console.menu import home_of
from reach_edge.console.responses import dialog, read_fields, status_for
from reach_edge.console.sign_in import SignIn, own_path
from reach_edge.console.single_sign_on import CALLBACK_PATH, LoginAttempt, SingleSignOn
from reach_edge.context import EdgeContext

_ATTEMPT = Seal(
    "single sign-on",
    LoginAttempt,
    900,
    "This login was begun in another browser, is used up or took too long. Log in again.",
)
# Each tab's attempt has two cookies of its own: the sealed attempt, and the path to go on to.
_ATTEMPT_COOKIE = "reach_login_"
_NEXT = "_next"
_is_attempt = re.compile(rf"{_ATTEMPT_COOKIE}[\w-]{{43}}({_NEXT})?", re.ASCII).fullmatch
# With a new attempt, these stay within the 8 KiB of cookies that proxies pass.
_EARLIER_ATTEMPTS_BYTES = 2500


def presented(request: Request) -> Login:
    """The login in a program's headers."""
    return Login(*(request.headers.get(each, "") for each in ("authorization", SESSION, WORKSPACE)))


class LoginPages:
    def __init__(self, context: EdgeContext) -> None:
        self._context = context
        self._sign_in = SignIn(context)
        self._codes = RecordedLogins(CODE, context)
        self._issuers = SingleSignOn(context)
        self.routes = [
            Route("/login", self._log_in, methods=["GET", "POST"]),
            Route("/login/code", self._issue_code, methods=["POST"]),
            Route("/login/start", self._start),
            Route(CALLBACK_PATH, self._finish),
            Route("/logout", self._log_out, methods=["POST"]),
        ]

    def page(
        self,
        fields: Mapping[str, str],
        problem: ReachError | None = None,
        *,
        is_direct: bool = False,
    ) -> Response:
        workspace = _workspace(fields)
        issuers = self._context.authenticator.mirror.catalog.issuers
        places = sorted(place for place, issuer in issuers.items() if issuer.client_id)
        return dialog(
            "login.html",
            problem,
            next=own_path(fields.get("next", "")),
            workspace=workspace,
            is_direct=is_direct,
            again=fields.get("again"),
            issuers=[name for owner, name in places if owner == workspace],
            has_tenants=any(owner != DEFAULT_WORKSPACE for owner, _ in places),
            url=self._context.url,
        )

    async def _issue_code(self, request: Request) -> Response:
        login = presented(request)
        try:
            await self._context.authenticator.identify(*login)
            code = await self._codes.issue(login)
        except ReachError as error:
            refusal = {"reason": error.reason, "message": error.message}
            return JSONResponse(refusal, status_for(error))
        return JSONResponse({"code": code, "expires_in": CODE.seconds})

    async def _log_in(self, request: Request) -> Response:
        if request.method != "POST":
            is_direct = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
            return self.page(request.query_params, is_direct=is_direct)
        form = {}
        try:
            form = await read_fields(request)
            code, key = form.get("code", ""), form.get("key", "").strip()
            login = await self._codes.read(code, once=True) if code else Login(f"Bearer {key}")
            caller = await self._context.authenticator.identify(*login)
            next_path = _first_page(caller, form.get("next", ""))
            response = Response(status_code=204) if code else RedirectResponse(next_path, 303)
            await self._sign_in.begin(request, response, login)
        except ReachError as error:
            return self.page(form, error)
        return response

    async def _start(self, request: Request) -> Response:
        fields = request.query_params
        attempt = LoginAttempt.new(_workspace(fields), fields.get("issuer", ""))
        try:
            changes_account = "again" in fields or self._sign_in.cookie in request.cookies
            url = await self._issuers.authorize_url(attempt, ask_again=changes_account)
            sealed = _ATTEMPT.close(attempt, self._context)
        except ReachError as error:
            return self.page(fields, error)
        response, name = RedirectResponse(url, 303), _ATTEMPT_COOKIE + attempt.state
        if (
            sum(len(k + v) for k, v in request.cookies.items() if _is_attempt(k))
            > _EARLIER_ATTEMPTS_BYTES
        ):
            self._forget(request, response, *request.cookies)
        for each, value in ((name, sealed), (name + _NEXT, own_path(fields.get("next", "")))):
            self._sign_in.set_cookie(request, response, each, value, _ATTEMPT.seconds, "/login")
        return response

    async def _finish(self, request: Request) -> Response:
        state, authenticator = request.query_params.get("state", ""), self._context.authenticator
        name = _ATTEMPT_COOKIE + state
        fields = {"next": own_path(request.cookies.get(name + _NEXT, ""))}
        try:
            attempt = _ATTEMPT.open(request.cookies.get(name, ""), self._context)
            if attempt.state != state:
                raise ReachError(Reason.UNAUTHENTICATED, _ATTEMPT.ended)
            fields["workspace"] = attempt.workspace
            origin = await self._issuers.finish(attempt, dict(request.query_params))
            catalog, now = authenticator.mirror.catalog, authenticator.clock()
            if (origin.workspace, origin.principal) not in catalog.principals:
                message = f"There is no Principal {origin.principal!r} yet. An admin can apply it."
                raise ReachError(Reason.UNAUTHENTICATED, message)
            caller = caller_of(catalog, origin, now)
            response: Response = RedirectResponse(_first_page(caller, fields["next"]), 303)
            token = login_token(caller, catalog, now + COOKIE.seconds)
            await self._sign_in.begin(request, response, Login(f"Bearer {token}"))
        except ReachError as error:
            # They may have come with the wrong account, so the issuer must ask the next time.
            response = self.page(fields | {"again": "1"}, error)
        self._forget(request, response, name, name + _NEXT)
        return response

    def _forget(self, request: Request, response: Response, *cookies: str) -> None:
        for name in filter(_is_attempt, cookies):
            self._sign_in.set_cookie(request, response, name, "", 0, "/login")

    async def _log_out(self, request: Request) -> Response:
        response = RedirectResponse("/login", 303)
        try:
            await self._sign_in.end(request, response)
        except ReachError as error:
            # The cookie stays, so that it can be tried again.
            message = f"You are still logged in. {error.message}"
            return self.page({}, ReachError(error.reason, message))
        return response


def _first_page(caller: Caller, wanted: str) -> str:
    path = own_path(wanted)
    return home_of(caller) if path == "/" else path


def _workspace(fields: Mapping[str, str]) -> str:
    return fields.get("workspace", "").strip() or DEFAULT_WORKSPACE
