"""The client: every operation has a deadline, is sent at most once, and fails in our own types."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, Self, Unpack

import anyio
from pydantic import AnyUrl

from mcp import types
from mcp.client.caching import CacheConfig
from runweave.core import (
    Cancellation,
    Capability,
    DeadlineExceeded,
    EffectClass,
    InvalidInput,
    JsonObject,
    Risk,
    Run,
    RunweaveError,
)
from runweave.model import Message
from runweave.tool import Tool, ToolOptions

from ._content import MAX_RESOURCE, Contents, Unfit, check_prompt, decode, size, to_message
from ._errors import ProtocolError, SessionExpired, TransportError, Unsupported, translate
from ._http import Http, open_http
from ._link import Link
from ._remote import alias, capability_id, remote_tool
from ._sampling import Sampler, Sampling
from ._server import Server, open_memory, own_version
from ._stdio import Stdio, open_stdio
from ._subscription import Change, subscribe_in_session, subscribe_stateless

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
        if not name.strip() or not timeout > 0 or mode not in ("auto", "legacy"):
            raise InvalidInput("A client needs a name, a timeout above 0, and mode auto or legacy.")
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
            "validate_tool_results": False,  # the tool does, against the schema as it was imported
            "client_info": types.Implementation(name="runweave", version=own_version()),
        }
        self._stderr = bytearray()
        self._link: Link | None = None
        self._owners: set[asyncio.Task[None]] = set()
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
        if self._link is not None:
            self._link.end(self._closed())
        if self._owners:
            with anyio.CancelScope(shield=True):  # each step of closing has its own limit
                await asyncio.wait(self._owners)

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
        listed = await self.list_tools(run=run)
        specs = {spec.name: spec for spec in listed}
        if len(specs) < len(listed):
            raise ProtocolError(f"{self._peer} lists two tools under one name. Mend it.")
        unwanted = self._matching(specs, [exclude] if isinstance(exclude, str) else exclude)
        chosen = (self._matching(specs, names) if names else specs.keys()) - unwanted
        return [remote_tool(self.name, specs[name], self._call, options) for name in sorted(chosen)]

    def declare(self, *names: str, effect: EffectClass, risk: Risk) -> list[Capability]:
        """Give the capabilities of these tools without connecting, for a grant that comes first."""
        return [
            Capability(
                alias(self.name, n), id=capability_id(self.name, n), effect=effect, risk=risk
            )
            for n in names
        ]

    async def list_tools(self, *, run: Run | None = None) -> list[types.Tool]:
        """Give the server's own descriptions of its tools. To use them, see `tools`."""
        return await self._list("tools", run)

    async def list_resources(self, *, run: Run | None = None) -> list[types.Resource]:
        """Give the resources that have a fixed URI."""
        return await self._list("resources", run)

    async def list_resource_templates(
        self, *, run: Run | None = None
    ) -> list[types.ResourceTemplate]:
        """Give the patterns of further URIs that can be read."""
        return await self._list("resource_templates", run)

    async def list_prompts(self, *, run: Run | None = None) -> list[types.Prompt]:
        """Give the prompts, with their arguments."""
        return await self._list("prompts", run)

    async def page(
        self, listing: Listing, cursor: str | None = None, *, run: Run | None = None
    ) -> Page:
        """Give one page of a list: the first, or the one that `cursor` leads to."""
        async with self._operation(listing.replace("_template", ""), run) as link:
            return await _page(link, listing, cursor)

    async def read(self, uri: str, *, run: Run | None = None) -> list[Contents]:
        """Read a resource, of at most 4 MiB. It goes to the host, and to no model."""
        async with self._operation("resources", run) as link:
            found = [
                Contents(c.uri, c.text if hasattr(c, "text") else decode(c.blob), c.mime_type)
                for c in (await link.sdk.read_resource(uri)).contents
            ]
            if not found or not all(_same_uri(contents.uri, uri) for contents in found):
                raise Unfit("is empty or names another URI")
            if sum(size(contents.data) for contents in found) > MAX_RESOURCE:
                raise Unfit("is larger than 4 MiB")
            return found

    async def prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, run: Run | None = None
    ) -> list[Message]:
        """Render a prompt. It goes to the host, which may hand it to an agent."""
        _require_text(arguments)
        async with self._operation("prompts", run) as link:
            messages = (await link.sdk.get_prompt(name, dict(arguments or {}))).messages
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
        _require_text({**(arguments or {}), argument: value})
        ref = (
            types.ResourceTemplateReference(uri=of) if "{" in of else types.PromptReference(name=of)
        )
        async with self._operation("completions", run) as link:
            asked, known = {"name": argument, "value": value}, dict(arguments or {})
            found = (await link.sdk.complete(ref, asked, known or None)).completion
            count = len(found.values)
            if count > 100 or not all(found.values) or (found.total or count) < count:
                raise Unfit("has more than 100 values, an empty one, or too low a total")
            return found

    @asynccontextmanager
    async def subscribe(
        self, *uris: str, lists: bool = False, run: Run | None = None
    ) -> AsyncIterator[AsyncIterator[Change]]:
        """Follow changes to these resources, and with `lists` to what the server offers.

        Equal changes that wait to be read count once. If the stream or session is lost, reading
        raises and nothing is replayed: subscribe again, then read the resources again.
        """
        if not uris and not lists:
            raise InvalidInput("Subscribe to at least one URI, or with lists=True.")
        if self._link is not None and self._link.deaf and not self._link.failure:
            self._link.end(TransportError(f"{self._peer} stopped sending notices. Call again."))
        async with AsyncExitStack() as stack:
            async with self._operation("subscriptions" if uris else None, run) as link:
                subscribe = subscribe_stateless if link.stateless else subscribe_in_session
                changes = await subscribe(link, stack, uris, lists)
            yield changes

    async def _call(self, name: str, arguments: JsonObject, run: Run) -> types.CallToolResult:
        async with self._operation("tools", run) as link:
            return await link.sdk.call_tool(name, arguments)

    async def _list(self, listing: Listing, run: Run | None) -> list[Any]:
        async with self._operation(listing.replace("_template", ""), run) as link:
            items: list[Any] = []
            seen: set[str | None] = set()
            cursor = None
            while cursor not in seen and len(seen) < _MAX_PAGES:
                seen.add(cursor)
                page = await _page(link, listing, cursor)
                items += page.items
                if (cursor := page.cursor) is None:
                    return items
            raise Unfit(f"repeats a cursor or has more than {_MAX_PAGES:,} pages")

    @asynccontextmanager
    async def _operation(self, feature: str | None, run: Run | None) -> AsyncIterator[Link]:
        whole = run.cancellation if run else Cancellation()
        link = None
        try:
            with whole.child(timeout=self.timeout).guard():
                link = await self._connected()
                if feature is not None and feature not in self.features:
                    raise Unsupported(f"{self._peer} offers no {feature}. Check `features` first.")
                yield link
        except Unfit as unfit:
            raise ProtocolError(f"{self._peer} sent a reply that {unfit}. Mend it.") from None
        except DeadlineExceeded:
            whole.check()
            raise DeadlineExceeded(
                f"{self._peer} did not answer within {self.timeout:g} s. Check that it works, or "
                "give the client a longer timeout.",
                retry="unknown" if link else "safe",
            ) from None
        except Exception as error:
            failure = translate(error, self._peer, link.failure if link else None)
            if link and isinstance(failure, SessionExpired):
                link.end(failure)
            raise failure from None

    async def _connected(self) -> Link:
        link = self._current(self._options)
        try:
            await link.ready()
        except TransportError:
            if not isinstance(self._target, Stdio) or self._options["mode"] == "legacy":
                raise
            # Servers on early SDKs die of the probe, and starting one again repeats no request.
            link = self._current(legacy := self._options | {"mode": "legacy"})
            await link.ready()
            self._options = legacy
        self.revision, self.instructions = link.sdk.protocol_version, link.sdk.instructions
        self.features = _features(link.sdk.server_capabilities)
        return link

    def _current(self, options: dict[str, Any]) -> Link:
        if self._loop is not asyncio.get_running_loop():
            error = self._closed()
            error.retry = "safe"
            raise error
        if self._link is None or self._link.failure is not None:
            self._stderr = bytearray()
            self._link = Link(self._peer, self._transport, self.timeout, options)
            self._owners.add(self._link.task)
            self._link.task.add_done_callback(self._owners.discard)
        return self._link

    def _transport(self, link: Link) -> Any:
        match self._target:
            case Stdio():
                return open_stdio(self._target, self._peer, link.end, self._stderr)
            case Http():
                return open_http(self._target, self._peer, link.deafen)
        return open_memory(self._target)

    def _closed(self) -> RunweaveError:
        return TransportError(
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


async def _page(link: Link, listing: Listing, cursor: str | None) -> Page:
    result = await getattr(link.sdk, f"list_{listing}")(cursor=cursor)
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


def _require_text(arguments: Mapping[str, str] | None) -> None:
    for name, value in (arguments or {}).items():
        if not isinstance(value, str):
            raise InvalidInput(f"The argument {name!r} must be a string. Convert it with str().")
