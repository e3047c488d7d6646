"""What the file and search tools share: paths, text, writes and diffs."""
