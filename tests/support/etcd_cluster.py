"""An etcd cluster of any size on loopback TCP, under mutual TLS and authentication."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

import grpc
import pytest
from aetcd import rpc

from reach_stack.local_etcd import LocalEtcd
from tests.support.certificates import Authority
from tests.support.stacks import free_port

USER, PASSWORD = "reach", "etcd-marker-password"


@dataclass
class EtcdCluster:
    members: list  # of LocalEtcd, each dead after `kill()`
    settings: dict  # the fields of StackSettings that reach it


@pytest.fixture
async def make_etcd_cluster(tmp_path):
    async with AsyncExitStack() as cleanup:

        async def make(size=1, link=None):
            """`link(name, port)` gives the port by which others reach that member's `port`."""
            authority = Authority(tmp_path / "etcd-authority")
            server, client = authority.issue("server"), authority.issue("client")
            ports = {f"etcd{n}": (free_port(), free_port()) for n in range(size)}
            addresses, peers = [], {}
            for name, own in ports.items():
                client_port, peer_port = [await link(name, each) if link else each for each in own]
                addresses.append(f"127.0.0.1:{client_port}")
                peers[name] = f"http://127.0.0.1:{peer_port}"
            shared = [
                "--initial-cluster=" + ",".join(f"{name}={url}" for name, url in peers.items()),
                f"--cert-file={server.cert}",
                f"--key-file={server.key}",
                f"--trusted-ca-file={server.ca}",
                "--client-cert-auth",
                "--bcrypt-cost=4",
                "--heartbeat-interval=50",
                "--election-timeout=500",
            ]
            members = [
                LocalEtcd(
                    tmp_path / name,
                    supervise=False,
                    flags=[
                        *shared,
                        f"--name={name}",
                        f"--listen-client-urls=unix://client:0,https://127.0.0.1:{ports[name][0]}",
                        f"--advertise-client-urls=https://{address}",
                        f"--listen-peer-urls=http://127.0.0.1:{ports[name][1]}",
                        f"--initial-advertise-peer-urls={peer}",
                    ],
                )
                for (name, peer), address in zip(peers.items(), addresses, strict=True)
            ]
            async with asyncio.TaskGroup() as starting:  # none answers before a quorum is up
                for member in members:
                    starting.create_task(cleanup.enter_async_context(member))
            await _require_login(members[0].target)
            settings = {
                "etcd": ",".join(addresses),
                "etcd_ca": client.ca,
                "etcd_cert": client.cert,
                "etcd_key": client.key,
                "etcd_user": USER,
                "etcd_password": PASSWORD,
            }
            return EtcdCluster(members, settings)

        yield make


async def _require_login(target):
    async with grpc.aio.insecure_channel(target) as channel:
        auth = rpc.AuthStub(channel)
        for name in ("root", USER):
            await auth.UserAdd(rpc.AuthUserAddRequest(name=name, password=PASSWORD))
            await auth.RoleAdd(rpc.AuthRoleAddRequest(name=name))
            await auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user=name, role=name))
        keys = rpc.Permission(
            permType=rpc.Permission.READWRITE, key=b"/reach/", range_end=b"/reach0"
        )
        await auth.RoleGrantPermission(rpc.AuthRoleGrantPermissionRequest(name=USER, perm=keys))
        await auth.AuthEnable(rpc.AuthEnableRequest())
