"""The secrets of `reach secret set`: encrypted in the database, and copied into every executor.

A call reads only the copy, so it never waits for the database and outlasts its outages. The copy is
brought up to date by each of the RPCs here, and every `_POLL_INTERVAL`.
"""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from agent_reach.errors import ReachError, Reason, did_you_mean, shorten
from agent_reach.identifiers import NAME_PATTERN
from agent_reach.resources import Workspace
from agent_reach.v1 import executor_pb2 as pb
from executor_svc.credentials.encryption import Keyring
from executor_svc.credentials.secrets import SecretAccess, sources_of
from executor_svc.credentials.vault import Vault
from executor_svc.db import tables
from executor_svc.db.database import Database, StoreUnavailable
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.records import DEFAULT_WORKSPACE, NONE, Key, Kind

MAX_VALUE_BYTES = 64 * 1024
MAX_PER_WORKSPACE = 10_000
_POLL_INTERVAL = 2.0
_columns = tables.secrets.c


class _Row(NamedTuple):
    owner: str
    name: str
    value: str
    author: str
    changed: float
    stamp: int


class SecretStore:
    def __init__(
        self,
        database: Database,
        mirror: Mirror,
        keys: Sequence[str],
        on_change: Callable[[Caller, str, str], None],
        vault: Vault | None = None,
    ) -> None:
        self.vault = vault
        self._on_change = on_change
        self._database = database
        self._mirror = mirror
        self._keys = keys
        self._keyring = "", Keyring(keys, "")
        self._rows: dict[str, dict[str, _Row]] = {}  # by owner and name
        self._version: object = None
        self._refreshing = asyncio.Lock()
        self._access: dict[str, tuple[Workspace | None, SecretAccess]] = {}

    @property
    def keyring(self) -> Keyring:
        if (key := self._mirror.catalog.session_key) != self._keyring[0]:
            self._keyring = key, Keyring(self._keys, key)
        return self._keyring[1]

    def access(self, workspace: str) -> SecretAccess:
        """What a workspace may read. It is the same object until any of that changes."""
        catalog, known = self._mirror.catalog, self._access.get(workspace)
        spec = catalog.workspaces.get(workspace)
        if known is None or known[0] is not spec:
            sources = sources_of(catalog, workspace)
            stored = partial(self._read, self._owner(workspace))
            vault = self.vault.read if self.vault else None
            known = spec, SecretAccess(sources.env, sources.folders, stored, sources.vault, vault)
            self._access[workspace] = known
        return known[1]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            with suppress(StoreUnavailable):
                await self.refresh()

    async def refresh(self) -> None:
        async with self._refreshing:
            version, rows = await self._database.read(partial(_rows_if_changed, self._version))
            if version != self._version:
                self._version, self._rows, self._access = version, rows, {}

    async def set(self, caller: Caller, request: pb.SetSecretRequest) -> pb.SetSecretResponse:
        _require_manager(caller, "SetSecret")
        owner, name, value = self._owner(caller.workspace), request.name, request.value.strip()
        _check(name, value)
        encrypted = self.keyring.encrypt(value, _context(owner, name))
        row = _Row(owner, name, encrypted, caller.principal, time.time(), secrets.randbits(40))

        def replace(connection: Connection) -> bool:
            self._database.lock_and_read_clock(connection)
            existed = _delete(owner, name, connection)
            count = connection.scalar(select(func.count()).where(_columns.owner == owner)) or 0
            if count >= MAX_PER_WORKSPACE:
                message = f"A workspace holds at most {MAX_PER_WORKSPACE:,} secrets. Delete some."
                raise ReachError(Reason.INVALID_REQUEST, message)
            connection.execute(insert(tables.secrets).values(row._asdict()))
            return existed

        existed = await self._database.write(replace)
        self._on_change(caller, name, "replaced" if existed else "set")
        await self.refresh()
        return pb.SetSecretResponse(replaced=existed)

    async def delete(
        self, caller: Caller, request: pb.DeleteSecretRequest
    ) -> pb.DeleteSecretResponse:
        _require_manager(caller, "DeleteSecret")
        owner, name = self._owner(caller.workspace), request.name
        await self.refresh()
        if name not in (known := self._rows.get(owner, {})):
            message = f"There is no secret {shorten(name, 140)!r}.{did_you_mean(name, known)}"
            raise ReachError(Reason.NOT_FOUND, message)
        await self._database.write(partial(_delete, owner, name))
        self._on_change(caller, name, "deleted")
        await self.refresh()
        return pb.DeleteSecretResponse()

    async def list(self, caller: Caller, request: pb.ListSecretsRequest) -> pb.ListSecretsResponse:
        require(caller, "ListSecrets")
        await self.refresh()
        owner, response = self._owner(caller.workspace), pb.ListSecretsResponse()
        for name, row in sorted(self._rows.get(owner, {}).items()):
            if request.name in ("", name):
                listed = response.secrets.add(name=name, author=row.author)
                listed.changed_at.FromMilliseconds(round(row.changed * 1000))
                try:
                    self._read(owner, name)
                except ValueError as error:
                    listed.fault = str(error)
        return response

    def _owner(self, workspace: str) -> str:
        """A workspace that takes the name of a deleted one does not get its secrets."""
        if workspace == DEFAULT_WORKSPACE:
            return workspace
        return f"{workspace}@{self._mirror.born(Key(NONE, NONE, Kind.WORKSPACE, workspace))}"

    def _read(self, owner: str, name: str) -> str:
        if (row := self._rows.get(owner, {}).get(name)) is None:
            raise ValueError(f"the secret {name} is not set; run `reach secret set {name}`")
        try:
            return self.keyring.decrypt(row.value, _context(owner, name))
        except ValueError as error:
            raise ValueError(f"the secret {name} {error}") from None


def _require_manager(caller: Caller, rpc: str) -> None:
    require(caller, rpc)
    if not caller.reaches_all:
        raise ReachError(
            Reason.PERMISSION_DENIED,
            f"A secret serves every environment, and {caller.principal!r} has access to only some.",
        )


def _check(name: str, value: str) -> None:
    # The name is not quoted, since a mistaken one may be the secret itself.
    if not re.fullmatch(NAME_PATTERN, name):
        fault = "A secret's name has up to 128 letters, digits, `_`, `-` and `.`."
    elif not value:
        fault = "The secret is empty."
    elif "\0" in value or len(value.encode()) > MAX_VALUE_BYTES:
        fault = f"A secret is text of at most {MAX_VALUE_BYTES >> 10} KiB, without NUL characters."
    else:
        return
    raise ReachError(Reason.INVALID_REQUEST, fault)


def _context(owner: str, name: str) -> str:
    return f"secret/{owner}/{name}"


def _delete(owner: str, name: str, connection: Connection) -> bool:
    same: ColumnElement[bool] = (_columns.owner == owner) & (_columns.name == name)
    return connection.execute(delete(tables.secrets).where(same)).rowcount > 0


def _rows_if_changed(
    known: object, connection: Connection
) -> tuple[object, dict[str, dict[str, _Row]]]:
    version = tuple(connection.execute(select(func.count(), func.sum(_columns.stamp))).one())
    rows: dict[str, dict[str, _Row]] = {}
    if version != known:
        for found in connection.execute(select(*_columns[_Row._fields])):
            row = _Row(*found)
            rows.setdefault(row.owner, {})[row.name] = row
    return version, rows
