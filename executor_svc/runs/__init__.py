"""Workflows and programs. A run is a call in the ledger, and its steps are child calls there."""
