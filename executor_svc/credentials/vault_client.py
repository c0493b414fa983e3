"""Vault's and OpenBao's HTTP API: logging in, keeping the token alive, and reading KV secrets."""

import asyncio
import math
import ssl
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from agent_reach import jsontext
from agent_reach.errors import shorten
from executor_svc.settings import VaultSettings

_TIMEOUT = 5.0
_RETRY_AFTER = 1.0
_MAX_REPLY_BYTES = 2 * 1024 * 1024
_REFUSALS = (400, 401, 403, 404, 405)


class VaultDown(Exception):
    """Vault gave no verdict, so what was read before still stands."""


class VaultRefused(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class VaultClient:
    """Its methods raise `VaultDown` or `VaultRefused`, whose words hold no secret."""

    def __init__(self, settings: VaultSettings) -> None:
        self._settings = settings
        self._session: aiohttp.ClientSession | None = None
        self._logging_in = asyncio.Lock()
        self._token = ""
        self._is_renewable = False
        self._lifetime = 0.0
        self._renew_at = self._checked_at = -math.inf

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def read(self, path: str) -> dict[str, Any]:
        """The fields of a KV secret."""
        token = await self.token()
        try:
            return await self._read(path, token)
        except VaultRefused as refusal:
            # Vault says 403 both of a path that is denied and of a token that has ended.
            if refusal.status != 403 or (newer := await self.token(refused=token)) == token:
                raise
        return await self._read(path, newer)

    async def token(self, refused: str = "") -> str:
        """A token that works, which is renewed or replaced when half of its time has passed."""
        async with self._logging_in:
            is_suspect = refused == self._token and monotonic() - self._checked_at > 1.0
            if self._token and (is_suspect or monotonic() >= self._renew_at):
                try:
                    await self._renew()
                except VaultRefused:
                    self._token = ""
                except VaultDown:  # Vault also answers 500 for a token at its maximum age
                    await self._replace_if_possible()
            if not self._token:
                try:
                    await self._log_in()
                except VaultRefused as refusal:
                    raise VaultRefused(f"Reach cannot log in to Vault: {refusal}") from None
            return self._token

    async def _replace_if_possible(self) -> None:
        """The old token may be good for a while yet, so it is kept until there is another."""
        try:
            await self._log_in()
        except VaultRefused:
            self._token = ""
        except VaultDown:
            self._renew_at = monotonic() + _RETRY_AFTER
            raise

    async def _read(self, path: str, token: str) -> dict[str, Any]:
        # As `vault kv get` does. Any token with a right within the mount may ask this.
        mount = (await self._ask("GET", f"sys/internal/ui/mounts/{path}", token))["data"]
        if mount.get("type") not in ("kv", "generic"):
            raise VaultRefused("it is not in a KV secrets engine")
        if (mount.get("options") or {}).get("version") != "2":
            return dict((await self._ask("GET", path, token))["data"])
        prefix = mount["path"]
        answer = await self._ask("GET", f"{prefix}data/{path.removeprefix(prefix)}", token)
        return dict(answer["data"]["data"] or {})

    async def _log_in(self) -> None:
        settings = self._settings
        if settings.role_id and settings.secret_id:
            method = "approle"
            login = {
                "role_id": settings.role_id,
                "secret_id": settings.secret_id.get_secret_value(),
            }
        elif settings.role:
            method = "kubernetes"
            login = {"role": settings.role, "jwt": await _read_file(settings.jwt_file)}
        else:
            given = settings.token.get_secret_value().strip() if settings.token else ""
            await self._look_up(
                await _read_file(settings.token_file) if settings.token_file else given
            )
            return
        mount = settings.auth_mount.strip("/") or method
        auth = (await self._ask("POST", f"auth/{mount}/login", "", login))["auth"]
        self._lifetime = auth["lease_duration"]
        self._note(auth["client_token"], auth["lease_duration"], auth["renewable"])

    async def _renew(self) -> None:
        has_login = bool(self._settings.role or self._settings.role_id)
        if not self._is_renewable:
            if monotonic() >= self._renew_at:
                self._token = ""
            else:
                await self._look_up(self._token)
            return
        auth = (await self._ask("POST", "auth/token/renew-self", self._token, {}))["auth"]
        self._note(self._token, auth["lease_duration"], auth["renewable"])
        if has_login and auth["lease_duration"] < self._lifetime / 2:  # near its maximum age
            self._token = ""

    async def _look_up(self, token: str) -> None:
        facts = (await self._ask("GET", "auth/token/lookup-self", token))["data"]
        # A token in its last second also has a `ttl` of 0, but only a lasting one has no end.
        seconds = max(facts["ttl"], 1) if facts.get("expire_time") else 0
        self._note(token, seconds, facts.get("renewable", False))

    def _note(self, token: str, seconds: float, is_renewable: bool) -> None:
        self._token, self._is_renewable, self._checked_at = token, is_renewable, monotonic()
        self._renew_at = monotonic() + seconds / 2 if seconds or is_renewable else math.inf

    async def _ask(self, method: str, path: str, token: str, body: object = None) -> Any:
        settings = self._settings
        headers = {"x-vault-token": token, "x-vault-namespace": settings.namespace}
        try:
            session = await self._open()
            async with session.request(
                method,
                URL(f"{settings.url.rstrip('/')}/v1/{quote(path)}", encoded=True),
                headers={name: value for name, value in headers.items() if value},
                data=None if body is None else jsontext.encode(body),
                allow_redirects=False,
            ) as response:
                text = bytearray()
                async for chunk in response.content.iter_any():
                    if len(text := text + chunk) > _MAX_REPLY_BYTES:
                        raise VaultRefused("Vault's answer is over 2 MiB")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Only this kind of error is sure to quote no header.
            is_safe = isinstance(error, OSError | aiohttp.ClientConnectorError)
            cause = (str(error) or "timed out") if is_safe else type(error).__name__
            raise VaultDown(f"Vault cannot be reached ({shorten(cause, 200)})") from None
        return _answer(response.status, bytes(text))

    async def _open(self) -> aiohttp.ClientSession:
        if self._session is None:  # always within `_logging_in`
            tls = await asyncio.to_thread(ssl.create_default_context, cafile=self._settings.ca)
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls), timeout=aiohttp.ClientTimeout(_TIMEOUT)
            )
        return self._session


def _answer(status: int, text: bytes) -> Any:
    try:
        answer = dict(jsontext.decode(text))
    except (ValueError, TypeError):  # a proxy's page is no verdict
        raise VaultDown(f"the answer ({status}) is not Vault's") from None
    if status == 200:
        return answer
    said = shorten(" ".join(" ".join(map(str, answer.get("errors") or ())).split()), 200)
    if status in _REFUSALS:
        raise VaultRefused(said or "there is no such secret", status)
    raise VaultDown(f"Vault answered {status} ({said})")


async def _read_file(file: Path) -> str:
    try:
        return (await asyncio.to_thread(file.read_text, "utf-8", "replace")).strip()
    except OSError as error:
        raise VaultDown(f"{file} cannot be read ({error.strerror})") from None
