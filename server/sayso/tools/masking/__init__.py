"""Keeps a project's credentials out of what the model and the pages are shown."""
