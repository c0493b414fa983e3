"""The table of resource kinds, which the parser, the registry and the CLI all read.

It names each model's module instead of importing it, because most commands do without pydantic.
"""

from enum import Enum, auto
from typing import NamedTuple


class Extent(Enum):
    """Where a resource applies. Its model's `env` field must agree."""

    ENV = auto()  # `env` is required
    ENV_OR_ALL = auto()  # without `env`, it applies in every environment
    WORKSPACE = auto()  # there is no `env`


class ManagedBy(Enum):
    """The least role that may read and change it."""

    OPERATOR = auto()
    ADMIN = auto()
    PLATFORM_ADMIN = auto()  # an admin of the default workspace


class ResourceKind(NamedTuple):
    # The `kind` of its documents, which is also the name of its model and part of its key in etcd.
    name: str
    # The module of `agent_reach.resources` that has its model; None if it cannot be applied.
    module: str | None
    extent: Extent
    managed_by: ManagedBy
    # The fields that `reach get` lists.
    columns: tuple[str, ...] = ("name", "env")


_TABLE = (
    ResourceKind(
        "Capability",
        "capability",
        Extent.ENV,
        ManagedBy.OPERATOR,
        columns=("name", "env", "version", "effect", "description"),
    ),
    ResourceKind(
        "Source",
        "source",
        Extent.ENV,
        ManagedBy.OPERATOR,
        columns=("name", "env", "changes"),
    ),
    ResourceKind(
        "Principal",
        "principal",
        Extent.WORKSPACE,
        ManagedBy.ADMIN,
        columns=("name", "roles", "envs", "allow"),
    ),
    ResourceKind(
        "Credential",
        "credential",
        Extent.ENV,
        ManagedBy.ADMIN,
        columns=("name", "env", "cards", "origins"),
    ),
    ResourceKind(
        "Policy",
        "policy",
        Extent.ENV_OR_ALL,
        ManagedBy.OPERATOR,
        columns=("name", "env", "capabilities", "then", "when"),
    ),
    ResourceKind(
        "Quota",
        "policy",
        Extent.ENV_OR_ALL,
        ManagedBy.OPERATOR,
        columns=("name", "env", "principals", "capabilities", "per_minute", "per_day"),
    ),
    ResourceKind(
        "Routing", "routing", Extent.ENV, ManagedBy.OPERATOR, columns=("name", "env", "threshold")
    ),
    ResourceKind(
        "Examples",
        "examples",
        Extent.ENV,
        ManagedBy.OPERATOR,
        columns=("name", "env", "model", "examples"),
    ),
    ResourceKind(
        "KeptExamples",
        "examples",
        Extent.ENV,
        ManagedBy.OPERATOR,
        columns=("name", "env", "examples"),
    ),
    ResourceKind(
        "Queue",
        "queue",
        Extent.ENV,
        ManagedBy.ADMIN,
        columns=("name", "env", "url", "stream", "principal", "results"),
    ),
    ResourceKind("Webhook", "webhook", Extent.WORKSPACE, ManagedBy.ADMIN),
    ResourceKind(
        "Workspace",
        "workspace",
        Extent.WORKSPACE,
        ManagedBy.PLATFORM_ADMIN,
        columns=("name", "egress", "description"),
    ),
    ResourceKind(
        "Issuer",
        "principal",
        Extent.WORKSPACE,
        ManagedBy.PLATFORM_ADMIN,
        columns=("name", "issuer", "audience"),
    ),
    ResourceKind(
        "ApiKey",
        None,
        Extent.WORKSPACE,
        ManagedBy.ADMIN,
        columns=("name", "principal", "env", "expires"),
    ),
)
RESOURCE_KINDS = {kind.name: kind for kind in _TABLE}
# Other names that a document or a request may give. A workflow is a card with steps.
KIND_ALIASES = {"Workflow": "Capability"}
_BY_LOWER_CASE = {
    given.lower(): RESOURCE_KINDS[KIND_ALIASES.get(given, given)]
    for given in (*RESOURCE_KINDS, *KIND_ALIASES)
}


def find_kind(name: str) -> ResourceKind | None:
    """By its name or an alias, in any letter case."""
    return _BY_LOWER_CASE.get(name.lower())
