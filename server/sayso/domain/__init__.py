"""The vocabulary: calls, statuses, verdicts and errors."""
