"""Structured logs on stderr: readable on a terminal, and one JSON object a line elsewhere."""

import logging
import sys
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from agent_reach.login import current_traceparent


class _Logger(structlog.WriteLogger):
    """Drops a line that cannot be written, since a full disk must not stop whoever logs it."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def _add_span(_logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
    if traceparent := current_traceparent():
        _, event["trace_id"], event["span_id"], _ = traceparent.split("-")
    return event


def configure_logs(level: str = "info") -> None:
    # The default traceback shows local variables, and those can hold secrets.
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(ensure_ascii=False)
    )
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        _add_span,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Logger(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
