"""What is misconfigured, and the cure."""
