"""The event log: audit, drift and decisions, appended and never changed."""
