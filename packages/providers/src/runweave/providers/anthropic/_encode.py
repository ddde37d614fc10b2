"""Encodes a request as the body of a message."""

import re

from runweave.core import JsonObject, digest
from runweave.core.extend import dump_json
from runweave.model import (
    Citation,
    Document,
    Image,
    Media,
    NamedTool,
    Opaque,
    OutputSchema,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
)

from .._transport import Dialect, Encoder, arguments_of, prose

_DIALECT = Dialect(value_rules={"format"}, all_required=False, recursive=False)
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_ONLY_JSON = "Answer with one JSON value and nothing else, not even a code fence."


class MessagesEncoder(Encoder):
    owned = frozenset({"model", "messages", "system", "stream"})
    citations = False

    def body(self, streaming: bool, max_tokens: int, cache: str | None) -> JsonObject:
        request = self.request
        system, messages = self._conversation()
        body: JsonObject = {"model": self.info.name, "max_tokens": max_tokens, "stream": streaming}
        body |= self._tools() | self._output(system) | {"messages": messages}
        if system:
            body["system"] = system
        if request.seed is not None:
            self.ignore("seed")
        if cache:
            for blocks in body.get("tools"), system, messages and messages[-1]["content"]:
                if blocks and blocks[-1].get("type") not in ("thinking", "redacted_thinking"):
                    blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral", "ttl": cache}}
        return body | self.settings(
            temperature="temperature",
            top_p="top_p",
            max_output_tokens="max_tokens",
            stop="stop_sequences",
        )

    def _tools(self) -> JsonObject:
        request = self.request
        if not request.tools:
            return {}
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        choice: JsonObject
        if isinstance(request.tool_choice, NamedTool):
            choice = {"type": "tool", "name": request.tool_choice.name}
        else:
            choice = {"type": _CHOICES[request.tool_choice]}
        if request.parallel_tools is False and request.tool_choice != "none":
            choice["disable_parallel_tool_use"] = True
        return {"tools": tools, "tool_choice": choice}

    def _output(self, system: list[JsonObject]) -> JsonObject:
        if isinstance(output := self.request.output, OutputSchema):
            if (schema := self.strict_output(output, _DIALECT)) is not None:
                return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
            wish = f"{_ONLY_JSON} It must fit this JSON Schema: {dump_json(output.schema)}"
            system.append({"type": "text", "text": wish})
        elif output == "json":
            self.emulate("structured_output", "JSON output has no schema")
            system.append({"type": "text", "text": _ONLY_JSON})
        return {}

    def _conversation(self) -> tuple[list[JsonObject], list[JsonObject]]:
        system: list[JsonObject] = []
        messages: list[JsonObject] = []
        for role, parts in self.sendable_messages():
            blocks = self._blocks(parts, role)
            side = "assistant" if role == "assistant" else "user"
            if role == "system":
                system += blocks
            elif messages and messages[-1]["role"] == side:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": side, "content": blocks})
        for message in messages:
            if message["role"] == "user":
                message["content"].sort(key=lambda block: block.get("type") != "tool_result")
        return system, messages

    def _blocks(self, parts: list[Part] | tuple[Part, ...], role: str) -> list[JsonObject]:
        blocks: list[JsonObject] = []
        for part in parts:
            if (text := prose(part)) is not None:
                if text.strip():  # a blank block is rejected
                    blocks.append({"type": "text", "text": text})
                elif blocks and blocks[-1].get("type") == "text":
                    blocks[-1] = blocks[-1] | {"text": blocks[-1]["text"] + text}
            elif isinstance(part, Citation):
                if part.extra and blocks and blocks[-1].get("type") == "text":
                    cited = [*blocks[-1].get("citations", ()), part.extra]
                    blocks[-1] = blocks[-1] | {"citations": cited}
            elif isinstance(part, Opaque) and part.kind == "block":
                blocks.append(part.value)
            elif isinstance(part, Image | Document) and role not in ("system", "assistant"):
                blocks.append(self._media(part))
            elif isinstance(part, Reasoning) and not part.signature:
                self.warn("reasoning.dropped", "Thinking that was never signed was not sent.")
            elif isinstance(part, Reasoning):
                blocks.append(_thinking(part))
            elif isinstance(part, ToolCall):
                call = {"id": _id(part.id), "name": part.name, "input": arguments_of(part)}
                blocks.append({"type": "tool_use"} | call | (part.extra or {}))
            elif isinstance(part, ToolResult):
                result = {"type": "tool_result", "tool_use_id": _id(part.call_id)}
                content = self._blocks(part.content, "tool")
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
            source = {"type": "base64", "media_type": media.media_type, "data": media.data}
        if isinstance(media, Image):
            return {"type": "image", "source": source}
        block: JsonObject = {"type": "document", "source": source}
        if self.citations and self.request.output == "text":  # the two cannot be combined
            block["citations"] = {"enabled": True}
        return block | ({"title": media.name} if media.name else {})


def _thinking(part: Reasoning) -> JsonObject:
    if part.redacted:
        return {"type": "redacted_thinking", "data": part.signature}
    return {"type": "thinking", "thinking": part.text, "signature": part.signature}


def _id(id: str) -> str:
    """Other vendors' call ids may have characters that this one rejects."""
    return id if re.fullmatch(r"[A-Za-z0-9_-]+", id) else f"call_{digest(id)[:24]}"
