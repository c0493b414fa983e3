"""Whether to trace, decided without loading OpenTelemetry."""

import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agent_reach.errors import ReachError, Reason

if TYPE_CHECKING:
    from reach_core.telemetry.otlp import Exporter

_PROTOCOLS = ("http/protobuf", "grpc")


def configured_exporter(instance: str) -> "Exporter | None":
    """As the standard OTEL_ variables ask; None unless they name an endpoint."""
    variable, endpoint = _setting("ENDPOINT")
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not endpoint or disabled or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    chosen_by, protocol = _setting("PROTOCOL")
    if protocol and protocol not in _PROTOCOLS:
        raise ReachError(
            Reason.INVALID_REQUEST,
            f"{chosen_by} is {protocol!r}. Set it to {' or '.join(_PROTOCOLS)}.",
        )
    if protocol != "grpc" and not _is_url(endpoint):
        raise ReachError(
            Reason.INVALID_REQUEST,
            f"{variable} is not an HTTP address. Give one such as http://localhost:4318, "
            "or set OTEL_EXPORTER_OTLP_PROTOCOL to grpc.",
        )
    from reach_core.telemetry.otlp import Exporter

    try:
        return Exporter(instance, over_grpc=protocol == "grpc")
    except (ValueError, OSError) as error:
        raise ReachError(
            Reason.INVALID_REQUEST, f"An OTEL_ variable cannot be used: {error}"
        ) from None


def _setting(name: str) -> tuple[str, str]:
    variable = f"OTEL_EXPORTER_OTLP_TRACES_{name}"
    if not os.environ.get(variable):
        variable = f"OTEL_EXPORTER_OTLP_{name}"
    return variable, os.environ.get(variable, "")


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
