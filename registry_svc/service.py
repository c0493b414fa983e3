"""The registry, free of any transport."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from agent_reach.connection import Connection
from agent_reach.durations import set_seconds, to_seconds
from agent_reach.errors import ReachError, Reason
from agent_reach.resources import Role, Source
from agent_reach.v1 import capability_pb2
from agent_reach.v1 import registry_pb2 as pb
from reach_core.access.api_keys import key_id, new_key
from reach_core.access.rpcs import PROVIDERS, SERVICES, require, require_role
from reach_core.catalog.caller import Caller
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Catalog
from reach_core.catalog.records import NONE, Key, Kind, Stored
from reach_core.catalog.sources import settings_of
from reach_core.serving.paging import page
from registry_svc import history, lookup
from registry_svc.api_keys import key_record, rotation
from registry_svc.apply import (
    ChangePlan,
    plan_apply,
    plan_delete,
    plan_promote,
    plan_rollback,
    require_manager,
)
from registry_svc.differences import differences
from registry_svc.examples import plan_examples, remove_with_cards
from registry_svc.housekeeping import run_housekeeping
from registry_svc.leases import DEFAULT_TTL, HeldLease, Leases
from registry_svc.probing import probe_plan
from registry_svc.pruning import note_origins, pruned_keys
from registry_svc.sessions import open_session
from registry_svc.source_sync import plan_enrich_fault, plan_sync, read_state, status_of
from registry_svc.spelling import check_bound_env
from registry_svc.store import Store, Writes
from registry_svc.submissions import Submission, read_submissions
from registry_svc.watch import StoreFeed

# More documents than this are checked in a thread, so that the process goes on serving.
_INLINE_DOCUMENTS = 32
_ROTATION_GRACE = 3600.0
_WATCHED_KINDS = {Kind.CAPABILITY, Kind.INSTANCE, Kind.VERDICT}


class RegistryService:
    def __init__(self, store: Store, mirror: Mirror, connection: Connection) -> None:
        self._connection = connection
        self._store = store
        self._mirror = mirror
        self._leases = Leases(store, mirror)

    async def run(self, *, compact_etcd: bool) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._leases.withdraw_unauthorized())
            tasks.create_task(run_housekeeping(self._store, compact=compact_etcd))

    async def apply(self, caller: Caller, request: pb.ApplyRequest) -> pb.ApplyResponse:
        require(caller, "Apply")
        documents = [
            each.capability if each.HasField("capability") else each.json
            for each in request.resources
        ]
        submissions = await _read(caller, documents)

        def make_plan(catalog: Catalog) -> ChangePlan:
            view = self._store.view
            gone = pruned_keys(view, caller, submissions, set(request.prune))
            plan = plan_apply(view, catalog, caller, submissions, set(gone))
            note_origins(plan, view, submissions, [each.origin for each in request.resources])
            return (
                remove_with_cards(plan_delete(view, catalog, caller, gone, plan), view, catalog)
                if gone
                else plan
            )

        is_heavy = bool(request.prune) or any(each.key.kind == Kind.SOURCE for each in submissions)
        if request.probe:  # between two plans, so that a slow provider holds up no other change
            draft = await self._change(caller, make_plan, dry_run=True, is_heavy=is_heavy)
            await probe_plan(self._connection, *draft, [each.key for each in submissions])
        plan, revision = await self._change(
            caller, make_plan, dry_run=request.dry_run, is_heavy=is_heavy
        )
        response = pb.ApplyResponse(changes=plan.changes, revision=revision)
        if not request.dry_run:
            response.unread.extend(self._unread([each.key for each in submissions]))
        for key, stored in plan.writes.items() if request.return_records else ():
            response.records.add(key=str(key), json="" if stored.deleted else stored.encode())
        return response

    async def get(self, caller: Caller, request: pb.GetRequest) -> pb.GetResponse:
        require(caller, "Get")
        keys = self._find(await self._catalog(), caller, request)
        resource = self._present(keys[0])
        majors = [key.name for key in keys if key.kind == Kind.CAPABILITY]
        return pb.GetResponse(resource=resource, majors=majors)

    async def list(self, caller: Caller, request: pb.ListRequest) -> pb.ListResponse:
        require(caller, "List")
        kind, catalog = lookup.managed_kind(caller, request.kind), await self._catalog()
        view = self._store.view
        keys = {str(key): key for key in lookup.keys_of(view, catalog, caller, kind, request.env)}
        resources, token = page(
            keys,
            request.page_size,
            request.page_token,
            self._present,
        )
        return pb.ListResponse(resources=resources, next_page_token=token)

    async def delete(self, caller: Caller, request: pb.DeleteRequest) -> pb.DeleteResponse:
        require(caller, "Delete")

        def make_plan(catalog: Catalog) -> ChangePlan:
            view, keys = self._store.view, self._find(catalog, caller, request)
            return remove_with_cards(plan_delete(view, catalog, caller, keys), view, catalog)

        plan, revision = await self._change(caller, make_plan)
        return pb.DeleteResponse(changes=plan.changes, revision=revision)

    async def history(self, caller: Caller, request: pb.HistoryRequest) -> pb.HistoryResponse:
        require(caller, "History")
        return history.describe(*await self._versions(caller, request))

    async def diff(self, caller: Caller, request: pb.DiffRequest) -> pb.DiffResponse:
        require(caller, "Diff")
        key, versions = await self._versions(caller, request)
        old = history.pick(key, versions, request.from_change)
        new = history.pick(key, versions, request.to_change or versions[-1].change)
        lines = differences(old.fields(), new.fields())
        return pb.DiffResponse(from_change=old.change, to_change=new.change, differences=lines)

    async def rollback(self, caller: Caller, request: pb.RollbackRequest) -> pb.RollbackResponse:
        require(caller, "Rollback")
        key, versions = await self._versions(caller, request)
        wanted = history.pick(key, versions, request.to_change)
        latest = next(each for each in reversed(versions) if not each.deleted)
        plan, revision = await self._change(
            caller,
            lambda catalog: plan_rollback(self._store.view, catalog, caller, key, wanted, latest),
            is_heavy=key.kind == Kind.SOURCE,
        )
        unread = self._unread([key])
        return pb.RollbackResponse(changes=plan.changes, revision=revision, unread=unread)

    async def promote(self, caller: Caller, request: pb.PromoteRequest) -> pb.PromoteResponse:
        require(caller, "Promote")
        if "@" not in request.name:
            raise ReachError(Reason.INVALID_REQUEST, "Name the major version, like name@2.")
        card = pb.GetRequest(name=request.name, env=request.env)
        plan, revision = await self._change(
            caller,
            lambda catalog: plan_promote(self._store.view, self._find(catalog, caller, card)[0]),
        )
        return pb.PromoteResponse(changes=plan.changes, revision=revision)

    async def save_examples(
        self, caller: Caller, request: pb.SaveExamplesRequest
    ) -> pb.SaveExamplesResponse:
        require(caller, "SaveExamples")
        submissions = await _read(caller, request.examples)
        plan, revision = await self._change(
            caller,
            lambda catalog: plan_examples(self._store.view, catalog, caller, submissions),
            is_heavy=len(submissions) > _INLINE_DOCUMENTS,
        )
        return pb.SaveExamplesResponse(changes=plan.changes, revision=revision)

    async def create_api_key(
        self, caller: Caller, request: pb.CreateApiKeyRequest
    ) -> pb.CreateApiKeyResponse:
        require(caller, "CreateApiKey")
        key, ttl = new_key(), to_seconds(request.ttl)

        def plan(catalog: Catalog) -> ChangePlan:
            [place] = self._find(
                catalog, caller, pb.GetRequest(kind=Kind.PRINCIPAL, name=request.principal)
            )
            require_manager(caller, place)
            check_bound_env(catalog, caller, request.env)
            holder = catalog.principals.get((place.workspace, place.name))
            if ttl < 0 or (request.env and not (holder and holder.reaches(request.env))):
                raise ReachError(
                    Reason.INVALID_REQUEST,
                    f"A key needs a positive ttl, and an `env` among those of {place.name}.",
                )
            return ChangePlan(
                key_record(caller.workspace, request.principal, key, request.env, ttl)
            )

        _, revision = await self._change(caller, plan)
        return pb.CreateApiKeyResponse(api_key=key, id=key_id(key), revision=revision)

    async def rotate_api_key(
        self, caller: Caller, request: pb.RotateApiKeyRequest
    ) -> pb.RotateApiKeyResponse:
        require(caller, "RotateApiKey")
        key = new_key()
        grace = to_seconds(request.grace) if request.HasField("grace") else _ROTATION_GRACE

        def plan(catalog: Catalog) -> ChangePlan:
            [place] = self._find(catalog, caller, pb.GetRequest(kind=Kind.API_KEY, name=request.id))
            require_manager(caller, place)
            return ChangePlan(rotation(place, catalog.api_keys[place.name][1], key, grace))

        _, revision = await self._change(caller, plan)
        return pb.RotateApiKeyResponse(api_key=key, id=key_id(key), revision=revision)

    async def open_session(
        self, caller: Caller, request: pb.OpenSessionRequest
    ) -> pb.OpenSessionResponse:
        require(caller, "OpenSession")
        check_bound_env(self._mirror.catalog, caller, request.env)
        return open_session(self._mirror.catalog, caller, request, time.time())

    async def register(
        self, caller: Caller, requests: AsyncIterator[pb.RegisterRequest]
    ) -> AsyncIterator[pb.RegisterResponse]:
        require(caller, "Register")
        held = None
        async for request in requests:
            if held is None:
                held = await self._acquire(caller, request)
            elif request.withdraw:
                yield pb.RegisterResponse(revision=await self._leases.withdraw(held))
                return
            elif request.WhichOneof("step"):
                raise ReachError(Reason.INVALID_REQUEST, "A stream holds one registration.")
            else:
                await self._leases.renew(held)
            response = pb.RegisterResponse(revision=held.revision)
            set_seconds(response.heartbeat, held.ttl / 3)
            yield response

    def watch(self, caller: Caller, request: pb.WatchRequest) -> AsyncIterator[pb.WatchResponse]:
        require(caller, "Watch")
        shows = None if Role.SERVICE in caller.roles else partial(_shows, caller)
        return StoreFeed(self._store, shows).watch(request.after_revision)

    async def check_revision(self, caller: Caller) -> pb.CheckRevisionResponse:
        require(caller, "CheckRevision")
        return pb.CheckRevisionResponse(revision=await self._store.sync())

    async def list_members(self, caller: Caller) -> pb.ListMembersResponse:
        require(caller, "ListMembers")
        return pb.ListMembersResponse(
            members=[
                pb.Member(
                    id=each.id,
                    address=each.address,
                    services=each.services,
                    http=each.http,
                    direct_http=each.direct_http,
                )
                for each in (await self._catalog()).running()
            ]
        )

    async def report_health(
        self, caller: Caller, request: pb.ReportHealthRequest
    ) -> pb.ReportHealthResponse:
        require(caller, "ReportHealth")
        probers = (await self._catalog()).running("prober")
        if not probers or probers[0].id != request.member:
            raise ReachError(Reason.CONFLICT, "Only the leading prober reports health.")
        revision = await self._leases.report(request.member, request.reports)
        return pb.ReportHealthResponse(revision=revision)

    async def report_source(
        self, caller: Caller, request: pb.ReportSourceRequest
    ) -> pb.ReportSourceResponse:
        require(caller, "ReportSource")
        key, sync = Key(caller.workspace, request.env, Kind.SOURCE, request.name), pb.SourceSync()

        async def writes() -> Writes:
            nonlocal sync
            records = self._store.view.current
            if request.HasField("enrich_fault"):
                return plan_enrich_fault(records, key, request.enrich_fault)
            plan, sync = await asyncio.to_thread(plan_sync, records, key, request, time.time())
            return plan.writes

        revision = await self._store.change(request.author or f"Source {key.name}", writes)
        return pb.ReportSourceResponse(sync=sync, revision=revision)

    async def forget_registries(self) -> None:
        """End the membership of the processes that ran a registry, which are known to be dead."""
        for member in (await self._catalog()).running("registry"):
            await self._leases.expel(member.id)

    async def _acquire(self, caller: Caller, request: pb.RegisterRequest) -> HeldLease:
        if request.HasField("member"):
            require_role(caller, SERVICES, "Joining as a member")
            member = request.member
            for other in (await self._catalog()).running("executor"):
                if member.stores and other.stores != member.stores:
                    raise ReachError(
                        Reason.CONFLICT,
                        f"The executor at {other.address} keeps its records elsewhere, so one "
                        "write could happen twice. Give both the same REACH_DATABASE and "
                        "REACH_VALKEY, or stop it.",
                    )
            return await self._leases.join(request.member)
        require_role(caller, PROVIDERS, "Registering cards")
        registration = request.registration
        ttl = math.ceil(to_seconds(registration.ttl)) or DEFAULT_TTL
        submissions = await _read(caller, registration.capabilities)
        return await self._leases.register(caller, registration.instance, submissions, ttl)

    async def _versions(
        self, caller: Caller, request: pb.HistoryRequest | pb.DiffRequest | pb.RollbackRequest
    ) -> tuple[Key, Sequence[Stored]]:
        kind, catalog = lookup.managed_kind(caller, request.kind), await self._catalog()
        if kind == Kind.API_KEY:
            raise ReachError(Reason.INVALID_REQUEST, "A key has no versions. Make a new one.")
        view = self._store.view
        key = lookup.find_with_history(view, catalog, caller, kind, request.name, request.env)
        return key, await history.versions_of(self._store, key)

    def _present(self, key: Key) -> pb.StoredResource:
        view = self._store.view
        shown = lookup.present(key, view.stored(key))
        if key.kind == Kind.SOURCE:
            shown.source.CopyFrom(status_of(read_state(view.current, key)))
        return shown

    def _unread(self, keys: Sequence[Key]) -> Sequence[int]:
        """The positions of the Sources that have not been read as they now are."""
        catalog, positions = self._mirror.catalog, []
        for position, key in enumerate(keys):
            if key.kind == Kind.SOURCE:
                source = catalog.scope(key.workspace, key.env).resource(Source, key.name)
                state = read_state(self._store.view.current, key)
                if source and settings_of(source) != state.settings:
                    positions.append(position)
        return positions

    async def _catalog(self) -> Catalog:
        return await self._mirror.reached(self._store.revision)

    async def _change(
        self,
        caller: Caller,
        make_plan: Callable[[Catalog], ChangePlan],
        *,
        dry_run: bool = False,
        is_heavy: bool = False,
    ) -> tuple[ChangePlan, int]:
        """A plan that `is_heavy` may compile thousands of cards, and is made in a thread."""
        plan = ChangePlan()

        async def writes() -> Writes:
            nonlocal plan
            catalog = await self._catalog()
            plan = await asyncio.to_thread(make_plan, catalog) if is_heavy else make_plan(catalog)
            return {} if dry_run else plan.writes

        revision = await self._store.change(caller.principal, writes)
        await self._mirror.reached(revision)
        return plan, revision

    def _find(
        self, catalog: Catalog, caller: Caller, request: pb.GetRequest | pb.DeleteRequest
    ) -> Sequence[Key]:
        kind = lookup.managed_kind(caller, request.kind)
        return lookup.find_keys(self._store.view, catalog, caller, kind, request.name, request.env)


async def _read(
    caller: Caller, documents: Sequence[str | capability_pb2.Capability]
) -> list[Submission]:
    if len(documents) <= _INLINE_DOCUMENTS:
        return read_submissions(caller.workspace, documents)
    return await asyncio.to_thread(read_submissions, caller.workspace, documents)


def _shows(caller: Caller, text: str) -> bool:
    key = Key.parse(text)
    in_reach = key.workspace == caller.workspace and key.env != NONE and caller.reaches(key.env)
    return in_reach and key.kind in _WATCHED_KINDS
