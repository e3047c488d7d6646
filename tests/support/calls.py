"""Calls whose effects can be counted."""

from support.model import use


def tally(word):
    """Adds a word to tally.txt each time it runs."""
    return use("bash", command=f"echo {word} >> tally.txt; echo counted {word}")
