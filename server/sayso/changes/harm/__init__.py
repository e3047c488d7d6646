"""Judges whether a command's changes need a review. Start with assess.py."""
