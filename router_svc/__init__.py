"""The router: from an intent to the capability that serves it."""
