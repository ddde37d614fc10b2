"""Another server's A2A agent as a tool. It needs the extra `a2a`."""

from ._remote import remote_agent

__all__ = ["remote_agent"]
