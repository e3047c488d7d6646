"""The database: its tables, shared queries and migrations."""
