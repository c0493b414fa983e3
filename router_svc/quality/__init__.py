"""Measures how well a catalogue routes, tunes its threshold, and finds weak cards."""
