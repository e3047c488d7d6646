"""Runs Sayso as several processes on PostgreSQL. Nothing here is imported on SQLite."""
