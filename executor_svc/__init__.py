"""The executor: every byte sent to a provider, and every secret."""
