"""Two of each service on three etcd members, PostgreSQL and Valkey, and how to strike each."""

import asyncio
import os
import re
import shutil
import signal
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from agent_reach import AsyncClient, ReachError
from reach_core.access.api_keys import new_key
from reach_core.catalog.records import Key, Stored, spec_of
from reach_stack.etcd_client import etcd_client
from reach_stack.settings import StackSettings
from registry_svc.store import Store
from tests.chaos.links import Links
from tests.support.databases import Postgres
from tests.support.stacks import Processes, free_port
from tests.support.valkey import Valkey

SERVICES = ("registry", "router", "executor", "prober")
# "registries" is both at once, so that the mirrors are all that is left.
VICTIMS = (*SERVICES, "registries", "etcd leader", "postgresql", "valkey")
MANNERS = ("kill", "pause", "partition")
# Each process listens on 127.0.0.1, and announces a link on this address.
_ANNOUNCED = "127.0.0.2"


class _Linked(Processes):
    def address(self, name):
        return f"{_ANNOUNCED}:{self.ports[name][0]}"

    async def _members(self):
        try:
            async with AsyncClient(self.url, self.key) as admin:
                return {each.id: each.address for each in await admin.connection.members()}
        except ReachError:
            return {}


class Cluster:
    def __init__(self, folder, cleanup):
        self.links = defaultdict(Links)
        self.processes = _Linked(folder)
        self.names = [f"{service}-{n}" for service in SERVICES for n in "ab"]
        self._folder = folder
        self._cleanup = cleanup

    async def start(self, make_etcd_cluster):
        """Returns the admin's client."""
        self._cleanup.push_async_callback(self._close)
        self.postgres = await asyncio.to_thread(Postgres)
        self._cleanup.callback(shutil.rmtree, self.postgres.folder)
        self._cleanup.callback(self.postgres.crash)
        self.valkey = Valkey(self._folder)
        await self.valkey.start()
        self._cleanup.callback(self.valkey.kill)
        self.etcd = await make_etcd_cluster(3, lambda name, port: self.links[name].to(port))
        self._cleanup.callback(lambda: [*map(self.processes.kill, list(self.processes.running))])

        for name in self.names:
            port, _ = self.processes.ports[name] = free_port(), free_port()
            await self.links[name].to(port, host=_ANNOUNCED, same_port=True)
        admin_key = self.processes.key = new_key()
        self.url = self.processes.url = ",".join(map(self.processes.address, self.names[:2]))
        database = self.postgres.new_database().replace(
            f":{self.postgres.port}/", f":{await self.links['postgresql'].to(self.postgres.port)}/"
        )
        self._settings = {
            **self.etcd.settings,
            "admin_key": admin_key,
            "service_key": new_key(),
            "url": self.url,
            "advertise": _ANNOUNCED,
            "database": database,
            "valkey": f"valkey://127.0.0.1:{await self.links['valkey'].to(self.valkey.port)}",
        }
        await self._start(self.names[0])
        await asyncio.gather(*map(self._start, self.names[1:]))
        return await self._cleanup.enter_async_context(AsyncClient(self.url, admin_key))

    async def store_unchecked(self, card):
        """Straight into etcd, since a registry would refuse it."""

        async def plan():
            return {
                Key("default", "prod", "Capability", f"{card['name']}@1"): Stored(spec_of(card))
            }

        settings = StackSettings(**self.etcd.settings)
        async with etcd_client(settings, settings.etcd) as etcd:
            store = Store(etcd)
            await store.open()
            following = asyncio.create_task(store.run())
            try:
                await store.change("a newer release", plan)
            finally:
                following.cancel()
                await asyncio.gather(following, return_exceptions=True)

    def choose(self, victim, random):
        if victim == "registries":
            return self.names[:2]
        if victim == "etcd leader":
            return [max(self.etcd.members, key=_last_term_led).folder.name]
        return [f"{victim}-{random.choice('ab')}" if victim in SERVICES else victim]

    async def kill(self, name, seconds):
        if name in self.names:
            self.processes.kill(name)
        elif name == "postgresql":
            self.postgres.crash()
        else:
            self._store(name).kill()
        await asyncio.sleep(seconds)
        if name in self.names:
            await self._start(name)
        elif name == "postgresql":
            await asyncio.to_thread(self.postgres.start)
        else:
            await self._store(name).start()

    async def pause(self, name, seconds):
        if name in self.names:
            root = self.processes.running[name].pid
        else:
            store = self._store(name)
            root = store.pid if name.startswith("etcd") else store.process.pid
        os.kill(root, signal.SIGSTOP)
        family = [root, *map(int, Path(f"/proc/{root}/task/{root}/children").read_text().split())]
        _signal(family, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            _signal(family, signal.SIGCONT)

    async def partition(self, name, seconds):
        self.links[name].whole.clear()
        try:
            await asyncio.sleep(seconds)
        finally:
            self.links[name].whole.set()

    def stored_files(self):
        """Logs, state folders and etcd's data."""
        return [each for each in self._folder.rglob("*") if each.is_file()]

    def _store(self, name):
        stores = {each.folder.name: each for each in self.etcd.members}
        return (stores | {"postgresql": self.postgres, "valkey": self.valkey})[name]

    async def _start(self, name):
        settings = self._settings | {"home": self._folder / name}
        await self.processes.start(
            name, env={f"REACH_{key.upper()}": str(value) for key, value in settings.items()}
        )

    async def _close(self):
        await asyncio.gather(*(each.close() for each in self.links.values()))


def _last_term_led(member):
    terms = re.findall(r"became leader at term (\d+)", member.log_file.read_text())
    return max(map(int, terms), default=0)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
