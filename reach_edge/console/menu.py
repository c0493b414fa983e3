"""The menu's pages, and the right that each needs."""

from typing import NamedTuple

from reach_core.access.rpcs import RPC_ROLES
from reach_core.catalog.caller import Caller


class MenuItem(NamedTuple):
    path: str
    label: str
    rpc: str


MENU = (
    MenuItem("/", "Overview", "GetReport"),
    MenuItem("/catalogue", "Catalogue", "ListHealth"),
    MenuItem("/sources", "Sources", "SyncSource"),
    MenuItem("/playground", "Playground", "Invoke"),
    MenuItem("/calls", "Calls", "ListEvents"),
    MenuItem("/approvals", "Approvals", "Approve"),
    MenuItem("/unresolved", "Unresolved writes", "GetCall"),
    MenuItem("/quotas", "Quotas", "List"),
    MenuItem("/connections", "Connections", "ListConnections"),
)


def menu_for(caller: Caller) -> list[MenuItem]:
    return [each for each in MENU if caller.roles & RPC_ROLES[each.rpc]]


def home_of(caller: Caller) -> str:
    allowed = [each.path for each in menu_for(caller)]
    wanted = ("/", "/approvals" if caller.oversees else "/connections")
    return next((path for path in (*wanted, *allowed) if path in allowed), "/")
