"""Use any MCP server's tools safely, and serve your own."""

from ._calls import Caller
from ._client import Client, Page
from ._config import read_config
from ._content import Contents
from ._endpoint import HttpOptions
from ._errors import (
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
from ._http import Http
from ._notices import Notice
from ._offers import Prompt, Resource, prompt, resource
from ._sampling import Sampling, SamplingLimits, SamplingRequest
from ._server import Server
from ._stdio import Stdio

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
