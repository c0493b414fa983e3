"""Measures how well a catalogue routes."""
