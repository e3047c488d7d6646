"""The parts of web_fetch: address checks, downloading, and conversion to Markdown."""
