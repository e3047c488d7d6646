"""Runs git on the host, for pushes, pull requests and the Changes page."""
