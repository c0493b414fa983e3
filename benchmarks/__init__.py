"""Benchmarks of Reach as users run it: `python -m benchmarks --help`."""
