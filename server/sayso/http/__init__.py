"""The JSON API and the pages: parse, call below, render."""
