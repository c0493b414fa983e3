"""Any of the four services in one process. `reach up` and `reach serve` both build this."""

import asyncio
import secrets
import socket
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self

import structlog
from pydantic import SecretStr

from agent_reach.connection import SERVICES, Connection
from agent_reach.errors import ReachError, Reason
from agent_reach.home import Home
from agent_reach.lease import Lease
from agent_reach.tls import Tls
from agent_reach.v1 import executor_pb2_grpc, prober_pb2_grpc, registry_pb2_grpc, router_pb2_grpc
from agent_reach.v1.registry_pb2 import Member, RegisterRequest
from agent_reach.waiting import retry_transient
from reach_core.access.api_keys import new_key
from reach_core.access.authenticator import Authenticator
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.saved_mirror import SavedMirror
from reach_core.executor_api import ExecutorApi
from reach_core.file_lock import try_lock
from reach_core.serving.events import EventSink
from reach_core.serving.feed import RemoteFeed
from reach_core.serving.handlers import Servicer
from reach_core.serving.server import Server, is_loopback, join, listen
from reach_core.telemetry.catalog import read_mirror
from reach_core.telemetry.metrics import Metrics
from reach_core.telemetry.rpcs import RpcMeter
from reach_core.telemetry.tracing import configured_exporter
from reach_stack.addresses import local_host, public_host
from reach_stack.former_executors import outwait
from reach_stack.settings import StackSettings
from reach_stack.tls import ServerTls
from reach_stack.worker_metrics import WorkerMetrics
from reach_stack.workers import run_workers

log = structlog.get_logger()

_JOIN_TIMEOUT = 30.0
# If the registry has not answered by then, a process starts from its saved mirror, if it has one.
_SNAPSHOT_TIMEOUT = 3.0

Work = Callable[[], Coroutine[Any, Any, None]]


