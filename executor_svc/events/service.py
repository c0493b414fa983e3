"""Reading the event log."""

from executor_svc.db.database import Database
from executor_svc.events.log import EventLog


class EventService:
    def __init__(self, database: Database, log: EventLog) -> None:
        self._database = database
        self._log = log
