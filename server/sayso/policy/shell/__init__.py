"""Reads a command line into the commands that it would run."""
