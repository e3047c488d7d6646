"""Renders the Markdown of replies and artifacts. Start with `renderer.py`."""
