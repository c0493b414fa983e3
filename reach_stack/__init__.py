"""Composing the services into processes."""
