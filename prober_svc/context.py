"""What the parts of the prober share."""

from dataclasses import dataclass

from agent_reach.connection import Connection
from prober_svc.settings import ProberSettings
from prober_svc.traffic import TrafficFeed
from reach_core.catalog.mirror import Mirror
from reach_core.serving.events import EventSink


@dataclass(frozen=True, slots=True)
class ProberContext:
    settings: ProberSettings
    mirror: Mirror
    # Holds the service key, and acts in a workspace with `call(..., workspace=NAME)`.
    connection: Connection
    member_id: str
    events: EventSink
    # Polled only while this prober leads.
    traffic: TrafficFeed
