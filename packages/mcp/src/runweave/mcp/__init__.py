"""MCP client and server."""
