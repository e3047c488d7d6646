"""Confines commands: what they can write, read and reach. Start reading at sandbox.py."""
