"""The MCP server: tools over the Python API, which is a client of the daemon like any other."""
