"""Encodes a request as the body of Converse."""

import mimetypes
import re
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import quote

from runweave.core import JsonObject
from runweave.core.extend import dump_json
from runweave.model import (
    Audio,
    Citation,
    Image,
    Media,
    NamedTool,
    Opaque,
    OutputSchema,
    Part,
    Reasoning,
    Request,
    Role,
    ToolCall,
    ToolResult,
)

from .._transport import (
    ACKNOWLEDGEMENT,
    BINDING_BETA,
    COMMON_IMAGES,
    BlockEncoder,
    Blocks,
    Claude,
    Quirks,
    arguments_of,
    media_type,
    overlay,
    prose,
    raw_arguments_of,
    result_text,
    results_and_rest,
    text_of,
)

_MODEL_FIELDS = "additionalModelRequestFields"
_OFFICE = "application/vnd.openxmlformats-officedocument"
_DOCUMENTS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    f"{_OFFICE}.wordprocessingml.document": "docx",
    "application/vnd.ms-excel": "xls",
    f"{_OFFICE}.spreadsheetml.sheet": "xlsx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
}
_IMAGES = {kind: kind.removeprefix("image/") for kind in COMMON_IMAGES}
_AUDIO = {f"audio/{name}": name for name in ("mp3", "wav", "aac", "flac", "ogg", "opus", "webm")}
_AUDIO |= {"audio/mpeg": "mp3", "audio/x-wav": "wav", "audio/mp4": "mp4"}


def model_path(name: str) -> str:
    """Return a model's path. An id may hold a colon, and an ARN a slash."""
    return f"model/{quote(name, safe='')}"


def claude_of(name: str, request: Request, quirks: Quirks, options: JsonObject) -> Claude | None:
    """Return Claude's view of a request, or None for any other model."""
    if "claude" not in name.lower():
        return None
    return Claude(name, request, quirks, options.get(_MODEL_FIELDS) or {})


