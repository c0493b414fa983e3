"""Alerts: noticing what needs a person, and telling a webhook."""
