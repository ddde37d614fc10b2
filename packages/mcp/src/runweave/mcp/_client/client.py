"""The client: every operation has a deadline, is sent at most once, and fails in our own types."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, Self, Unpack, get_args

import anyio
from pydantic import AnyUrl

from mcp import types
from mcp.client.caching import CacheConfig
from runweave.core import (
    Capability,
    DeadlineExceeded,
    EffectClass,
    InvalidInput,
    JsonObject,
    Risk,
    Run,
    RunweaveError,
)
from runweave.core.extend import Cancellation
from runweave.model import Message
from runweave.tool import Tool, ToolOptions

from .._protocol.content import (
    MAX_RESOURCE,
    Contents,
    InvalidContent,
    check_prompt,
    decode,
    sendable,
    size,
    to_message,
)
from .._protocol.errors import (
    McpProtocolError,
    McpTransportError,
    SessionExpired,
    Unsupported,
    translate,
)
from .._protocol.sampling import Sampler, Sampling
from .._server.server import Server, open_memory, own_version
from .connection import Connection
from .http import Http, open_http
from .notices import Notice
from .stdio import Stdio, open_stdio
from .subscription import subscribe_in_session, subscribe_stateless
from .tools import alias, capability_id, remote_tool

Target = Stdio | Http | Server | str | Sequence[str]
Listing = Literal["tools", "resources", "resource_templates", "prompts"]

_MAX_PAGES = 1024


@dataclass(frozen=True, slots=True)
class Page:
    """One page of a list, in the SDK's types. `cursor` leads to the next, or is None."""

    items: list[Any]
    cursor: str | None


