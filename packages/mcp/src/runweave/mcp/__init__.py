"""Use any MCP server's tools safely, and serve your own."""

from ._client.client import Client, Page
from ._client.config import read_config
from ._client.http import Http
from ._client.notices import Notice
from ._client.stdio import Stdio
from ._protocol.content import Contents
from ._protocol.errors import (
    AuthenticationError,
    HttpStatusError,
    McpError,
    McpProtocolError,
    McpTransportError,
    RemoteError,
    SamplingRejected,
    SessionExpired,
    Unsupported,
)
from ._protocol.sampling import Sampling, SamplingLimits, SamplingRequest
from ._server.calls import Caller
from ._server.http import HttpOptions
from ._server.offers import Prompt, Resource, prompt, resource
from ._server.server import Server

__all__ = [
    "AuthenticationError",
    "Caller",
    "Client",
    "Contents",
    "Http",
    "HttpOptions",
    "HttpStatusError",
    "McpError",
    "McpProtocolError",
    "McpTransportError",
    "Notice",
    "Page",
    "Prompt",
    "RemoteError",
    "Resource",
    "Sampling",
    "SamplingLimits",
    "SamplingRejected",
    "SamplingRequest",
    "Server",
    "SessionExpired",
    "Stdio",
    "Unsupported",
    "prompt",
    "read_config",
    "resource",
]
