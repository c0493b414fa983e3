"""What limits load: quotas and the read cache."""
