"""The stored state of runs and calls, and the transactions that change it."""
