"""Loads what decides a conversation's calls: its rules, tools, sandbox and owner's access."""
