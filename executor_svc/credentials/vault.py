"""The secrets that the catalogue names in Vault, copied into the executor's memory.

A call reads only the copy, so it outlasts Vault's outages. It waits for Vault only while a secret
of its own is read for the first time, or again because the provider has just refused it.
"""

import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import structlog
from pydantic import BaseModel

from agent_reach.resources import Source
from agent_reach.resources.credential import Secret
from agent_reach.resources.transports.mcp import McpVariable
from executor_svc.credentials.secrets import is_within, sources_of
from executor_svc.credentials.vault_client import VaultClient, VaultDown, VaultRefused
from executor_svc.settings import VaultSettings
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Catalog, Scope

log = structlog.get_logger()

LONGEST_WAIT = 3.0
_TICK = 0.25
_READS_AT_ONCE = 16
_SOONEST_REREAD = 1.0
_RETRY_AFTER = 5.0


@dataclass(slots=True, repr=False)
class _Copy:
    fields: dict[str, Any] | None = None
    fault: str = "it has not been read yet"
    due: float = 0.0
    hurried_at: float = -math.inf
    reading: asyncio.Task[None] | None = None


class Vault:
    def __init__(self, settings: VaultSettings, mirror: Mirror) -> None:
        self._refresh = settings.refresh
        self._mirror = mirror
        self._client = VaultClient(settings)
        self._slots = asyncio.Semaphore(_READS_AT_ONCE)
        self._copies: dict[str, _Copy] = {}  # by path
        self._awaited: dict[str, asyncio.Task[None]] = {}
        self._seen: Catalog | None = None
        self._in_scope: WeakKeyDictionary[Scope, set[str]] = WeakKeyDictionary()

    @property
    def is_current(self) -> bool:
        """If so, `wait_for` has nothing to wait for."""
        return self._seen is self._mirror.catalog and not self._awaited

    def read(self, reference: str) -> str:
        """Raises ValueError. The caller has checked that its workspace may read the path."""
        path, _, name = reference.partition("#")
        copy = self._copies.get(path) or _Copy()
        if copy.fields is None:
            raise ValueError(f"{path} cannot be read from Vault: {copy.fault}")
        if not isinstance(value := copy.fields.get(name), str) or not value.strip():
            raise ValueError(f"{path} in Vault has no text in its field {name!r}")
        return value.strip()

    async def wait_for(self, *holders: object, seconds: float = LONGEST_WAIT) -> None:
        """Until the secrets in these resources have been read; without any, until all have."""
        self._catch_up()
        paths = _paths_in(holders) if holders else self._awaited
        if readings := {self._awaited[each] for each in paths if each in self._awaited}:
            await asyncio.wait(readings, timeout=seconds)

    def read_again(self, holder: object) -> None:
        """A provider has refused a secret of this resource, which may have been rotated."""
        for path in _paths_in(holder):
            copy = self._copies.get(path)
            if copy and not copy.fault and monotonic() - copy.hurried_at > _SOONEST_REREAD:
                copy.hurried_at = monotonic()
                self._awaited[path] = self._start_reading(path, copy)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_token())
            while True:
                self._catch_up()
                for path, copy in self._copies.items():
                    if copy.due <= monotonic():
                        self._start_reading(path, copy)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK):
                        await self._mirror.changed(self._seen)

    async def close(self) -> None:
        readings = [each.reading for each in self._copies.values() if each.reading]
        for reading in readings:
            reading.cancel()
        await asyncio.gather(*readings, return_exceptions=True)
        await self._client.close()

    async def _keep_token(self) -> None:
        said = ""
        while True:
            try:
                await self._client.token()
                said = ""
            except Exception as error:
                if said != (said := _words(error)):
                    log.warning("no token for Vault", cause=said)
            await asyncio.sleep(min(_RETRY_AFTER, self._refresh) if said else _TICK)

    def _catch_up(self) -> None:
        if (catalog := self._mirror.catalog) is self._seen:
            return
        self._seen, wanted = catalog, set[str]()
        for workspace, paths in self._named(catalog):
            allowed = sources_of(catalog, workspace).vault
            wanted.update(each for each in paths if is_within(each, allowed))
        for path in self._copies.keys() - wanted:
            self._awaited.pop(path, None)
            if reading := self._copies.pop(path).reading:
                reading.cancel()
        for path in wanted - self._copies.keys():
            copy = self._copies[path] = _Copy()
            self._awaited[path] = self._start_reading(path, copy)

    def _named(self, catalog: Catalog) -> Iterator[tuple[str, Iterable[str]]]:
        for scope in catalog.all_scopes():
            if (paths := self._in_scope.get(scope)) is None:
                paths = self._in_scope[scope] = set(_paths_in(_holders_in(scope)))
            yield scope.workspace, paths
        for (workspace, _), resource in (*catalog.webhooks.items(), *catalog.issuers.items()):
            yield workspace, _paths_in(resource)

    def _start_reading(self, path: str, copy: _Copy) -> asyncio.Task[None]:
        if copy.reading is None:
            copy.reading = asyncio.create_task(self._read(path, copy))
        return copy.reading

    async def _read(self, path: str, copy: _Copy) -> None:
        fault = ""
        try:
            async with self._slots:
                copy.fields = await self._client.read(path)
        except VaultRefused as refusal:
            copy.fields, fault = None, str(refusal)
        except Exception as error:
            fault = _words(error)
        if fault and fault != copy.fault:
            is_kept = copy.fields is not None
            log.warning("a secret cannot be read from Vault", path=path, cause=fault, kept=is_kept)
        pause = min(_RETRY_AFTER, self._refresh) if fault else self._refresh
        copy.fault, copy.due, copy.reading = fault, monotonic() + pause, None
        self._awaited.pop(path, None)


def _words(error: Exception) -> str:
    """Any other error could quote the answer that caused it."""
    is_own = isinstance(error, VaultDown | VaultRefused)
    return str(error) if is_own else f"Vault's answer cannot be read ({type(error).__name__})"


def _holders_in(scope: Scope) -> Sequence[object]:
    servers = (t.endpoint.spec.mcp for entry in scope.entries() for t in entry.targets)
    return [
        *(each.spec for each in scope.credentials.values()),
        *(each.mcp for each in scope.resources.values() if isinstance(each, Source)),
        *(each.env for each in servers if each and each.env),
    ]


def _paths_in(value: object) -> Iterator[str]:
    if isinstance(value, Secret | McpVariable):
        if value.vault:
            yield value.vault.partition("#")[0]
    elif isinstance(value, BaseModel):
        yield from _paths_in(vars(value))
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(each)
