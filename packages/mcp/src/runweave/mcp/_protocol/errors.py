"""What talking to an MCP peer raises, split by what the caller does next.

McpError
├── AuthenticationError     fix the credentials
├── SessionExpired          call again, which makes a new session
├── HttpStatusError         look at `status`
├── McpTransportError       start or reach the server
├── McpProtocolError        fix the peer, which broke the protocol or a limit
├── RemoteError             fix the request, which the peer refused
├── Unsupported             use a peer that has the feature
└── SamplingRejected        ask for something that the client's host allows

A timeout is core's `DeadlineExceeded`, and cancellation its `Cancelled`. `retry` is `safe` only
when the request is known not to have run.
"""

import re
from copy import copy

import httpx2

from mcp import InputRequiredRoundsExceededError, MCPError, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.version import SUPPORTED_PROTOCOL_VERSIONS
from runweave.core import DeadlineExceeded, RunweaveError
from runweave.core.extend import Fact

IN_DOUBT = "runweave/inDoubt"
"""Set in the `_meta` of an error result by a runweave server whose write may have happened."""
MAX_MESSAGE = 24 << 20
"""The most bytes in a reply: a tool's 8 MiB may come twice, as data and as escaped text."""


class McpError(RunweaveError):
    """The base of MCP's errors. Messages hold no body, token or session id."""

    kind = "mcp"


class AuthenticationError(McpError):
    """The server refused the credentials, or none could be had."""

    kind = "authentication"


class SessionExpired(McpError):
    """The server no longer knows the session. The next operation makes a new one."""

    kind = "session_expired"


class HttpStatusError(McpError):
    """The server answered with the HTTP `status` instead of an MCP message."""

    kind = "http_status"
    status = Fact[int]("http.status")


class McpTransportError(McpError):
    """The peer could not be started or reached, or the connection to it was lost."""

    kind = "transport"


class McpProtocolError(McpError):
    """The peer sent something that the protocol, or one of our limits, does not allow."""

    kind = "protocol"


class RemoteError(McpError):
    """The peer answered with the JSON-RPC error `code`.

    `detail` is its own text, which is untrusted and so is kept out of the message.
    """

    kind = "remote"
    code = Fact[int]("mcp.code")
    detail = ""


class Unsupported(McpError):
    """The peer lacks the feature or the protocol revision, so nothing was sent."""

    kind = "unsupported"
    retry = "safe"


class SamplingRejected(McpError):
    """A client would not, or could not, answer a sampling request. `stage` is where it stopped."""

    kind = "rejected"
    stage = Fact[str | None]("mcp.stage")


class OwnRefusal(dict[str, str]):
    """Marks this client's own refusal to sample, which the SDK raises as a server error."""


class HttpFailure(httpx2.RequestError):
    """Carries our error through the SDK, which fails just one request for this type."""

    def __init__(self, error: McpError) -> None:
        super().__init__(error.kind)
        self.error = error


def oversized(peer: str) -> McpProtocolError:
    return McpProtocolError(
        f"{peer} sent a message of more than {MAX_MESSAGE >> 20} MiB. Ask it for less at a time."
    )


def translate(error: BaseException, peer: str, lost: RunweaveError | None = None) -> RunweaveError:
    """Return our error for anything that the SDK raised. `lost` is why the connection ended."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case RunweaveError():
            return error
        case Exception(__cause__=HttpFailure() as failure):
            return failure.error
        case SessionNotFoundError():
            message = f"{peer} no longer knows this session. Call again to make a new one."
            return SessionExpired(message, retry="safe")
        case MCPError(code=types.CONNECTION_CLOSED) if error.message.startswith("SSE stream fail"):
            return oversized(peer)
        case ConnectionClosedError() | SubscriptionLost() | OSError() | httpx2.TransportError():
            return copy(lost) if lost else _disconnected(peer)
        case MCPError(data=OwnRefusal() as refusal):
            return SamplingRejected(
                f"{peer} asked for sampling, which stopped at {refusal['stage']}: {error.message}",
                metadata={"mcp.stage": refusal["stage"]},
            )
        case InputRequiredRoundsExceededError():
            return McpProtocolError(
                f"{peer} asked for input more than 10 times in a call. Mend it."
            )
        case MCPError():
            return _from_rpc_error(error, peer)
    return McpProtocolError(
        f"{peer} sent a reply that MCP does not allow ({type(error).__name__}). Update it, or "
        "report this to its makers."
    )


def _disconnected(peer: str) -> McpTransportError:
    return McpTransportError(f"{peer} closed the connection. Check that it is running.")


def _from_rpc_error(error: MCPError, peer: str) -> RunweaveError:
    match error.code:
        case types.CONNECTION_CLOSED if error.message == "Connection closed":
            return _disconnected(peer)  # what a server says to the handlers that it interrupts
        case types.REQUEST_TIMEOUT:
            return DeadlineExceeded(f"{peer} ran out of time. Allow a longer timeout.")
        case types.PARSE_ERROR:
            return McpProtocolError(
                f"{peer} sent or received a malformed message. Check its address."
            )
        case types.UNSUPPORTED_PROTOCOL_VERSION:
            return unknown_revision(peer, str(error.data))
    remote = RemoteError(
        f"{peer} answered with the error {error.code}. Its own words are in `detail`.",
        metadata={"mcp.code": error.code},
    )
    remote.detail = error.message
    return remote


def unknown_revision(peer: str, text: str) -> Unsupported:
    """Name the revisions that `text` mentions, and repeat nothing else of it."""
    named = sorted(set(re.findall(r"\d{4}-\d\d-\d\d", text)) - set(SUPPORTED_PROTOCOL_VERSIONS))
    return Unsupported(
        f"{peer} speaks {', '.join(named[:5]) or 'another revision'} of MCP, and this client "
        f"speaks {', '.join(SUPPORTED_PROTOCOL_VERSIONS)}. Update the older of the two."
    )
