"""Runs a single hook of the operator's or of a project's, and parses its output."""
