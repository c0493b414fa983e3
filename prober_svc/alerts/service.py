from prober_svc.context import ProberContext
from prober_svc.reports.service import ReportService


class AlertService:
    def __init__(self, context: ProberContext, reports: ReportService) -> None:
        self._context = context
        self._reports = reports

    async def run(self) -> None:
        """Runs while this prober leads, and is then cancelled."""
