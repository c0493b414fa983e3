"""Metrics and traces. Only `otlp` imports OpenTelemetry, and only `tracing` imports `otlp`."""
