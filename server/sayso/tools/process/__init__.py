"""Runs other programs for tools and hooks, with a timeout and a filtered environment."""
