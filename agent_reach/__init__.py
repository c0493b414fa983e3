"""The Python SDK of Agent-Reach: `Client` and `AsyncClient` for agents, `Provider` for services."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_reach.client import AsyncClient, Client
    from agent_reach.delegated import delegation
    from agent_reach.errors import ReachError, Reason
    from agent_reach.file_arguments import file_argument
    from agent_reach.functions import Refused, capability, serve, serving
    from agent_reach.local import LocalReach
    from agent_reach.provider import Provider
    from agent_reach.resources import Capability, load_cards
    from agent_reach.results import Found, Outcome, Result
    from agent_reach.tls import Tls

__all__ = [
    "AsyncClient",
    "Capability",
    "Client",
    "Found",
    "LocalReach",
    "Outcome",
    "Provider",
    "ReachError",
    "Reason",
    "Refused",
    "Result",
    "Tls",
    "capability",
    "delegation",
    "file_argument",
    "load_cards",
    "serve",
    "serving",
]

# Loaded on first use, so that a CLI call or an agent on the stubs never pays for pydantic.
_MODULES = (
    "errors",
    "results",
    "tls",
    "delegated",
    "file_arguments",
    "client",
    "local",
    "resources",
    "provider",
    "functions",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            found = getattr(import_module(f"{__name__}.{module}"), name, None)
            if callable(found):  # `resources.capability` is a module
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
