"""What to check and when, and the leader's work of checking and reporting."""
