"""The audit log, which records every decision."""
