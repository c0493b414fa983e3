"""The flow rule's decisions, free of I/O. `executor_svc/guard/` has its memory."""
