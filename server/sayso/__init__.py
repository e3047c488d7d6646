"""Sayso: an agent runtime in which nothing with side effects runs without its owner's say-so."""
