"""A real Vault in development mode, on loopback."""

import asyncio
import os
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from reach_stack.programs import find_program
from tests.support.stacks import free_port


class VaultServer:
    def __init__(self, folder):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        options = ["-dev", "-dev-no-store-token", "-dev-root-token-id=root"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [asyncio.run(find_program("vault")), "server", *options],
                env={"HOME": str(folder), "PATH": os.defpath, "VAULT_DEV_LISTEN_ADDRESS": address},
                stdout=log,
                stderr=log,
            )
        self.http = httpx.Client(base_url=f"{self.url}/v1", headers={"x-vault-token": "root"})
        self._log = folder / "log"

    def await_ready(self):
        for _ in range(1200):
            assert self.process.poll() is None, self._log.read_text()
            with suppress(httpx.HTTPError):
                if "Unseal Key: " in (said := self._log.read_text()):
                    self.unseal_key = said.partition("Unseal Key: ")[2].split()[0]
                    return self.put("ready", ready="yes")
            time.sleep(0.05)
        raise TimeoutError("Vault did not start")

    def post(self, path, **body):
        response = self.http.post(path, json=body).raise_for_status()
        return response.json() if response.content else None

    def put(self, path, **fields):
        self.post(f"secret/data/{path}", data=fields)


@pytest.fixture(scope="session")
def vault_server(tmp_path_factory):
    server = VaultServer(tmp_path_factory.mktemp("vault"))
    try:
        server.await_ready()
        policy = (
            'path "secret/data/*" {capabilities=["read"]}\npath "old/*" {capabilities=["read"]}'
        )
        server.post("sys/policies/acl/reach", policy=policy)
        yield server
    finally:
        server.http.close()
        server.process.kill()
        server.process.wait()


@pytest.fixture
def vault(vault_server, own_environment, monkeypatch):
    """List it before `stack`, whose executor then has a token."""
    token = vault_server.post("auth/token/create", policies=["reach"])["auth"]["client_token"]
    monkeypatch.setenv("REACH_VAULT_URL", vault_server.url)
    monkeypatch.setenv("REACH_VAULT_TOKEN", token)
    return vault_server
