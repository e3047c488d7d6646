"""The types that every layer shares: statuses, verdicts, settings and errors."""