class Stack:
    """Serves for as long as its `async with` block lasts, then stops gracefully.

    Each service is imported only if it runs here, so a lone executor never loads a model's runtime.
    """

    def __init__(self, settings: StackSettings) -> None:
        if unknown := sorted(set(settings.services) - SERVICES.keys()):
            raise ReachError(
                Reason.INVALID_REQUEST,
                f"There is no service {unknown[0]!r}. The services are {', '.join(SERVICES)}.",
            )
        settings.check_transport()
        self.settings = settings
        self._tls = (
            ServerTls(settings.tls_cert, settings.tls_key, settings.client_ca)
            if settings.tls_cert
            else None
        )
        self.home = Home(settings.home)
        self.member_id = secrets.token_hex(6)
        self.grpc = self.http = self.admin_key = self._stores = ""
        self._metrics, self._rpcs = Metrics(), RpcMeter()
        self._saved: SavedMirror | None = None
        self._restored = self._ready = False
        self._cleanup = AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self._cleanup.aclose()
            raise
        self._ready = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ready = False
        await self._cleanup.aclose()

    @property
    def public_url(self) -> str:
        return self.settings.public_url or self.http

    async def failure(self) -> None:
        """Raises when a task that the services need has died."""
        done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def _start(self) -> None:
        settings, services, tls = self.settings, self.settings.services, self._tls
        self._exporter = configured_exporter(self.member_id)
        if self._exporter:
            self._cleanup.push_async_callback(self._exporter.close)
        self.home.create()
        if "registry" in services and not settings.etcd:
            self._lock_home()
        listener = None
        if "executor" in services:
            listener = self._cleanup.enter_context(
                listen(settings.host, settings.http_port, "--http-port")
                if settings.http_socket is None
                else socket.socket(fileno=settings.http_socket)
            )
        workers = self._share_metrics(listener) if listener and settings.workers > 1 else None
        server = Server(settings.host, settings.port, tls.grpc_credentials() if tls else None)
        self._cleanup.push_async_callback(server.stop)
        host = public_host(
            settings.advertise or settings.host, socket.gethostname(), tls.names if tls else ()
        )
        self.grpc = join(host, server.port)
        local = self._local_addresses(server.port)

        if "registry" in services:
            service_key = self._key(settings.service_key, "service.key")
            registry = self.grpc
            connection = await self._connect(registry, service_key, local)
            authenticator = await self._start_registry(server, service_key, connection)
        else:
            registry, service_key = self._remote_registry()
            connection = await self._connect(registry, service_key, self.home.addresses())
            authenticator = await self._start_mirror(Mirror(RemoteFeed(connection)), saved=True)
        self._metrics.sources += [partial(read_mirror, authenticator.mirror), self._rpcs.read]
        if settings.metrics_port is not None:
            metrics = listen(settings.host, settings.metrics_port, "REACH_METRICS_PORT")
            await self._serve_http(self._cleanup.enter_context(metrics))
            self.metrics_port = metrics.getsockname()[1]
            log.info("serving metrics", port=self.metrics_port)
        self._connection = connection
        self._events = EventSink(connection)
        self._spawn(self._events.run())
        router = self._add_router(server, authenticator) if "router" in services else None
        if listener:
            self.http = f"{'https' if tls else 'http'}://{join(host, listener.getsockname()[1])}"
            await self._start_executor(server, authenticator, listener)
        prober = (
            self._add_prober(server, authenticator, connection) if "prober" in services else None
        )
        await server.start()
        # Registered again, so that the server stops before the services that it calls.
        self._cleanup.push_async_callback(server.stop)
        if tls and "registry" in services:
            await self._check_own_certificate(connection)

        member = Member(
            id=self.member_id,
            address=self.grpc,
            services=services,
            http=self.http and self.public_url,
            direct_http=self.http if settings.public_url else "",
            stores=self._stores,
            etcd=settings.etcd if "registry" in services else "",
        )
        lease = Lease(connection, RegisterRequest(member=member))
        if self._saved and self._restored and self._saved.stores == self._stores:
            log.warning("no registry; started from the saved mirror")
            lease.keep_trying()
        else:
            await authenticator.mirror.reached(await lease.acquire(_JOIN_TIMEOUT))
        self._cleanup.push_async_callback(lease.withdraw)
        if self._saved:
            self._saved.stores = self._stores
            self._cleanup.push_async_callback(self._saved.save)
            self._spawn(self._saved.run())
        # Only now, so that loading a model and building an index do not hold up the start.
        for work in filter(None, (router, prober)):
            self._spawn(work())
        if "registry" in services:
            self.home.save_addresses(**local, http=self.http)
        if listener and workers:
            await self._cleanup.enter_async_context(workers.serving())
            if settings.http_socket is None:
                self._spawn(run_workers(settings, registry, service_key, listener))

    def _share_metrics(self, listener: socket.socket) -> WorkerMetrics:
        settings, address = self.settings, str(listener.getsockname())
        workers = WorkerMetrics(
            self._metrics, self.home, address, settings.worker, settings.workers
        )
        if settings.http_socket is None:
            self._cleanup.enter_context(workers.folder())
        self._metrics.workers = workers.read_all
        return workers

    def _local_addresses(self, port: int) -> dict[str, str]:
        """The fields of `Home.addresses()`."""
        settings = self.settings
        local = {"grpc": self.grpc}
        if (dial := join(local_host(settings.host), port)) != self.grpc:
            local["dial"] = dial
        if self._tls:
            local["certified_name"] = self._tls.names[0].replace("*", "reach")
            files = {"cert": settings.tls_cert, "ca": settings.ca or settings.client_ca}
            local |= {name: str(file.absolute()) for name, file in files.items() if file}
        return local

    async def _check_own_certificate(self, connection: Connection) -> None:
        """Connect to this process, so that a wrong certificate fails now and is not retried."""
        try:
            await connection.members()
        except ReachError as error:
            if error.reason == Reason.UNAVAILABLE:
                raise ReachError(
                    error.reason,
                    f"Reach cannot connect to itself with {self.settings.tls_cert}. "
                    f"{error.message} --ca, --client-cert and --client-key set the same.",
                ) from None

    async def _start_registry(
        self, server: Server, service_key: str, connection: Connection
    ) -> Authenticator:
        from reach_stack.etcd_client import etcd_client
        from reach_stack.local_etcd import EtcdStartFailed, LocalEtcd
        from reach_stack.programs import ProgramUnavailable
        from registry_svc.api_keys import install_first_keys
        from registry_svc.rpc import RegistryRpc
        from registry_svc.service import RegistryService
        from registry_svc.store import Store
        from registry_svc.watch import StoreFeed

        settings = self.settings
        target = settings.etcd
        if not target:
            try:
                local = LocalEtcd(self.home.path / "etcd")
                target = (await self._cleanup.enter_async_context(local)).target
            except (EtcdStartFailed, ProgramUnavailable) as error:
                raise ReachError(Reason.UNAVAILABLE, str(error)) from None
        store = Store(await self._cleanup.enter_async_context(etcd_client(settings, target)))
        # A cluster may be in an election. A lone etcd that does not answer is a mistake to report.
        patience = _JOIN_TIMEOUT if "," in target else 0.0
        await retry_transient(store.open, patience)
        self._spawn(store.run())
        self.admin_key = self._key(self.settings.admin_key, "admin.key")
        await retry_transient(
            partial(install_first_keys, store, self.admin_key, service_key), patience
        )
        authenticator = await self._start_mirror(Mirror(StoreFeed(store)))
        registry = RegistryService(store, authenticator.mirror, connection)
        if not settings.etcd:  # its own etcd has one registry at a time, and this is it
            await registry.forget_registries()
        self._spawn(registry.run(compact_etcd=settings.etcd_compact or not settings.etcd))
        rpc = RegistryRpc(authenticator, registry)
        self._add(server, "registry", rpc, registry_pb2_grpc.add_RegistryServiceServicer_to_server)
        return authenticator

    async def _start_mirror(self, mirror: Mirror, *, saved: bool = False) -> Authenticator:
        self.mirror = mirror
        running = self._spawn(mirror.run())
        first = [running, loaded := asyncio.create_task(mirror.reached(1))]
        try:
            if saved:
                self._saved = SavedMirror(mirror, self.home, "-".join(self.settings.services))
                done, _ = await asyncio.wait(
                    first, timeout=_SNAPSHOT_TIMEOUT, return_when=asyncio.FIRST_COMPLETED
                )
                self._restored = not done and await self._saved.restore()
            await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
        finally:
            loaded.cancel()
        if running.done():
            running.result()
        self.authenticator = Authenticator(mirror)
        return self.authenticator

    def _add_router(self, server: Server, authenticator: Authenticator) -> Work:
        from router_svc.rpc import RouterRpc
        from router_svc.service import RouterService
        from router_svc.settings import RouterSettings

        router = RouterService(
            RouterSettings(),
            authenticator.mirror,
            self._connection,
            self.home.path / "vectors",
            self._events,
        )
        self._add(
            server,
            "router",
            RouterRpc(authenticator, router),
            router_pb2_grpc.add_RouterServiceServicer_to_server,
        )
        return router.run

    async def _start_executor(
        self, server: Server, authenticator: Authenticator, listener: socket.socket
    ) -> None:
        from executor_svc.rpc import ExecutorRpc
        from executor_svc.service import ExecutorService
        from executor_svc.settings import ExecutorSettings

        executor = self.executor = ExecutorService(
            ExecutorSettings(),
            authenticator.mirror,
            self.home,
            loopback_only=is_loopback(self.settings.host),
            registry=self._connection,
            member_id=self.member_id,
            public_url=self.public_url,
            tracer=self._exporter.tracers["executor"] if self._exporter else None,
        )
        self._cleanup.push_async_callback(executor.close)
        self._metrics.sources.append(executor.meter.read)
        await executor.open()
        self._stores = executor.stores
        if not self._restored:  # a saved mirror will not hear that a lease has expired
            await outwait(authenticator.mirror, self._stores, self.grpc)
        self._spawn(executor.run())
        rpc = ExecutorRpc(authenticator, executor)
        self._add(server, "executor", rpc, executor_pb2_grpc.add_ExecutorServiceServicer_to_server)
        await self._serve_http(listener, executor)

    async def _serve_http(self, listener: socket.socket, calls: ExecutorApi | None = None) -> None:
        from starlette.types import ASGIApp

        from reach_edge.context import EdgeContext
        from reach_edge.dispatch import PathDispatcher
        from reach_edge.http import HttpEdge
        from reach_edge.server import serving
        from reach_stack.readiness import with_probes

        tls = self._tls.http_context() if self._tls else None
        edge: ASGIApp
        context = None
        if calls:
            loopback_only = is_loopback(self.settings.host)
            context = EdgeContext(
                self.authenticator,
                calls,
                self.public_url,
                loopback_only,
                self._connection,
                has_public_url=bool(self.settings.public_url),
                mcp_login=self.settings.mcp_login,
            )
            edge = PathDispatcher(context, HttpEdge(self.authenticator, self._metrics, context))
        else:
            edge = with_probes(HttpEdge(self.authenticator, self._metrics), lambda: self._ready)
        await self._cleanup.enter_async_context(serving(edge, listener, tls))
        if context:
            self._cleanup.callback(context.stopping.set)

    def _add(
        self, server: Server, service: str, rpc: Servicer, attach: Callable[[Any, Any], None]
    ) -> None:
        rpc.meter = self._rpcs
        rpc.tracer = self._exporter.tracers[service] if self._exporter else None
        server.add(service, rpc, attach)

    def _add_prober(
        self, server: Server, authenticator: Authenticator, connection: Connection
    ) -> Work:
        from prober_svc.rpc import ProberRpc
        from prober_svc.service import ProberService
        from prober_svc.settings import ProberSettings

        prober = ProberService(
            ProberSettings(), authenticator.mirror, connection, self.member_id, self._events
        )
        self._add(
            server,
            "prober",
            ProberRpc(authenticator, prober),
            prober_pb2_grpc.add_ProberServiceServicer_to_server,
        )
        return prober.run

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.append(task)
        self._cleanup.push_async_callback(_cancel, task)
        return task

    async def _connect(self, address: str, key: str, local: dict[str, str]) -> Connection:
        settings = self.settings
        tls = settings.peer_tls
        if tls is None and address.startswith("grpcs://"):
            tls = Tls(settings.ca, settings.client_cert, settings.client_key)
        connection = Connection(address, key, tls=tls, local=local)
        if connection.tls and not (self._tls or settings.insecure):
            raise ReachError(
                Reason.INVALID_REQUEST,
                f"The registry at {connection.address} is reached over TLS, and its clients go on "
                "to no member in clear text. Pass --tls-cert and --tls-key here too, or --insecure "
                "if only clients that are given this address will call.",
            )
        return await self._cleanup.enter_async_context(connection)

    def _lock_home(self) -> None:
        lock = self._cleanup.enter_context((self.home.path / "lock").open("w"))
        if not try_lock(lock):
            raise ReachError(
                Reason.CONFLICT,
                f"Reach is already running from {self.home.path}. "
                "Stop it, or set REACH_HOME to another folder.",
            )

    def _key(self, given: SecretStr | None, file: str) -> str:
        if given:
            return given.get_secret_value()
        if (key := self.home.read(file)) is None:
            self.home.write(file, key := new_key())
        return key

    def _remote_registry(self) -> tuple[str, str]:
        address = self.settings.url or self.home.addresses().get("grpc")
        given = self.settings.service_key
        key = given.get_secret_value() if given else self.home.read("service.key")
        if not (address and key):
            raise ReachError(
                Reason.UNAVAILABLE,
                "No registry is known. Start `reach serve registry` first or, on another machine, "
                "pass --url and set REACH_SERVICE_KEY to its state folder's service.key.",
            )
        return address, key


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
