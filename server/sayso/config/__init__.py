"""Reads and checks settings files and the process's environment."""
