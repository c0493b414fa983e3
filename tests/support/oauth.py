"""An OAuth server on loopback, built on Authlib: client credentials, token exchange and OIDC keys.

Its access tokens are JWTs (RFC 9068), which `protected` checks as a provider would.
"""

import threading
import time
from dataclasses import dataclass

from aiohttp import web
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import (
    BaseGrant,
    ClientMixin,
    InvalidGrantError,
    InvalidRequestError,
    TokenEndpointMixin,
    grants,
)
from authlib.oauth2.rfc6749.responses import JsonResponse
from authlib.oauth2.rfc9068 import JWTBearerTokenGenerator
from flask import Flask, request
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet, RSAKey
from werkzeug.serving import WSGIRequestHandler, make_server

_AUTH_METHODS = ("client_secret_basic", "client_secret_post")
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"


@dataclass
class Client(ClientMixin):
    id: str
    secret: str
    method: str = "client_secret_basic"

    def get_client_id(self):
        return self.id

    def get_allowed_scope(self, scope):
        return None if "forbidden" in (scope or "") else scope or ""

    def check_client_secret(self, client_secret):
        return client_secret == self.secret

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self.method

    def check_grant_type(self, grant_type):
        return True


@dataclass
class User:
    name: str

    def get_user_id(self):
        return self.name


class _ClientCredentials(grants.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = _AUTH_METHODS


class _TokenExchange(BaseGrant, TokenEndpointMixin):
    """RFC 8693, for which Authlib has the frame of a grant but no grant."""

    GRANT_TYPE = "urn:ietf:params:oauth:grant-type:token-exchange"
    TOKEN_ENDPOINT_AUTH_METHODS = _AUTH_METHODS

    def validate_token_request(self):
        self.request.client = self.authenticate_token_endpoint_client()
        form = self.request.form
        if form.get("subject_token_type") != _ACCESS_TOKEN or not form.get("subject_token"):
            raise InvalidRequestError("Needs subject_token and its type.")
        if not (claims := self.server.owner.claims_of(form["subject_token"])):
            raise InvalidGrantError(f"Not valid: {form['subject_token']}")
        self.request.user = User(claims["sub"])

    def create_token_response(self):
        scope = self.resolve_scope(self.request.payload.scope)
        token = self.generate_token(self.request.user, scope, include_refresh_token=False)
        self.save_token(token)
        token["issued_token_type"] = _ACCESS_TOKEN
        return JsonResponse(token, headers=self.TOKEN_RESPONSE_HEADER)


class _Generator(JWTBearerTokenGenerator):
    def get_audiences(self, client, user, scope, request=None):
        return request.form.get("audience", "reach")


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


def new_key(kid):
    return RSAKey.generate_key(2048, {"kid": kid})


class OAuthServer:
    """`asked` holds the forms of token requests, `issued` the tokens, and `fetches` counts the
    requests for keys. The last of `keys` signs. `down` makes every answer a 503.
    """

    def __init__(self):
        self.clients, self.keys = {}, [new_key("first")]
        self.asked, self.issued, self.revoked = [], [], set()
        self.fetches, self.delay, self.down = 0, 0, False
        self.lifetime, self.tells_lifetime = 3600, True
        app = Flask(__name__)
        self._http = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._http.port}"
        self.token_url = f"{self.url}/token"
        self._oauth = AuthorizationServer(
            app, self.clients.get, self._save, lambda: KeySet(self.keys[-1:])
        )
        self._oauth.owner = self
        self._oauth.register_token_generator(
            "default", _Generator(self.url, expires_generator=lambda *_: self.lifetime)
        )
        self._oauth.register_grant(_ClientCredentials)
        self._oauth.register_grant(_TokenExchange)
        app.post("/token")(self._token)
        app.get("/keys")(self._keys)
        app.get("/.well-known/openid-configuration")(self._discovery)
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._thread.join()

    def add_client(self, name, secret, authentication="basic"):
        self.clients[name] = Client(name, secret, f"client_secret_{authentication}")

    def sign(self, sub, *, key=None, alg="RS256", **claims):
        """The token of a person who has logged in. A claim that is None is left out."""
        key = key or self.keys[-1]
        claims = {
            "iss": self.url,
            "aud": "reach",
            "sub": sub,
            "exp": int(time.time()) + 3600,
        } | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": alg, "kid": key.kid}, given, key, algorithms=[alg])

    def claims_of(self, token):
        try:
            claims = jwt.decode(token, KeySet(self.keys)).claims
        except (JoseError, ValueError):
            return None
        return claims if claims["exp"] > time.time() and token not in self.revoked else None

    def protected(self, request):
        """An answer for `FakeProvider`: whom the request's token stands for, or a 401."""
        claims = self.claims_of(request.headers.get("authorization", "").removeprefix("Bearer "))
        if not claims:
            return web.json_response({"error": "invalid_token"}, status=401)
        return {name: claims.get(name) for name in ("sub", "aud", "scope")}

    def _save(self, token, _):
        self.issued.append(token["access_token"])
        if not self.tells_lifetime:
            del token["expires_in"]

    def _token(self):
        self.asked.append(request.form.to_dict())
        time.sleep(self.delay)
        return ("", 503) if self.down else self._oauth.create_token_response()

    def _keys(self):
        self.fetches += 1
        return ("", 503) if self.down else KeySet(self.keys).as_dict(private=False)

    def _discovery(self):
        return {
            "issuer": self.url,
            "token_endpoint": self.token_url,
            "jwks_uri": f"{self.url}/keys",
        }
