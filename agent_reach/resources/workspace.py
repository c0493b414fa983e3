"""A tenant, and the bounds that the platform sets it."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator

from agent_reach.resources.base import Model, Pattern, Resource, Seconds, matching
from agent_reach.resources.credential import ExecutorPath, VaultPath

NETWORK_KINDS = ("public", "private", "loopback")
DEFAULT_COST_UNIT = "units"
DEFAULT_RETENTION = 30 * 86400.0


def _network(text: str) -> str:
    try:
        return text.lower() if text.lower() in NETWORK_KINDS else str(ipaddress.ip_network(text))
    except ValueError:
        raise ValueError(
            f"{text[:60]!r} is not {', '.join(NETWORK_KINDS)} or a network like 10.1.0.0/16"
        ) from None


def _at_least_a_day(seconds: float) -> float:
    if seconds < 86400:
        raise ValueError("the audit log is kept for at least 1d; write it in days, like 90d")
    return seconds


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
    # How long its audit log keeps an event. The least is a day, so that `30m` cannot mean months.
    audit_retention: Annotated[Seconds, AfterValidator(_at_least_a_day)] = DEFAULT_RETENTION
    # What its cards' `cost` is counted in, such as USD. It labels reports and metrics.
    cost_unit: Annotated[str, matching(r"\w[\w -]{0,31}", "use a word like USD")] = (
        DEFAULT_COST_UNIT
    )
