"""What the executor does for alerts: it alone holds secrets and opens connections."""
