"""Talks to language models. Start with protocol.py, and then registry.py."""
