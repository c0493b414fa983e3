"""Reach as users run it: the `reach` command, default settings, and an agent with its own key."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from agent_reach import Client, ReachError
from agent_reach.connection import Connection, finish
from agent_reach.home import Home
from benchmarks.rig import Rig, free_port


@dataclass(frozen=True)
class Reach:
    pid: int
    grpc: str
    http: str
    admin_key: str

    def admit_agent(self, *cards: dict[str, Any]) -> str:
        """Apply cards and a principal that may call just those; return its key."""
        agent = {"kind": "Principal", "name": "agent", "allow": [card["name"] for card in cards]}
        with Client(self.grpc, self.admin_key) as admin:
            admin.apply([*cards, agent])
            return admin.create_api_key("agent")


def start_reach(rig: Rig, *command: str, under_test: bool = True, model: str = "") -> Reach:
    """Run `reach up` or `reach serve NAME`. The processes of one rig form one deployment."""
    home = Home(rig.folder / "home")
    port, http_port = free_port(), free_port()
    address = f"127.0.0.1:{port}"
    # The user's settings could name a real etcd or registry. Only the choice of model is kept.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("REACH_") or name == "REACH_ROUTER_MODEL"
    }
    env |= {"REACH_ROUTER_MODEL": model} if model else {}
    pid = rig.start(
        f"reach-{command[-1]}",
        [sys.executable, "-m", "reach_cli", *command, f"--port={port}", f"--http-port={http_port}"],
        ready=lambda: _has_joined(home, address),
        under_test=under_test,
        env={**env, "REACH_HOME": str(home.path)},
    )
    return Reach(pid, address, f"http://127.0.0.1:{http_port}", home.read("admin.key") or "")


def _has_joined(home: Home, address: str) -> bool:
    registry, key = home.addresses().get("grpc"), home.read("admin.key")
    if not (registry and key):
        return False
    connection = Connection(registry, key, blocking=True)
    try:
        return any(member.address == address for member in finish(connection.members()))
    except ReachError:
        return False
    finally:
        finish(connection.close())
