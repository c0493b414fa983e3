"""Who calls, and what they are granted."""

from agent_reach.resources.base import Choice, Pattern, Resource


class Role(Choice):
    AGENT = "agent"  # finds and calls
    PROVIDER = "provider"  # registers cards
    APPROVER = "approver"  # decides parked calls
    OPERATOR = "operator"  # manages cards, and sees health and records
    ADMIN = "admin"  # everything in its workspace
    SERVICE = "service"  # Reach's own processes; cannot be granted


class Principal(Resource):
    description: str = ""
    roles: list[Role] = [Role.AGENT]
    # The capabilities that it may call or, as a provider, register.
    allow: list[Pattern] = []
    envs: list[Pattern] = ["*"]
