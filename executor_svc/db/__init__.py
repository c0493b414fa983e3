"""The SQL store: SQLite by default and PostgreSQL by URL, through one code path."""
