"""Calls whose effects can be counted."""

from support.model import use


def tally(word):
    """Return a bash call that adds the word to tally.txt each time it runs."""
    return use("bash", command=f"echo {word} >> tally.txt; echo counted {word}")
