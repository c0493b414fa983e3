"""The ledger of writes and parked calls, which keeps each write to at most once."""
