"""Tools from MCP servers. Only link, transports and oauth import the SDK, which is slow to load."""