class Client:
    """A connection to the MCP server that the host calls `name`, open inside `async with`.

    `target` is a command as a list, a URL, a `Stdio`, an `Http`, or a `Server` in this process.
    `name` goes into the names and capability ids of its tools, so keep it the same across runs.

    Each operation, connecting included, has `timeout` seconds, cut to the deadline of its `run`.
    It raises an `McpError`, `DeadlineExceeded` or `Cancelled`, and is never sent again. If the
    server or session was lost, the next operation starts a new one. `mode="legacy"` forces the
    2025-11-25 handshake, and `cache` lets the SDK reuse the replies that the server says it may.
    """

    revision: str
    """The protocol revision in use, such as `2026-07-28`."""
    features: frozenset[str]
    """Which of `tools`, `resources`, `subscriptions`, `prompts` and `completions` it offers."""
    instructions: str | None
    """The server's own words on how to use it. They are untrusted, and go to no model."""

    def __init__(
        self,
        name: str,
        target: Target,
        *,
        timeout: float = 30.0,
        mode: Literal["auto", "legacy"] = "auto",
        sampling: Sampling | None = None,
        cache: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InvalidInput("A client needs a name first, as in Client('notes', target).")
        if not timeout > 0 or mode not in ("auto", "legacy"):
            raise InvalidInput("A client needs a timeout above 0, and the mode auto or legacy.")
        if isinstance(target, str):
            target = Http(target)
        elif isinstance(target, Sequence):
            target = Stdio(str(target[0]) if target else "", [str(arg) for arg in target[1:]])
        elif not isinstance(target, Stdio | Http | Server):
            raise InvalidInput("A client's target is a command as a list, a URL, or a Server.")
        self.name, self.timeout, self._target = name, timeout, target
        self._peer = f"The MCP server {name!r}"
        self._options: dict[str, Any] = {
            "mode": mode,
            "cache": CacheConfig() if cache else None,
            "sampling_callback": sampling and Sampler(name, sampling),
            "validate_tool_results": False,  # the tool validates, against the schema it imported
            "client_info": types.Implementation(name="runweave", version=own_version()),
        }
        self._stderr = bytearray()
        self._connection: Connection | None = None
        self._unclosed: dict[asyncio.Task[None], Connection] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def __repr__(self) -> str:
        return f"<Client {self.name}>"

    @property
    def stderr(self) -> str:
        """The last 8 KiB that a stdio server wrote to its standard error."""
        return self._stderr.decode(errors="replace")

    async def __aenter__(self) -> Self:
        if self._loop is not None:
            raise InvalidInput(f"The client {self.name!r} is open already. Enter it once.")
        self._loop = asyncio.get_running_loop()
        try:
            await self._connected()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Fail pending calls and end the connection, from any task. No process or task is left."""
        self._loop = None
        for connection in self._unclosed.values():
            connection.end(self._closed())
        if self._unclosed:
            with anyio.CancelScope(shield=True):  # each step of closing has its own limit
                await asyncio.wait(list(self._unclosed))

    async def tools(
        self,
        *names: str,
        exclude: Iterable[str] = (),
        run: Run | None = None,
        **options: Unpack[ToolOptions],
    ) -> list[Tool[Any]]:
        """Import the tools with these names or glob patterns, or with none given, all of them.

        `effect=` and `risk=` are required, since the server's hints are never trusted; the other
        options are those of `tool`. A name or pattern that matches nothing raises `InvalidInput`.
        Each tool is named `SERVER__NAME`, and keeps the description and schemas that it has now.
        """
        if "effect" not in options or "risk" not in options:
            raise InvalidInput(
                f"Say what the tools of {self.name!r} do, as in effect='read_only', risk='low'."
            )
        _require_text(*names)
        listed = await self.list_tools(run=run)
        specs = {spec.name: spec for spec in listed}
        if len(specs) < len(listed):
            raise McpProtocolError(f"{self._peer} lists two tools under one name. Mend it.")
        unwanted = self._matching(specs, [exclude] if isinstance(exclude, str) else exclude)
        chosen = (self._matching(specs, names) if names else specs.keys()) - unwanted
        return [remote_tool(self.name, specs[name], self._call, options) for name in sorted(chosen)]

    def declare(self, *names: str, effect: EffectClass, risk: Risk) -> list[Capability]:
        """Return these tools' capabilities without connecting, for a grant made beforehand."""
        if pattern := next((name for name in names if "*" in name or "?" in name), None):
            raise InvalidInput(f"Only the server knows what {pattern!r} matches. Give exact names.")
        return [
            Capability(
                alias(self.name, n), id=capability_id(self.name, n), effect=effect, risk=risk
            )
            for n in names
        ]

    async def list_tools(self, *, run: Run | None = None) -> list[types.Tool]:
        """Return the server's own descriptions of its tools. To use them, see `tools`."""
        return await self._list("tools", run)

    async def list_resources(self, *, run: Run | None = None) -> list[types.Resource]:
        """Return the resources that have a fixed URI."""
        return await self._list("resources", run)

    async def list_resource_templates(
        self, *, run: Run | None = None
    ) -> list[types.ResourceTemplate]:
        """Return the patterns of further URIs that can be read."""
        return await self._list("resource_templates", run)

    async def list_prompts(self, *, run: Run | None = None) -> list[types.Prompt]:
        """Return the prompts, with their arguments."""
        return await self._list("prompts", run)

    async def page(
        self, listing: Listing, cursor: str | None = None, *, run: Run | None = None
    ) -> Page:
        """Return one page of a list: the first, or the one that `cursor` leads to."""
        if listing not in get_args(Listing):
            raise InvalidInput(f"There is no list {listing!r}. Give one of {get_args(Listing)}.")
        _require_text(cursor or "")
        async with self._operation(listing.replace("_template", ""), run) as connection:
            return await _page(connection, listing, cursor)

    async def read(self, uri: str, *, run: Run | None = None) -> list[Contents]:
        """Read a resource, of at most 4 MiB. It goes to the host, and to no model."""
        _require_text(uri)
        async with self._operation("resources", run) as connection:
            found = [
                Contents(c.uri, c.text if hasattr(c, "text") else decode(c.blob), c.mime_type)
                for c in (await connection.sdk.read_resource(uri)).contents
            ]
            if not found or not all(_same_uri(contents.uri, uri) for contents in found):
                raise InvalidContent("is empty or names another URI")
            if sum(size(contents.data) for contents in found) > MAX_RESOURCE:
                raise InvalidContent("is larger than 4 MiB")
            return found

    async def prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, run: Run | None = None
    ) -> list[Message]:
        """Render a prompt. It goes to the host, which may hand it to an agent."""
        arguments = dict(arguments or {})
        _require_text(name, *arguments, *arguments.values())
        async with self._operation("prompts", run) as connection:
            messages = (await connection.sdk.get_prompt(name, arguments)).messages
            check_prompt(messages)
            return [to_message(message.role, [message.content]) for message in messages]

    async def complete(
        self,
        of: str,
        argument: str,
        value: str = "",
        *,
        arguments: Mapping[str, str] | None = None,
        run: Run | None = None,
    ) -> types.Completion:
        """Suggest values for an argument `of` a prompt's name or of a resource template.

        `value` is what has been typed so far, and `arguments` are those already chosen.
        """
        known = dict(arguments or {})
        _require_text(of, argument, value, *known, *known.values())
        ref = (
            types.ResourceTemplateReference(uri=of) if "{" in of else types.PromptReference(name=of)
        )
        async with self._operation("completions", run) as connection:
            asked = {"name": argument, "value": value}
            found = (await connection.sdk.complete(ref, asked, known or None)).completion
            count = len(found.values)
            if count > 100 or not all(found.values) or (found.total or count) < count:
                raise InvalidContent("has more than 100 values, an empty one, or too low a total")
            return found

    @asynccontextmanager
    async def subscribe(
        self, *uris: str, lists: bool = False, run: Run | None = None
    ) -> AsyncIterator[AsyncIterator[Notice]]:
        """Follow changes to these resources, and with `lists` to what the server offers.

        Equal notices that wait to be read count once. If the stream or session is lost, reading
        raises and nothing is replayed: subscribe again, then read the resources again.
        """
        _require_text(*uris)
        if not uris and not lists:
            raise InvalidInput("Subscribe to at least one URI, or with lists=True.")
        if self._connection is not None and self._connection.notices_ended:
            self._connection.retire()
            self._connection = None
        async with AsyncExitStack() as stack:
            async with self._operation("subscriptions" if uris else None, run) as connection:
                subscribe = subscribe_stateless if connection.stateless else subscribe_in_session
                notices = await subscribe(connection, stack, uris, lists)
            yield notices

    async def _call(self, name: str, arguments: JsonObject, run: Run) -> types.CallToolResult:
        async with self._operation("tools", run) as connection:
            return await connection.sdk.call_tool(name, arguments)

    async def _list(self, listing: Listing, run: Run | None) -> list[Any]:
        async with self._operation(listing.replace("_template", ""), run) as connection:
            items: list[Any] = []
            seen: set[str | None] = set()
            cursor = None
            while cursor not in seen and len(seen) < _MAX_PAGES:
                seen.add(cursor)
                page = await _page(connection, listing, cursor)
                items += page.items
                if (cursor := page.cursor) is None:
                    return items
            raise InvalidContent(f"repeats a cursor or has more than {_MAX_PAGES:,} pages")

    @asynccontextmanager
    async def _operation(self, feature: str | None, run: Run | None) -> AsyncIterator[Connection]:
        whole = run.cancellation if run else Cancellation()
        connection = None
        try:
            with whole.child(timeout=self.timeout).guard():
                connection = await self._connected()
                if feature is not None and feature not in self.features:
                    raise Unsupported(f"{self._peer} offers no {feature}. Check `features` first.")
                with connection.in_use():
                    yield connection
        except InvalidContent as invalid:
            raise McpProtocolError(f"{self._peer} sent a reply that {invalid}. Mend it.") from None
        except DeadlineExceeded:
            whole.check()
            raise DeadlineExceeded(
                f"{self._peer} did not answer within {self.timeout:g} s. Check that it works, or "
                "give the client a longer timeout.",
                retry="unknown" if connection else "safe",
            ) from None
        except Exception as error:
            failure = translate(error, self._peer, connection.failure if connection else None)
            if connection and isinstance(failure, SessionExpired):
                connection.end(failure)
            raise failure from None

    async def _connected(self) -> Connection:
        connection = self._current(self._options)
        try:
            await connection.ready()
        except McpTransportError:
            if not isinstance(self._target, Stdio) or self._options["mode"] == "legacy":
                raise
            # The version probe crashes servers on early SDKs. A restart repeats no request.
            connection = self._current(legacy := self._options | {"mode": "legacy"})
            await connection.ready()
            self._options = legacy
        sdk = connection.sdk
        self.revision, self.instructions = sdk.protocol_version, sdk.instructions
        self.features = _features(sdk.server_capabilities)
        return connection

    def _current(self, options: dict[str, Any]) -> Connection:
        if self._loop is not asyncio.get_running_loop():
            error = self._closed()
            error.retry = "safe"
            raise error
        if self._connection is None or self._connection.failure is not None:
            self._stderr = bytearray()
            self._connection = Connection(self._peer, self._transport, self.timeout, options)
            self._unclosed[self._connection.task] = self._connection
            self._connection.task.add_done_callback(self._unclosed.pop)
        return self._connection

    def _transport(self, connection: Connection) -> Any:
        match self._target:
            case Stdio():
                return open_stdio(self._target, self._peer, connection.end, self._stderr)
            case Http():
                return open_http(self._target, self._peer, connection.end_notices)
        return open_memory(self._target)

    def _closed(self) -> RunweaveError:
        return McpTransportError(
            f"The client {self.name!r} is not open in this event loop. Use it and its tools inside "
            "its `async with`, by `await`."
        )

    def _matching(self, offered: Iterable[str], patterns: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for pattern in patterns:
            if not (matches := {n for n in offered if n == pattern or fnmatchcase(n, pattern)}):
                known = ", ".join(repr(name[:64]) for name in sorted(offered)[:30]) or "none"
                raise InvalidInput(f"{self._peer} has no tool {pattern!r}. It has {known}.")
            found |= matches
        return found


async def _page(connection: Connection, listing: Listing, cursor: str | None) -> Page:
    result = await getattr(connection.sdk, f"list_{listing}")(cursor=cursor)
    return Page(getattr(result, listing), result.next_cursor)


def _features(offered: types.ServerCapabilities) -> frozenset[str]:
    names = ("tools", "resources", "prompts", "completions")
    found = {name for name in names if getattr(offered, name) is not None}
    if offered.resources and offered.resources.subscribe:
        found.add("subscriptions")
    return frozenset(found)


def _same_uri(one: str, other: str) -> bool:
    with suppress(ValueError):
        return one == other or AnyUrl(one) == AnyUrl(other)
    return False


def _require_text(*values: object) -> None:
    for value in values:
        if not isinstance(value, str):
            raise InvalidInput(
                f"Give each name, URI and argument as a string, not as {type(value).__name__}."
            )
        if sendable(value) != value:
            raise InvalidInput("A name, URI or argument is not valid Unicode. Decode it again.")
