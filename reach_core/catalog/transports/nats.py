from agent_reach.resources import Capability, Entrypoint
from reach_core.catalog.transports.plan import Plan


class NatsPlan(Plan):
    def __init__(self, card: Capability, entrypoint: Entrypoint) -> None:
        raise ValueError("this kind of entrypoint is not built yet")