class ConverseEncoder(BlockEncoder):
    owned = frozenset({"modelId", "messages", "system"})
    opaque_kinds = frozenset({"block"})
    cache: str | None = None
    _documents = 0

    @cached_property
    def _claude(self) -> Claude | None:
        return claude_of(self.target.base_model, self.request, self.quirks, self.options)

    @property
    def _offers_tools(self) -> bool:
        """Converse has no choice of `none`, and takes earlier calls only beside a list of tools."""
        ours = bool(self.request.tools) and self.request.tool_choice != "none"
        return ours or "toolConfig" in self.options

    def path(self) -> str:
        verb = "converse-stream" if self.target.streaming else "converse"
        return f"{model_path(self.info.name)}/{verb}"

    def id_pattern(self) -> str | None:
        usual = "[A-Za-z0-9_-]{1,64}" if self._claude else "[A-Za-z0-9_.:-]{1,64}"
        return self.quirks.call_ids or usual

    def takes(self, media: Media, role: Role) -> bool:
        return role in ("user", "tool") and bool(_format(media) or text_of(media) is not None)

    def defaults(self) -> JsonObject:
        binding = self._claude and self._claude.binding()
        return {_MODEL_FIELDS: binding} if binding else {}

    def body(self) -> JsonObject:
        request = self.request
        system, turns = self.conversation()
        messages = [message for turn in turns for message in self._messages(*turn)]
        body: JsonObject = {"messages": messages, **self._tools(), **self._output(system)}
        config = self.settings(
            temperature="temperature",
            top_p="topP",
            max_output_tokens="maxTokens",
            stop="stopSequences",
        )
        if self._claude and "maxTokens" not in self.options.get("inferenceConfig", {}):
            config.setdefault("maxTokens", self._claude.limit)
        if request.seed is not None:
            self.ignore("seed")
        if self.cache:
            mark = {"type": "default"} | ({"ttl": self.cache} if self.cache != "5m" else {})
            tools = body.get("toolConfig", {}).get("tools") if self._claude else None
            for blocks in tools, system, messages and messages[-1]["content"]:
                if blocks and not blocks[-1].keys() & {"reasoningContent", "document"}:
                    blocks.append({"cachePoint": mark})
        fields = self._model_fields(config | self.options.get("inferenceConfig", {}))
        rest = {"system": system, "inferenceConfig": config, _MODEL_FIELDS: fields}
        return body | {name: value for name, value in rest.items() if value}

    def _model_fields(self, config: JsonObject) -> JsonObject:
        effort, name = self.request.reasoning, self.target.base_model.lower()
        if self._claude:
            if (fields := self._claude.thinking()) is None:
                self.warn("field.ignored", "The output limit leaves no room for reasoning.")
            return overlay(
                fields or {}, {"anthropic_beta": [BINDING_BETA]} if self.defaults() else {}
            )
        if effort in (None, "none"):
            return {}
        if "nova-2" in name:
            if effort == "high" and config.keys() & {"maxTokens", "temperature", "topP"}:
                effort = "medium"
                fact = "takes no output limit or sampling with reasoning='high'"
                self.warn("field.ignored", f"{self.info} {fact}, so 'medium' was sent.")
            return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}
        return {"reasoning_config" if "qwen" in name else "reasoning_effort": effort}

    def _tools(self) -> JsonObject:
        request = self.request
        if not request.tools or request.tool_choice == "none":
            return {}
        tools = [
            {"name": tool.name, "inputSchema": {"json": self.parameters(tool)}}
            | ({"description": tool.description} if tool.description else {})
            for tool in request.tools
        ]
        config: JsonObject = {"tools": [{"toolSpec": tool} for tool in tools]}
        if isinstance(request.tool_choice, NamedTool):
            config["toolChoice"] = {"tool": {"name": request.tool_choice.name}}
        elif request.tool_choice == "required":
            config["toolChoice"] = {"any": {}}
        if request.parallel_tools is False:
            self.ignore("parallel_tools")
        return {"toolConfig": config}

    def _output(self, system: Blocks) -> JsonObject:
        schema, output = self.claude_schema(system), self.request.output
        if schema is None or not isinstance(output, OutputSchema):
            return {}
        structure = {"jsonSchema": {"name": output.name, "schema": dump_json(schema)}}
        return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}}}

    def _messages(self, assistant: bool, blocks: Blocks) -> list[JsonObject]:
        """Put results first, or in a message of their own for models that want that."""
        if assistant:
            return [{"role": "assistant", "content": blocks}]
        results, rest = results_and_rest(blocks, lambda block: "toolResult" in block)
        documents = any("document" in block for block in rest)
        if documents and not any("text" in block for block in rest):
            rest.append({"text": "See the document."})  # one is refused without some text
        apart = self.quirks.reply_after_results or (documents and self._claude is not None)
        if not (results and rest and apart):
            return [{"role": "user", "content": results + rest}]
        reply = {"role": "assistant", "content": [{"text": ACKNOWLEDGEMENT}]}
        return [{"role": "user", "content": results}, reply, {"role": "user", "content": rest}]

    def blocks(self, parts: Sequence[Part], role: str) -> Blocks:
        blocks: Blocks = []
        for part in parts:
            if (text := prose(part)) is not None:
                blocks += [{"text": text}] if text.strip() else []  # a blank block is rejected
            elif isinstance(part, Media) and role not in ("system", "assistant"):
                blocks.append(self._media(part))
            elif isinstance(part, Reasoning):
                blocks += self._reasoning(part)
            elif isinstance(part, ToolCall) and self._offers_tools:
                call = {"toolUseId": part.id, "name": part.name, "input": arguments_of(part)}
                blocks.append({"toolUse": call})
            elif isinstance(part, ToolCall):
                blocks.append({"text": f"[Called {part.name} with {raw_arguments_of(part)}]"})
            elif isinstance(part, ToolResult):
                blocks += self._result(part)
            elif isinstance(part, Opaque) and part.kind == "block":
                blocks.append(part.value)
            elif not isinstance(part, Citation):  # it only annotates text, which is sent
                raise self.unfit(part, f"in a {role} message")
        return blocks

    def _reasoning(self, part: Reasoning) -> list[JsonObject]:
        if not part.signature or (self._claude and self._claude.omits_thinking):
            self.warn("reasoning.dropped", "Thinking that cannot be resumed was not sent.")
            return []
        if part.redacted:
            return [{"reasoningContent": {"redactedContent": part.signature}}]
        signed = {"text": part.text, "signature": part.signature}
        return [{"reasoningContent": {"reasoningText": signed}}]

    def _result(self, result: ToolResult) -> list[JsonObject]:
        """Models differ in the media that a result may hold, so all of it follows the result."""
        attached = self.blocks([part for part in result.content if prose(part) is None], "tool")
        if attached:
            attached.insert(0, {"text": f"Attached to the result of {result.call_id}:"})
        flagged = self._offers_tools and self._claude is not None  # not every model has `status`
        text = result_text(result, flag=not flagged)
        text = text if text.strip() else "See the attachment." if attached else "(no output)"
        if not self._offers_tools:
            return [{"text": f"[Result of {result.name or result.call_id}: {text}]"}, *attached]
        block: JsonObject = {"toolUseId": result.call_id, "content": [{"text": text}]}
        if flagged and result.is_error:
            block["status"] = "error"
        return [{"toolResult": block}, *attached]

    def _media(self, media: Media) -> JsonObject:
        if (text := self.plain_text(media)) is not None:
            return {"text": text if text.strip() else "(an empty document)"}
        if (format := _format(media)) is None:
            advice = "Give a common type of image, audio or document, as data or an s3:// URL."
            raise self.unfit(media, "of this type or form", advice)
        source = {"bytes": media.data} if media.data else {"s3Location": {"uri": media.url}}
        block = {"format": format, "source": source}
        if isinstance(media, Image | Audio):
            return {type(media).__name__.lower(): block}
        self._documents += 1  # names must differ, and few characters are allowed in them
        words = re.findall(r"[A-Za-z0-9-]+", media.name or "")
        name = f"{' '.join(words)[:150].strip() or 'Document'} ({self._documents})"
        return {"document": block | {"name": name}}


def _format(media: Media) -> str | None:
    if not (media.data or (media.url or "").startswith("s3://")):
        return None
    kind = media_type(media) or mimetypes.guess_type(media.url or "")[0] or ""
    formats = _IMAGES if isinstance(media, Image) else _AUDIO if isinstance(media, Audio) else None
    return (formats or _DOCUMENTS).get(kind)
