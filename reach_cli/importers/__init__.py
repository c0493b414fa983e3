"""Importers. They only emit cards; `reach apply` does the rest."""
