"""The catalogue: stored records, compiled cards, and the mirror that follows the registry."""
