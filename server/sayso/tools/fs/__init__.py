"""File system code for the file tools: path checks, encodings, search, diffs, writes and undo."""
