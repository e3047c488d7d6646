"""Tools from MCP servers. The SDK is slow to load, so only three modules import it, on demand."""
