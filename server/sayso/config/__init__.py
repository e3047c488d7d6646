"""The operator's files and environment."""
