"""What agents read and where they send it: policies on results, guards, and the flow rule."""
