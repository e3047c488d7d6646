"""Saves a project's state on disk before a command, compares it afterwards, and restores it."""
