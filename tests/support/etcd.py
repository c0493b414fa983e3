"""Fixtures for a real etcd. Import them, or list this module in `pytest_plugins`."""

import pytest

from reach_stack.local_etcd import LocalEtcd
from registry_svc.etcd import Etcd


@pytest.fixture
async def local_etcd(tmp_path):
    """An empty etcd that stays dead after `kill()`, until `await start()`."""
    async with LocalEtcd(tmp_path / "etcd", supervise=False) as server:
        yield server


@pytest.fixture
async def etcd(local_etcd):
    """A client of `local_etcd`."""
    async with Etcd(local_etcd.target) as client:
        yield client
