"""A tenant, and the bounds that the platform sets it."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator

from agent_reach.resources.base import Model, Pattern, Resource
from agent_reach.resources.credential import ExecutorPath, VaultPath

NETWORK_KINDS = ("public", "private", "loopback")


def _network(text: str) -> str:
    try:
        return text.lower() if text.lower() in NETWORK_KINDS else str(ipaddress.ip_network(text))
    except ValueError:
        raise ValueError(
            f"{text[:60]!r} is not {', '.join(NETWORK_KINDS)} or a network like 10.1.0.0/16"
        ) from None


class SecretSources(Model):
    env: list[Pattern] = []
    folders: list[ExecutorPath] = []
    # Paths in Vault, each with all that lies under it.
    vault: list[VaultPath] = []


class Workspace(Resource):
    description: str = ""
    # The addresses that its calls may connect to. Default: public and private ones, and loopback
    # while the executor itself listens on loopback alone.
    egress: list[Annotated[str, AfterValidator(_network)]] | None = None
    # What its credentials may read on the executor. Default: all for `default`, else nothing.
    secrets: SecretSources | None = None
