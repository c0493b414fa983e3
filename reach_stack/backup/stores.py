"""The stores that a server with the same settings would use."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from agent_reach.errors import ReachError, Reason
from executor_svc.db import tables
from executor_svc.settings import ExecutorSettings
from reach_stack.etcd_client import etcd_client
from reach_stack.local_etcd import EtcdBusy, EtcdStartFailed, LocalEtcd
from reach_stack.programs import ProgramUnavailable
from reach_stack.settings import StackSettings
from registry_svc.etcd import Etcd
from registry_svc.store import as_unavailable

PREFIX = "/reach/"
# `store` holds the database's id. A restored database gets a new one, so that executors of the old
# database cannot run beside its own. Restoring `logins` would revive ended console logins.
# A restore ends every open call, so none needs its `large_arguments`. Handles last an hour,
# and their `results`, like `read_texts`, have no place in an archive that is kept for long.
_LEFT_OUT = (
    "store",
    "logins",
    "lock_waiters",
    "mail",
    "log_levels",
    "subscriptions",
    "large_arguments",
    "results",
    "result_parts",
    "read_texts",
)
TABLES = [each for each in tables.metadata.sorted_tables if each.name not in _LEFT_OUT]


def database_url(settings: StackSettings) -> str | Path:
    given = ExecutorSettings().database
    return given.get_secret_value() if given else settings.home / "records.sqlite"


@asynccontextmanager
async def catalogue_store(settings: StackSettings) -> AsyncIterator[Etcd]:
    """A client for etcd. The state folder's own is started for the block, unless it is running."""
    async with AsyncExitStack() as cleanup:
        if not (target := settings.etcd):
            local = LocalEtcd(settings.home / "etcd")
            target = local.target
            try:
                await cleanup.enter_async_context(local)
            except EtcdBusy:
                pass
            except (EtcdStartFailed, ProgramUnavailable) as error:
                raise ReachError(Reason.UNAVAILABLE, str(error)) from None
        with as_unavailable():
            yield await cleanup.enter_async_context(etcd_client(settings, target))
