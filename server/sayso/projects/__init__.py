"""The folders that code tools work in."""
