"""What the API, the pages and the command line do with conversations and their cards."""
