"""Reports on use and reliability."""
