"""The executor, free of any transport."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from time import monotonic, time
from typing import TYPE_CHECKING

import msgspec

from agent_reach.connection import Connection
from agent_reach.errors import ReachError, Reason
from agent_reach.home import Home
from agent_reach.resources import Capability
from agent_reach.resources.credential import Secret
from agent_reach.results import Failure, Result
from agent_reach.v1 import executor_pb2 as pb
from agent_reach.v1.traffic_pb2 import GetTrafficRequest, GetTrafficResponse
from executor_svc.admission.bucket_stores import SqlBuckets, ValkeyBuckets
from executor_svc.admission.cache import ReadCache
from executor_svc.admission.counters import Counters
from executor_svc.admission.gate import Gate
from executor_svc.admission.quotas import Quotas, left_of, left_of_cards
from executor_svc.answers.detecting import DetectionThreads
from executor_svc.call.admitting import Admission
from executor_svc.call.answering import Answering
from executor_svc.call.claiming import Claims
from executor_svc.call.due import DueCalls
from executor_svc.call.handle_arguments import HandleArguments
from executor_svc.call.invalidation import OutdateCachedReads
from executor_svc.call.pipeline import Pipeline
from executor_svc.call.preflight import preflight_response
from executor_svc.call.run_results import RunResults
from executor_svc.call.settling import Settlement
from executor_svc.call.streaming import Items
from executor_svc.call.verification import VerifyDoubtfulWrite
from executor_svc.context import Call, Mode
from executor_svc.credentials.accounts import Accounts
from executor_svc.credentials.connections import ConnectionService
from executor_svc.credentials.credentials import is_personal
from executor_svc.credentials.links import Links
from executor_svc.credentials.personal_tokens import PersonalTokens
from executor_svc.credentials.secret_store import SecretStore
from executor_svc.credentials.secrets import read_secret
from executor_svc.credentials.vault import Vault
from executor_svc.db.connections import SqlConnections
from executor_svc.db.database import Database, StoreUnavailable
from executor_svc.db.grants import SqlGrants
from executor_svc.db.logins import SqlLogins
from executor_svc.db.mail import SqlMail
from executor_svc.delivery.attempt import Attempts
from executor_svc.delivery.failover import Failover
from executor_svc.delivery.sender import Sender
from executor_svc.delivery.target_state import TargetStates
from executor_svc.drafts import faults_of_draft
from executor_svc.egress.guard import EgressGuard
from executor_svc.egress.web import GuardedWeb
from executor_svc.events.log import EventLog
from executor_svc.events.retention import Retention
from executor_svc.events.service import EventService
from executor_svc.guard.memory import ReadMemory
from executor_svc.guard.screening import Screen
from executor_svc.guard.stages import Guard
from executor_svc.learning.learner import Learner
from executor_svc.learning.service import LearningService
from executor_svc.ledger.owners import Owner
from executor_svc.ledger.resumer import Resumer
from executor_svc.ledger.row import Row
from executor_svc.ledger.service import LedgerService
from executor_svc.ledger.writer import Ledger
from executor_svc.notices.ended_calls import EndedCalls
from executor_svc.notices.service import NoticeService
from executor_svc.observer import Observer
from executor_svc.obstacles import Obstacles
from executor_svc.probes import Pinger, probe
from executor_svc.queues.service import QueueService
from executor_svc.results.service import ResultService
from executor_svc.runs.programs.calls import Services
from executor_svc.runs.programs.driver import Programs
from executor_svc.runs.runner import Runner
from executor_svc.settings import ExecutorSettings, VaultSettings
from executor_svc.sources.service import SourceService
from executor_svc.tasks import OwnedTasks
from executor_svc.telemetry.metrics import CallMeter
from executor_svc.telemetry.spans import Spans
from executor_svc.usage.service import UsageService
from reach_core.access.decision import WRITE_WINDOW
from reach_core.access.identity import caller_of
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller, CallerIdentity
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Scope, Target
from reach_core.executor_api import PLAIN, Budget, Invocation, Remaining, View
from reach_core.expressions import selection
from reach_core.loop_lag import LoopLag

if TYPE_CHECKING:
    from reach_core.telemetry.otlp import Tracer

MAX_BATCH = 100
_CLEANUP_INTERVAL = 10.0


class ExecutorService:
    def __init__(
        self,
        settings: ExecutorSettings,
        mirror: Mirror,
        home: Home,
        *,
        loopback_only: bool,
        registry: Connection,
        member_id: str,
        public_url: str,
        tracer: "Tracer | None" = None,
    ) -> None:
        url = settings.database.get_secret_value() if settings.database else None
        self.database = Database(url or home.path / "records.sqlite")
        self._mirror = mirror
        self.public_url = public_url
        valkey = settings.valkey.get_secret_value() if settings.valkey else None
        self._quota_store = "valkey" if valkey else "sql"
        self._guard = EgressGuard(mirror, url, valkey, loopback_only=loopback_only)
        self._log = EventLog(self.database)
        self._vault = None
        if (vault := VaultSettings()).url:
            vault.check()
            self._vault = Vault(vault, mirror)
        self.secrets = SecretStore(
            self.database, mirror, settings.encryption_keys, self._log.secret_changed, self._vault
        )
        self.logins = SqlLogins(self.database)
        self.grants = SqlGrants(self.database)
        self.web = GuardedWeb(self._guard)
        rows, changed = SqlConnections(self.database), self._log.connection_changed
        tokens = PersonalTokens(
            rows,
            self.secrets,
            lambda row: changed(row, "refused", ""),
            lambda stored: self.connections.revoke(stored),
        )
        self.accounts = Accounts(tokens, Links(mirror, public_url), self.web)
        self.connections: ConnectionService = ConnectionService(
            mirror, rows, self.accounts, self.secrets, self.logins, self.grants, changed
        )
        self._sender = Sender(self._guard, mirror, self.secrets, self.accounts)
        self._counters = Counters(
            mirror,
            SqlBuckets(self.database),
            ValkeyBuckets(valkey, self._guard.protect) if valkey else None,
        )
        self.sources = SourceService(mirror, self._sender, registry, member_id, self.invoke)
        self._lag = LoopLag()
        self._targets = TargetStates(mirror)
        self._pinger = Pinger(self._sender, self._guard, self._targets, self._lag)
        self._obstacles = Obstacles(mirror, self._counters, self._targets, self.accounts)
        self._ledger = Ledger(self.database)
        self._owner = Owner(home.path / "executors")
        self._tasks = OwnedTasks()
        self._gate = Gate(mirror, lambda: self._ledger.backlog)
        self.meter = CallMeter(self._targets, self._ledger, self._log, self._gate, mirror)
        self._detecting = DetectionThreads()
        memory = ReadMemory(self.database, lambda: self.secrets.keyring)
        self.guard = Guard(mirror, memory, Screen(self._detecting))
        self.results = ResultService(self.database, mirror, self.guard.memory.mark)
        for_programs = Services(
            mirror,
            self._ledger,
            self._tasks,
            lambda read: self._gate.run(read, self.pipeline.run),
            lambda step, subject_token: self.pipeline.resume(step, subject_token),
        )
        self.programs = Programs(for_programs, self._owner)
        self.pipeline: Pipeline = self._make_pipeline(
            Spans(tracer, self.meter) if tracer else self.meter
        )
        self._answering = Answering(self._gate, self.pipeline, self.results)
        due, driving = DueCalls(mirror, self._ledger, self.pipeline), self.pipeline.runner.driving
        self._resumer = Resumer(self._ledger, self._owner, self._tasks, due.handle_due, driving)
        self.ledger_service = LedgerService(self._ledger, self._resumer, due.outdate_reads)
        self.events = EventService(self.database, self._log)
        self.usage = UsageService(self.database, self._log)
        self.learning = LearningService(self.database)
        self.learner = Learner(self.database, mirror, member_id)
        self.notices = NoticeService(mirror, self._guard, self.secrets)
        self.ended_calls = EndedCalls(self.database)
        self.mail = SqlMail(self.database)
        self._queues = QueueService(mirror, self._guard, self._sender.credentials, self)

    def _make_pipeline(self, observer: Observer) -> Pipeline:
        mirror, ledger, counters = self._mirror, self._ledger, self._counters
        check_room, cache = self.programs.workers.check_room, ReadCache(counters)
        admission = Admission(
            mirror, ledger.large_arguments, self.accounts, self._detecting, check_room
        )
        claims = Claims(admission, ledger, self._owner, self._tasks)
        attempts = Attempts(self._sender, self._lag, lambda: counters.executors)

        def run(call: Call) -> Awaitable[Result]:
            return self.pipeline.run(call)

        return Pipeline(
            HandleArguments(mirror, self.results, ledger.large_arguments),
            admission,
            self.guard,
            claims,
            cache,
            Quotas(mirror, counters),
            Failover(mirror, attempts, self._targets, observer),
            Runner(ledger, self._tasks, self.programs, RunResults(mirror, self.guard, run)),
            Settlement(ledger, claims, self._log, observer),
            checks=[OutdateCachedReads(cache), VerifyDoubtfulWrite()],
            observer=observer,
        )

    @property
    def stores(self) -> str:
        return f"{self.database.id}+{self._quota_store}"

    def read_secret(self, workspace: str, secret: Secret) -> str:
        return read_secret(secret, self.secrets.access(workspace))

    async def open(self) -> None:
        await self.database.open()
        await self.secrets.refresh()
        if self._vault:
            await self._vault.wait_for()
        await self._resumer.expire_dead_owners()
        await self._counters.sync()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._lag.run())
            tasks.create_task(self._log.run())
            tasks.create_task(Retention(self.database).run(self._mirror))
            tasks.create_task(self.guard.memory.run())
            tasks.create_task(self.usage.run())
            tasks.create_task(self.learner.run())
            tasks.create_task(self._guard.run())
            tasks.create_task(self.secrets.run())
            if self._vault:
                tasks.create_task(self._vault.run())
            tasks.create_task(self.connections.run())
            tasks.create_task(self._counters.run())
            tasks.create_task(self._resumer.run())
            tasks.create_task(self.sources.run())
            tasks.create_task(self._queues.run())
            while True:
                await asyncio.sleep(_CLEANUP_INTERVAL)
                self._targets.forget_idle(monotonic())
                await self.programs.workers.stop_if_idle()
                with suppress(StoreUnavailable):
                    await self._ledger.large_arguments.forget_ended()
                    await self.results.store.forget_expired()
                    await self.guard.memory.forget_old()

    async def close(self) -> None:
        self.programs.is_stopping = True
        await self._tasks.finish()
        await self.programs.workers.stop_if_idle(0)
        await self.accounts.tokens.close()
        await self._ledger.flush_retries()
        await self._log.flush()
        await self.guard.memory.flush()
        self._detecting.close()
        await self._counters.close()
        await self._pinger.close()
        await self._sender.close()
        await self.notices.close()
        await self.web.close()
        if self._vault:
            await self._vault.close()
        await self.mail.close()
        self.results.close()
        await self.database.close()
        self._owner.close()

    async def invoke(self, caller: Caller, call: Invocation, *, by_grpc: bool = False) -> Result:
        require(caller, "Invoke")
        return await self._answering.answer(Call(caller, call), by_grpc=by_grpc)

    async def invoke_batch(
        self,
        caller: Caller,
        calls: Sequence[Invocation],
        take: Callable[[int, Result], Awaitable[None]],
    ) -> None:
        """`take` gets each result with its position as soon as it is there, so none pile up."""
        require(caller, "InvokeBatch")
        if not 0 < len(calls) <= MAX_BATCH:
            raise ReachError(Reason.INVALID_REQUEST, f"A batch holds 1 to {MAX_BATCH} calls.")
        batch = [Call(caller, call) for call in calls]
        ids = {call.id for call in batch}
        for call in batch:
            call.batch = ids

        async def run(position: int, call: Call) -> None:
            await take(position, await self._answering.answer(call, by_grpc=True))

        try:
            await asyncio.gather(*(run(*each) for each in enumerate(batch)))
        except asyncio.CancelledError:
            for call in batch:  # the caller will not get the results of finished calls either
                self.pipeline.claims.hang_up(call)
            raise

    def invoke_stream(
        self, caller: Caller, invocation: Invocation, window: float
    ) -> AsyncGenerator[Items, None]:
        require(caller, "InvokeStream")
        return self._answering.stream(Call(caller, invocation), window)

    async def preflight(self, caller: Caller, call: Invocation) -> pb.PreflightResponse:
        require(caller, "Preflight")
        dry = Call(caller, call, Mode.DRY)
        return preflight_response(dry, await self.pipeline.run(dry), self._mirror.catalog)

    async def result_of(
        self, caller: Caller, call_id: str, wait: float = 0.0, view: View = PLAIN
    ) -> Result:
        return (await self.get_call(caller, call_id, wait, view))[1]

    async def get_call(
        self, caller: Caller, call_id: str, wait: float, view: View
    ) -> tuple[Row, Result]:
        if view.select:
            selection(view.select)
        row, result = await self.ledger_service.result_of(caller, call_id, wait, view.source)
        if result.returns:
            await self.guard.memory.mark(caller, row.capability, result.returns, row.id)
        return row, await self.results.present(caller, row.capability, result, view)

    async def call_off(self, caller: Caller, call_id: str, view: View = PLAIN) -> Result:
        await self.ledger_service.call_off_own(caller, call_id)
        return await self.result_of(caller, call_id, 0.0, view)

    async def cancel(self, caller: Caller, request_id: str) -> None:
        await self.ledger_service.cancel(caller, request_id)

    async def quotas_left(
        self, caller: Caller, budgets: Sequence[Budget]
    ) -> list[dict[str, Remaining]]:
        require(caller, "GetUsage")
        if not all(caller.reaches(each.env) for each in budgets):
            raise ReachError(Reason.PERMISSION_DENIED, "A quota is of an environment out of reach.")
        return await left_of(self._counters, caller.workspace, budgets)

    async def rate_limits_left(
        self, caller: Caller, cards: Sequence[Capability]
    ) -> list[Remaining]:
        require(caller, "GetUsage")
        if not all(caller.reaches(each.env) for each in cards):
            raise ReachError(Reason.PERMISSION_DENIED, "A card is of an environment out of reach.")
        return await left_of_cards(self._counters, caller.workspace, cards)

    async def obstacles(
        self, caller: Caller, env: str, names: Sequence[str]
    ) -> dict[str, ReachError]:
        require(caller, "Preflight")
        return await self._obstacles.of(caller, env, names)

    async def get_obstacles(
        self, caller: Caller, request: pb.GetObstaclesRequest
    ) -> pb.GetObstaclesResponse:
        require(caller, "GetObstacles")
        try:
            origin = msgspec.json.decode(request.caller, type=CallerIdentity)
        except msgspec.DecodeError as error:
            raise ReachError(Reason.INVALID_REQUEST, f"`caller` cannot be read: {error}") from None
        asker = caller_of(self._mirror.catalog, origin, time())
        found = await self.obstacles(asker, request.env, request.names)
        return pb.GetObstaclesResponse(
            obstacles={name: Failure.of(each).to_proto() for name, each in found.items()},
            is_cut_off=self._mirror.silence() > WRITE_WINDOW,
        )

    def get_traffic(self, caller: Caller, request: GetTrafficRequest) -> GetTrafficResponse:
        require(caller, "GetTraffic")
        return self._targets.traffic(request, monotonic())

    async def probe(self, caller: Caller, request: pb.ProbeRequest) -> pb.ProbeResponse:
        require(caller, "Probe")
        catalog, ref = self._mirror.catalog, request.target
        if (target := catalog.target(ref)) is None:
            raise ReachError(Reason.NOT_FOUND, "This executor does not know that target.")
        return await self._check(catalog.scope(ref.workspace, ref.env), target, request.business)

    async def probe_draft(
        self, caller: Caller, request: pb.ProbeDraftRequest
    ) -> pb.ProbeDraftResponse:
        require(caller, "ProbeDraft")

        def check(scope: Scope, target: Target) -> Awaitable[pb.ProbeResponse]:
            return self._check(scope, target, bool(target.card.spec.probe), is_draft=True)

        live = await self._mirror.reached(request.revision)
        records = {each.key: each.json for each in request.records}
        return pb.ProbeDraftResponse(faults=await faults_of_draft(live, records, check))

    async def _check(
        self, scope: Scope, target: Target, business: bool, *, is_draft: bool = False
    ) -> pb.ProbeResponse:
        # A probe has nobody's account, and what a stranger is told proves nothing.
        if not business or is_personal(scope, target):
            return await self._pinger.ping(scope, target, is_draft=is_draft)
        if not target.card.is_read and self._mirror.silence() > WRITE_WINDOW:
            raise ReachError(Reason.UNAVAILABLE, "Writes are stopped until the registry is back.")
        try:
            return await probe(self._sender, self._log, self._lag, scope, target)
        finally:
            spec = target.card.spec.probe
            if target.card.invalidates and spec and not spec.dry_run:
                await self.pipeline.cache.invalidate(scope, target.card.invalidates)

    async def await_revision(
        self, caller: Caller, request: pb.AwaitRevisionRequest
    ) -> pb.AwaitRevisionResponse:
        require(caller, "AwaitRevision")
        catalog = await self._mirror.reached(request.revision)
        if self._vault:
            await self._vault.wait_for(seconds=1.0)
        if request.drain_instance:
            await self._targets.drained(request.drain_instance)
        return pb.AwaitRevisionResponse(revision=catalog.revision)
