"""The client's methods for operators, admins and trusted applications."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_reach import jsontext
from agent_reach.connection import Connection
from agent_reach.durations import set_seconds
from agent_reach.errors import ReachError, Reason, Violation
from agent_reach.messages import to_plain
from agent_reach.v1 import connection_pb2, executor_pb2
from agent_reach.v1 import registry_pb2 as pb

if TYPE_CHECKING:
    from agent_reach.resources import Model

_LONGEST_APPLY = 300.0

Changes = list[dict[str, Any]]


def document_of(stored: pb.StoredResource) -> dict[str, Any]:
    """A resource as a file would hold it."""
    body = to_plain(stored.resource, only_set=True)
    return (
        {
            "kind": "Workflow" if stored.resource.capability.steps else "Capability",
            **body["capability"],
        }
        if "capability" in body
        else body.get("json", {})
    )


def add_documents(request: pb.ApplyRequest, documents: Iterable[object]) -> None:
    for document in documents:
        request.resources.add(json=jsontext.encode(document).decode())


def _stated(model: "Model") -> dict[str, Any]:
    """The document, with an explicit `enabled=True` kept: only that enables a disabled card."""
    return model.document() | model.model_dump(include={"enabled"}, exclude_unset=True)


class Management:
    """A method that changes something returns once every executor serves the change."""

    connection: Connection

    async def apply(
        self,
        resources: Iterable["Mapping[str, Any] | Model"],
        *,
        dry_run: bool = False,
        origins: Sequence[str] = (),
        prune: Iterable[str] = (),
        probe: bool = False,
    ) -> Changes:
        """Apply resources, all or none, and wait for the cards of each new or changed Source.

        `origins` says where each comes from. All else from an origin in `prune` is removed.
        With `probe`, nothing is applied unless each new or changed card passes its probe.
        If a Source cannot be read, this raises UNAVAILABLE with a violation at its position. All
        is applied even so, and Reach keeps trying.
        """
        request = pb.ApplyRequest(dry_run=dry_run, prune=prune, probe=probe)
        add_documents(request, (e if isinstance(e, Mapping) else _stated(e) for e in resources))
        for resource, origin in zip(request.resources, origins, strict=False):
            resource.origin = origin
        return await self._served(
            await self.connection.call(request, pb.ApplyResponse, timeout=_LONGEST_APPLY)
        )

    async def get(self, name: str, *, kind: str = "Capability", env: str = "") -> dict[str, Any]:
        request = pb.GetRequest(kind=kind, name=name, env=env)
        return document_of((await self.connection.call(request, pb.GetResponse)).resource)

    async def delete(self, name: str, *, kind: str = "Capability", env: str = "") -> Changes:
        """Remove a resource. With the kind ApiKey and a key's id, this revokes the key."""
        request = pb.DeleteRequest(kind=kind, name=name, env=env)
        return await self._served(await self.connection.call(request, pb.DeleteResponse))

    async def history(
        self, name: str, *, kind: str = "Capability", env: str = ""
    ) -> list[dict[str, Any]]:
        """A resource's changes, newest first."""
        request = pb.HistoryRequest(kind=kind, name=name, env=env)
        return [
            to_plain(version.resource, but="resource")
            | to_plain(version, but="resource")
            | {"document": document_of(version.resource)}
            for version in (await self.connection.call(request, pb.HistoryResponse)).versions
        ]

    async def diff(
        self,
        name: str,
        *,
        kind: str = "Capability",
        env: str = "",
        from_change: int = 0,
        to_change: int = 0,
    ) -> dict[str, Any]:
        """How two versions differ; by default, the one before and the current one."""
        request = pb.DiffRequest(
            kind=kind, name=name, env=env, from_change=from_change, to_change=to_change
        )
        return to_plain(await self.connection.call(request, pb.DiffResponse))

    async def rollback(
        self, name: str, *, kind: str = "Capability", env: str = "", to_change: int = 0
    ) -> Changes:
        """Restore an earlier version; by default, the one before."""
        request = pb.RollbackRequest(kind=kind, name=name, env=env, to_change=to_change)
        return await self._served(await self.connection.call(request, pb.RollbackResponse))

    async def promote(self, name: str, *, env: str = "") -> Changes:
        """Send unpinned calls to `name@major`."""
        return await self._served(
            await self.connection.call(pb.PromoteRequest(name=name, env=env), pb.PromoteResponse)
        )

    async def sync(self, name: str, *, env: str = "", adopt: bool = False) -> dict[str, Any]:
        """Read a Source's description now: `changes` made, those `pending`, `notes` and `status`.

        `flags` names suspect text in the cards that are served.
        `adopt` takes the changes that were last shown. Raises UNAVAILABLE if it cannot be read.
        """
        sync = await self._sync(executor_pb2.SyncSourceRequest(name=name, env=env, adopt=adopt))
        return to_plain(sync)

    async def create_api_key(self, principal: str, *, env: str = "", ttl: float = 0.0) -> str:
        request = pb.CreateApiKeyRequest(principal=principal, env=env)
        set_seconds(request.ttl, ttl)
        created = await self.connection.call(request, pb.CreateApiKeyResponse)
        await self.connection.settle(created.revision)
        return created.api_key

    async def rotate_api_key(self, key_id: str, *, grace: float = 3600.0) -> str:
        """A new key like the old one, which works on for `grace` seconds."""
        request = pb.RotateApiKeyRequest(id=key_id)
        set_seconds(request.grace, grace)
        rotated = await self.connection.call(request, pb.RotateApiKeyResponse)
        await self.connection.settle(rotated.revision)
        return rotated.api_key

    async def set_secret(self, name: str, value: str) -> Changes:
        """Store a secret for `{secret: NAME}`. It cannot be read back."""
        request = executor_pb2.SetSecretRequest(name=name, value=value)
        stored = await self.connection.call(request, executor_pb2.SetSecretResponse)
        return await self._secret_served(name, "updated" if stored.replaced else "created")

    async def delete_secret(self, name: str) -> Changes:
        request = executor_pb2.DeleteSecretRequest(name=name)
        await self.connection.call(request, executor_pb2.DeleteSecretResponse)
        return await self._secret_served(name, "deleted")

    async def secrets(self, name: str = "", *, executor: str | None = None) -> list[dict[str, Any]]:
        """Names, authors and times. `fault` says why an executor cannot decrypt one."""
        request = executor_pb2.ListSecretsRequest(name=name)
        listed = await self.connection.call(
            request, executor_pb2.ListSecretsResponse, address=executor
        )
        return [to_plain(each) for each in listed.secrets]

    async def connect(
        self,
        credential: str,
        *,
        token: str | None = None,
        env: str = "",
        end_user: str = "",
        principal: str = "",
        vouch: bool = False,
    ) -> dict[str, Any]:
        """Store a person's `token` for a personal Credential, or get the `url` where they connect.

        The person is the caller's own, unless an admin or a trusted application names another. That
        one's link, and an admin's own with `vouch`, needs no sign-in and works once.
        """
        request = connection_pb2.ConnectRequest(
            credential=credential,
            token=token,
            env=env,
            end_user=end_user,
            principal=principal,
            vouch=vouch,
        )
        response = await self.connection.call(request, connection_pb2.ConnectResponse)
        if token is not None:
            await self._connections_served(end_user, principal)
        return to_plain(response)

    async def connections(
        self,
        credential: str = "",
        *,
        env: str = "",
        end_user: str = "",
        principal: str = "",
        everyone: bool = False,
    ) -> list[dict[str, Any]]:
        """Whether a person is `connected` to each personal Credential; or who is, of `everyone`."""
        request = connection_pb2.ListConnectionsRequest(
            credential=credential,
            env=env,
            end_user=end_user,
            principal=principal,
            everyone=everyone,
        )
        found: list[dict[str, Any]] = []
        while True:
            page = await self.connection.call(request, connection_pb2.ListConnectionsResponse)
            found += map(to_plain, page.connections)
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    async def disconnect(
        self,
        credential: str = "",
        *,
        env: str = "",
        end_user: str = "",
        principal: str = "",
        everything: bool = False,
    ) -> dict[str, Any]:
        """End one connection, or with `everything` all of a person's and their clients' logins."""
        request = connection_pb2.DisconnectRequest(
            credential=credential, env=env, end_user=end_user, principal=principal, all=everything
        )
        response = await self.connection.call(request, connection_pb2.DisconnectResponse)
        await self._connections_served(end_user, principal)
        return to_plain(response)

    async def open_session(
        self,
        agent: str,
        *,
        task: str = "",
        end_user: str = "",
        subject_token: str = "",
        env: str = "",
        ttl: float = 0.0,
        grants: Sequence[Mapping[str, Any]] = (),
        budget: float | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> str:
        """The agent's token. A grant has `capabilities`, `calls`, `ttl` and `scopes`."""
        request = pb.OpenSessionRequest(
            agent=agent,
            task=task,
            end_user=end_user,
            subject_token=subject_token,
            env=env,
            budget=budget,
            arguments=jsontext.encode(arguments or {}).decode(),
        )
        set_seconds(request.ttl, ttl)
        for grant in grants:
            # Protobuf would take one name for a list of letters, and `*` among them grants all.
            fields = {k: [v] if isinstance(v, str) else v for k, v in grant.items() if k != "ttl"}
            set_seconds(request.grants.add(**fields).ttl, grant.get("ttl", 0.0))
        return (await self.connection.call(request, pb.OpenSessionResponse)).token

    async def _connections_served(self, end_user: str, principal: str) -> None:
        """An executor that lists a person's connections drops its copies. Any other does in 2 s."""
        request = connection_pb2.ListConnectionsRequest(end_user=end_user, principal=principal)
        listed = connection_pb2.ListConnectionsResponse
        with suppress(ReachError):
            members = await self.connection.members()
            executors = [each.address for each in members if "executor" in each.services]
            for address in executors if executors[1:] else ():
                with suppress(ReachError):
                    await self.connection.call(request, listed, address=address, timeout=2.0)

    async def _secret_served(self, name: str, action: str) -> Changes:
        """An executor that lists its secrets has first read the change."""
        change = pb.Change(kind="Secret", name=name, action=action)
        try:
            members = await self.connection.members()
        except ReachError:
            members = []
            change.warnings.append("The registry is down, so other executors have it in 2 s.")
        for address in (each.address for each in members if "executor" in each.services):
            try:
                faults = [each["fault"] for each in await self.secrets(name, executor=address)]
            except ReachError as error:
                faults = [f"the change is not confirmed. {error.message.rstrip('.')}"]
            change.warnings.extend(f"At {address}, {each}." for each in faults if each)
        return [to_plain(change)]

    async def _served(
        self,
        response: pb.ApplyResponse | pb.DeleteResponse | pb.RollbackResponse | pb.PromoteResponse,
    ) -> Changes:
        await self.connection.settle(response.revision)
        if isinstance(response, pb.ApplyResponse | pb.RollbackResponse) and response.unread:
            await self._read_sources(response)
        return [to_plain(change) for change in response.changes]

    async def _read_sources(self, response: pb.ApplyResponse | pb.RollbackResponse) -> None:
        """Adds what came of each reading to the response."""
        faults = []
        for position in response.unread:
            change = response.changes[position]
            request = executor_pb2.SyncSourceRequest(
                name=change.name, env=change.env, if_unread=True
            )
            try:
                sync = await self._sync(request)
            except ReachError as error:
                message = f"{error.message} All is applied, and Reach keeps trying."
                faults.append(Violation(f"/{position}", message))
                continue
            change.warnings.extend([*(f"Skipped {s}" for s in sync.status.skipped), *sync.notes])
            change.warnings.extend(f"Flagged {each}" for each in sync.flags)
            if sync.status.pending:
                change.warnings.append(
                    f"Changes to {sync.status.pending} of its cards wait for review; "
                    f"see `reach sync {change.name}`."
                )
            response.changes.extend(sync.changes)
        if faults:
            message = " ".join(each.message for each in faults)
            raise ReachError(Reason.UNAVAILABLE, message, violations=faults)

    async def _sync(self, request: executor_pb2.SyncSourceRequest) -> pb.SourceSync:
        response = await self.connection.call(
            request, executor_pb2.SyncSourceResponse, timeout=_LONGEST_APPLY
        )
        if fault := response.sync.status.fault:
            message = f"The Source {request.name} cannot be read: {fault.rstrip('.')}."
            raise ReachError(Reason.UNAVAILABLE, message)
        await self.connection.settle(response.revision)
        return response.sync
