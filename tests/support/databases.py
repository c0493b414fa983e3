"""Both databases. A test that lists `database` before `stack` runs once on each."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from reach_stack.programs import find_program
from tests.support.stacks import free_port


class Postgres:
    """A scratch server on loopback. It refuses to run as root, so root runs it as nobody."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="reach-pg-"))
        self.port = free_port()
        with pytest.MonkeyPatch.context() as patch:
            if os.geteuid() == 0:  # conda-forge's build cannot be moved, and nobody must read it
                patch.setenv("XDG_CACHE_HOME", "/var/cache")
            self._bin = asyncio.run(find_program("initdb", package="postgresql")).resolve().parent
        self._as = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        options = ["-U", "reach", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._bin / "initdb", "-D", "data", *options], check=True, **self._as)
        self.start()

    def url(self, name):
        return f"postgresql://reach@127.0.0.1:{self.port}/{name}"

    def start(self):
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        self.process = subprocess.Popen(
            [self._bin / "postgres", "-D", "data", *options], **self._as
        )
        for _ in range(600):
            try:
                return psycopg.connect(self.url("postgres")).close()
            except psycopg.OperationalError:
                assert self.process.poll() is None, "PostgreSQL did not start"
                time.sleep(0.05)
        raise TimeoutError("PostgreSQL did not start")

    def crash(self):
        """An immediate shutdown, from which it recovers as from a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.crash()
    shutil.rmtree(server.folder)


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, own_environment, monkeypatch, tmp_path):
    """Sets REACH_DATABASE, and returns that URL."""
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/records.sqlite"
    else:
        url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("REACH_DATABASE", url)
    return url
