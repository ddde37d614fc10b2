"""Being a server: its handlers, its transports, and what it offers."""
