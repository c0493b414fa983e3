"""Keeps one Queue connected, under its workspace's egress rules and with its Credential."""

import asyncio
from contextlib import aclosing, suppress
from time import monotonic, time

import structlog

from agent_reach.errors import ReachError
from agent_reach.resources import Queue
from executor_svc.credentials.credentials import Credentials
from executor_svc.queues.consumer import Calls, Consumer
from executor_svc.queues.jetstream import JetStream, Login, QueueFault
from reach_core.access.decision import WRITE_WINDOW
from reach_core.access.identity import caller_of
from reach_core.access.rpcs import require
from reach_core.catalog.caller import Caller, CallerIdentity
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import no_credential
from reach_core.providers.network import EgressDenied, Network
from reach_core.serving.handlers import public_error
from reach_providers.shared.connections import basic_login
from reach_providers.shared.servers import parse_server

log = structlog.get_logger()

_PORTS = {"nats": 4222, "tls": 4222}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


class QueueWorker:
    def __init__(
        self,
        workspace: str,
        queue: Queue,
        mirror: Mirror,
        network: Network,
        credentials: Credentials,
        calls: Calls,
    ) -> None:
        self._workspace = workspace
        self._queue = queue
        self._mirror = mirror
        self._network = network
        self._credentials = credentials
        self._calls = calls
        self._log = log.bind(workspace=workspace, env=queue.env, queue=queue.name)
        self._fault, self._pause = "", _FIRST_PAUSE

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            try:
                await self._serve(stop)
                continue
            except (QueueFault, EgressDenied) as error:
                fault = str(error)
            except Exception as error:  # one Queue must not stop the executor
                fault = public_error(error).message
            if fault != self._fault:
                self._log.warning("a queue is not served", cause=fault)
            self._fault, self._pause = fault, min(2 * self._pause, _LONGEST_PAUSE)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause):
                    await stop.wait()

    async def _serve(self, stop: asyncio.Event) -> None:
        """Returns when it is to stop, or to connect again under new rules or with a new secret."""
        self._caller()
        rules, login = await self._network.rules(self._workspace), self._login()

        async def may_go_on() -> bool:
            if stop.is_set():
                return False
            self._caller()
            return (await self._network.rules(self._workspace), self._login()) == (rules, login)

        async with aclosing(await self._connect(login)) as stream:
            await stream.prepare(self._workspace)
            self._log.info("serving a queue")
            self._fault, self._pause = "", _FIRST_PAUSE
            await Consumer(self._queue, stream, self._calls, self._caller).run(may_go_on)

    async def _connect(self, login: Login) -> JetStream:
        server = parse_server(self._queue.url, _PORTS)
        fault = QueueFault(f"The host name of {server.origin} is unknown.")
        try:
            addresses = await self._network.resolve(self._workspace, server.host, server.port)
        except (OSError, UnicodeError):
            raise fault from None
        for address in addresses:
            stream = JetStream(self._queue)
            try:
                await stream.connect(server, address, login)
                return stream
            except QueueFault as error:
                fault = error
            finally:
                if not stream.is_connected:
                    await stream.aclose()
        raise fault

    def _caller(self) -> Caller:
        """While this raises no message is taken, so a mistake here fails no call."""
        queue, catalog = self._queue, self._mirror.catalog
        if self._mirror.silence() > WRITE_WINDOW:
            raise QueueFault("Writes are stopped until the registry is back.")
        if (self._workspace, queue.principal) not in catalog.principals:
            raise QueueFault(f"There is no Principal {queue.principal!r}; an admin can apply one.")
        identity = CallerIdentity(self._workspace, queue.principal, env=queue.env)
        try:
            require(caller := caller_of(catalog, identity, time()), "Invoke")
        except ReachError as error:
            raise QueueFault(error.message) from None
        if not caller.reaches(queue.env):
            raise QueueFault(f"{queue.principal!r} has no access to {queue.env!r}.")
        return caller

    def _login(self) -> Login:
        queue, name = self._queue, self._queue.credential
        if name is None:
            return Login()
        binding = self._mirror.catalog.scope(self._workspace, queue.env).credentials.get(name)
        if binding is None:
            raise QueueFault(no_credential(name, queue.env))
        spec, origin = binding.spec, parse_server(queue.url, _PORTS).origin
        if queue.name not in binding.cards:
            raise QueueFault(f"Credential {name!r} does not list {queue.name} under `cards`.")
        if origin not in spec.origins:
            raise QueueFault(f"Credential {name!r} does not list {origin} under `origins`.")
        if binding.personal or spec.oauth2 or spec.header or spec.query or spec.path:
            raise QueueFault("NATS needs a shared Credential with `basic`, `bearer` or only `tls`.")
        try:
            auth, _ = self._credentials.load(binding, self._workspace, monotonic())
        except ReachError as error:
            raise QueueFault(error.message) from None
        if basic := basic_login(auth):
            return Login(*basic, tls=auth.tls)
        token = auth.headers.get("authorization", "").removeprefix("Bearer ")
        return Login(token=token or None, tls=auth.tls)
