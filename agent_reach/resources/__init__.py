"""What operators and providers write: cards and the other kinds, with their rules and defaults."""

from agent_reach.resources.base import Model, Resource
from agent_reach.resources.capability import Capability, Effect, Entrypoint, Idempotency
from agent_reach.resources.credential import Credential
from agent_reach.resources.examples import Examples, KeptExamples
from agent_reach.resources.parsing import KINDS, load_cards, parse_card, parse_resource
from agent_reach.resources.policy import Policy, Quota
from agent_reach.resources.principal import Issuer, Principal, Role
from agent_reach.resources.queue import Queue
from agent_reach.resources.routing import Routing
from agent_reach.resources.source import Source
from agent_reach.resources.webhook import Webhook
from agent_reach.resources.workspace import Workspace

__all__ = [
    "KINDS",
    "Capability",
    "Credential",
    "Effect",
    "Entrypoint",
    "Examples",
    "Idempotency",
    "Issuer",
    "KeptExamples",
    "Model",
    "Policy",
    "Principal",
    "Queue",
    "Quota",
    "Resource",
    "Role",
    "Routing",
    "Source",
    "Webhook",
    "Workspace",
    "load_cards",
    "parse_card",
    "parse_resource",
]
