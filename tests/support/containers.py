"""The containers of deploy/, run as processes. Only hosts, ports and paths are replaced."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.stacks import free_port
from tests.support.waiting import eventually

_ADDRESS = re.compile(r"([a-z0-9.-]+):(2379|2380|6379|747[012])\b")
_OWN_HOSTS = ("0.0.0.0", "localhost")
_DOMAIN = ".reach.agent-reach.svc"


@dataclass
class Container:
    host: str
    command: list
    env: dict
    # From a path in the container to one here. What a container does not mount, it cannot read.
    mounts: dict
    healthcheck: list = field(default_factory=list)


class Loopback:
    def __init__(self, folder, programs, database):
        self.running = {}
        self._ports = defaultdict(self._unused_port)
        self._folder, self._database = folder, database
        folders = [Path(sys.executable).parent, *(each.parent for each in programs)]
        self._path = os.pathsep.join([*map(str, folders), os.defpath])

    def port(self, host, port):
        return self._ports[host.removesuffix(_DOMAIN), int(port)]

    def start(self, container):
        with self._log(container).open("ab") as log:
            self.running[container.host] = subprocess.Popen(
                **self._process(container, container.command), stdout=log, stderr=log
            )

    def run(self, container, command):
        return subprocess.run(
            **self._process(container, command), capture_output=True, text=True, timeout=60
        )

    async def until(self, container, condition):
        def holds():
            assert self.running[container.host].poll() is None, self._log(container).read_text()
            return condition()

        await eventually(holds, 90)

    async def stop(self, container):
        """SIGTERM; returns the exit status."""
        process = self.running[container.host]
        process.terminate()
        await eventually(lambda: process.poll() is not None, 60)
        return process.returncode

    def close(self):
        for process in self.running.values():
            process.kill()
            process.wait()

    def _unused_port(self):
        # One that was given out may not be bound yet.
        return next(port for port in iter(free_port, None) if port not in self._ports.values())

    def _log(self, container):
        return self._folder / f"{container.host}.log"

    def _process(self, container, command):
        env = {
            name: self._mapped(container, value, name.endswith("_PORT"))
            for name, value in container.env.items()
        }
        words = [
            self._mapped(container, word, before == "--port")
            for before, word in zip(["", *command], command, strict=False)
        ]
        # Tests load no model unless it is their subject.
        return {"args": words, "env": env | {"PATH": self._path, "REACH_ROUTER_MODEL": "none"}}

    def _mapped(self, container, text, is_port):
        def address(found):
            host = container.host if found[1] in _OWN_HOSTS else found[1]
            return f"127.0.0.1:{self.port(host, found[2])}"

        if is_port or text.startswith("--port="):
            return re.sub(r"\d+", lambda found: str(self.port(container.host, found[0])), text)
        if text.removesuffix(_DOMAIN) == f"--advertise={container.host}":
            return "--advertise=127.0.0.1"
        text = text.replace("postgres:5432/reach", self._database.partition("@")[2])
        text = _ADDRESS.sub(address, text).replace("0.0.0.0", "127.0.0.1")
        paths = "|".join(map(re.escape, sorted(container.mounts, key=len, reverse=True)))
        return re.sub(paths, lambda found: str(container.mounts[found[0]]), text)
