"""Using a server: the client, its transports, and remote tools."""
