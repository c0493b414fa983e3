"""Getting an admitted call to a provider: breakers, retries, credentials and fallback."""
