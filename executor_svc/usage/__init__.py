"""Calls, rolled up for reports."""
