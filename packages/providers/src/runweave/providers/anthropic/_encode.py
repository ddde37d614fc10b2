"""Encodes a request as the body of a message."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from urllib.parse import quote

from runweave.core import JsonObject
from runweave.model import (
    Citation,
    Document,
    Image,
    Media,
    NamedTool,
    Opaque,
    Part,
    Reasoning,
    Role,
    ToolCall,
    ToolResult,
)

from .._transport import (
    COMMON_IMAGES,
    BlockEncoder,
    Blocks,
    Claude,
    arguments_of,
    media_type,
    overlay,
    prose,
    text_of,
)

_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class MessagesEncoder(BlockEncoder):
    owned = frozenset({"model", "messages", "system", "stream"})
    opaque_kinds = frozenset({"block", "container"})
    citations = False
    cache: str | None = None
    max_tokens: int | None = None

    @cached_property
    def claude(self) -> Claude:
        name = self.target.base_model
        return Claude(name, self.request, self.quirks, self.options, self.max_tokens)

    def path(self) -> str:
        return "messages"

    def id_pattern(self) -> str | None:
        return "[A-Za-z0-9_-]+"

    def takes(self, media: Media, role: Role) -> bool:
        if role in ("system", "assistant") or not isinstance(media, Image | Document):
            return False
        kinds = COMMON_IMAGES if isinstance(media, Image) else {"application/pdf"}
        unknown = media.file_id is not None or not media.media_type
        return unknown or media_type(media) in kinds or text_of(media) is not None

    def defaults(self) -> JsonObject:
        defaults = self.claude.binding()
        if id := self._container():
            described = isinstance(self.options.get("container"), dict)
            defaults["container"] = {"id": id} if described else id
        return defaults

    def _container(self) -> object:
        """Return the id of the latest sandbox, which a call that was made from it needs back."""
        tag = self.target.issuer, "container"
        for message in reversed(self.request.messages):
            for part in message.content:
                if type(part) is Opaque and (part.provider, part.kind) == tag:
                    return None if _expired(part.value) else part.value.get("id")
        return None

    def body(self) -> JsonObject:
        request, cache = self.request, self.cache
        system, turns = self.conversation()
        messages = [_message(assistant, blocks) for assistant, blocks in turns]
        body: JsonObject = {"model": self.info.name, "max_tokens": self.claude.limit}
        body["stream"] = self.target.streaming
        body |= self._tools() | {"messages": messages}
        if (schema := self.claude_schema(system)) is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if system:
            body["system"] = system
        if (thinking := self.claude.thinking()) is None:
            self.warn("field.ignored", "The output limit leaves no room for reasoning.")
        body = overlay(body, thinking or {})
        if request.seed is not None:
            self.ignore("seed")
        if cache:
            for blocks in body.get("tools"), system, messages and messages[-1]["content"]:
                if blocks and blocks[-1].get("type") not in ("thinking", "redacted_thinking"):
                    blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral", "ttl": cache}}
        return body | self.settings(temperature="temperature", top_p="top_p", stop="stop_sequences")

    def _tools(self) -> JsonObject:
        request = self.request
        if not request.tools:
            return {}
        tools = [
            {"name": t.name, "description": t.description, "input_schema": self.parameters(t)}
            for t in request.tools
        ]
        choice: JsonObject
        if isinstance(request.tool_choice, NamedTool):
            choice = {"type": "tool", "name": request.tool_choice.name}
        else:
            choice = {"type": _CHOICES[request.tool_choice]}
        if request.parallel_tools is False and request.tool_choice != "none":
            choice["disable_parallel_tool_use"] = True
        return {"tools": tools, "tool_choice": choice}

    def text_block(self, text: str) -> JsonObject:
        return {"type": "text", "text": text}

    def blocks(self, parts: Sequence[Part], role: str) -> Blocks:
        blocks: Blocks = []
        for part in parts:
            if (text := prose(part)) is not None:
                if text.strip():  # a blank block is rejected
                    blocks.append(self.text_block(text))
                elif blocks and blocks[-1].get("type") == "text":
                    blocks[-1] = blocks[-1] | {"text": blocks[-1]["text"] + text}
            elif isinstance(part, Citation):
                if part.extra and blocks and blocks[-1].get("type") == "text":
                    cited = [*blocks[-1].get("citations", ()), part.extra]
                    blocks[-1] = blocks[-1] | {"citations": cited}
            elif isinstance(part, Opaque) and part.kind == "block":
                blocks.append(part.value)
            elif isinstance(part, Opaque) and part.kind == "container":
                continue  # it is a field of the request
            elif isinstance(part, Image | Document) and role not in ("system", "assistant"):
                blocks.append(self._media(part))
            elif isinstance(part, Reasoning) and (not part.signature or self.claude.omits_thinking):
                self.warn("reasoning.dropped", "Thinking that cannot be resumed was not sent.")
            elif isinstance(part, Reasoning):
                blocks.append(_thinking(part))
            elif isinstance(part, ToolCall):
                call = {"id": part.id, "name": part.name, "input": arguments_of(part)}
                blocks.append({"type": "tool_use"} | call | (part.extra or {}))
            elif isinstance(part, ToolResult):
                result = {"type": "tool_result", "tool_use_id": part.call_id}
                content = self.blocks(part.content, "tool")
                if part.is_error and not content:
                    content = [{"type": "text", "text": "Error"}]
                blocks.append(result | {"content": content, "is_error": part.is_error})
            else:
                raise self.unfit(part, f"in a {role} message")
        return blocks

    def _media(self, media: Media) -> JsonObject:
        source: JsonObject
        if media.url is not None:
            source = {"type": "url", "url": media.url}
        elif media.file_id is not None:
            source = {"type": "file", "file_id": media.file_id}
        elif (text := self.plain_text(media)) is not None:
            source = {"type": "text", "media_type": "text/plain", "data": text}
        else:
            source = {"type": "base64", "media_type": media_type(media), "data": media.data}
        if isinstance(media, Image):
            return {"type": "image", "source": source}
        block: JsonObject = {"type": "document", "source": source}
        if self.citations and self.request.output == "text":  # the two cannot be combined
            block["citations"] = {"enabled": True}
        return block | ({"title": media.name} if media.name else {})


def _message(assistant: bool, blocks: Blocks) -> JsonObject:
    results_first = sorted(blocks, key=lambda block: block.get("type") != "tool_result")
    return {"role": "assistant" if assistant else "user", "content": results_first}


def _thinking(part: Reasoning) -> JsonObject:
    if part.redacted:
        return {"type": "redacted_thinking", "data": part.signature}
    return {"type": "thinking", "thinking": part.text, "signature": part.signature}


def _expired(container: JsonObject) -> bool:
    with suppress(ValueError, TypeError):
        return datetime.fromisoformat(container.get("expires_at", "")) <= datetime.now(UTC)
    return False


class VertexMessagesEncoder(MessagesEncoder):
    """On Vertex AI the model is in the path, and the version in the body."""

    def path(self) -> str:
        verb = "streamRawPredict" if self.target.streaming else "rawPredict"
        return f"models/{quote(self.info.name, safe='@')}:{verb}"

    def takes(self, media: Media, role: Role) -> bool:
        return media.data is not None and super().takes(media, role)  # neither URLs nor uploads

    def defaults(self) -> JsonObject:
        return super().defaults() | {"anthropic_version": "vertex-2023-10-16"}

    def body(self) -> JsonObject:
        return {name: value for name, value in super().body().items() if name != "model"}
