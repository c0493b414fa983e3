"""Runs a worker for each Queue in the catalogue."""

import asyncio
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from agent_reach.resources import Queue
from executor_svc.credentials.credentials import Credentials
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Catalog, Scope
from reach_core.providers.network import Network

if TYPE_CHECKING:
    from executor_svc.queues.consumer import Calls


class QueueService:
    def __init__(
        self, mirror: Mirror, network: Network, credentials: Credentials, calls: "Calls"
    ) -> None:
        self._mirror = mirror
        self._network = network
        self._credentials = credentials
        self._calls = calls
        self._in_scope: WeakKeyDictionary[Scope, list[Queue]] = WeakKeyDictionary()
        self._stops: dict[tuple[str, Queue], asyncio.Event] = {}
        self._workers: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """When cancelled, it lets the workers finish what they have begun."""
        catalog = None
        try:
            while True:
                catalog = await self._mirror.changed(catalog)
                wanted = self._queues(catalog)
                for key in self._stops.keys() - wanted:
                    self._stops.pop(key).set()
                for key in wanted - self._stops.keys():
                    self._start(*key)
        finally:
            for stop in self._stops.values():
                stop.set()
            await asyncio.gather(*self._workers)

    def _queues(self, catalog: Catalog) -> set[tuple[str, Queue]]:
        found = set()
        for scope in catalog.all_scopes():
            if (queues := self._in_scope.get(scope)) is None:
                queues = [each for each in scope.resources.values() if isinstance(each, Queue)]
                self._in_scope[scope] = queues
            found |= {(scope.workspace, each) for each in queues if each.enabled}
        return found

    def _start(self, workspace: str, queue: Queue) -> None:
        from executor_svc.queues.worker import QueueWorker  # only a Queue needs nats-py loaded

        worker = QueueWorker(
            workspace, queue, self._mirror, self._network, self._credentials, self._calls
        )
        stop = self._stops[workspace, queue] = asyncio.Event()
        self._workers.add(task := asyncio.create_task(worker.run(stop)))
        task.add_done_callback(self._workers.discard)
