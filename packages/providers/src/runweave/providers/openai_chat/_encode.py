"""Encodes a request as the body of a chat completion."""

from collections.abc import Iterator
from typing import Any

from runweave.core import JsonObject
from runweave.model import (
    Audio,
    Citation,
    Document,
    Image,
    NamedTool,
    Opaque,
    OutputSchema,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
)

from .._transport import OpenAIEncoder, data_url, prose, raw_arguments_of, result_text

_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav"}


class ChatEncoder(OpenAIEncoder):
    owned = frozenset({"model", "messages", "stream", "n"})

    def body(self, streaming: bool, limit_field: str) -> JsonObject:
        request = self.request
        body: JsonObject = {"model": self.info.name, "messages": list(self._messages())}
        body["stream"] = streaming
        if streaming:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": self.function(tool)} for tool in request.tools
            ]
            body |= self.settings(parallel_tools="parallel_tool_calls")
            if isinstance(choice := request.tool_choice, NamedTool):
                body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
            elif choice != "auto":
                body["tool_choice"] = choice
        if isinstance(request.output, OutputSchema):
            schema = self.output_schema(request.output)
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.output == "json":
            body["response_format"] = {"type": "json_object"}
        return body | self.settings(
            temperature="temperature",
            top_p="top_p",
            max_output_tokens=limit_field,
            seed="seed",
            stop="stop",
        )

    def _messages(self) -> Iterator[JsonObject]:
        # A tool message holds only text, and all tool messages must be adjacent.
        attached: list[JsonObject] = []
        for role, parts in self.sendable_messages():
            results = [part for part in parts if isinstance(part, ToolResult)]
            for result in results:
                media = [self._part(part) for part in result.content if prose(part) is None]
                text = result_text(result) or ("See the next message." if media else "")
                yield {"role": "tool", "tool_call_id": result.call_id, "content": text}
                if media:
                    label = f"Attached to the result of {result.call_id}:"
                    attached += {"type": "text", "text": label}, *media
            if not (rest := parts[len(results) :]):
                continue
            if attached:
                yield {"role": "user", "content": attached}
                attached = []
            if role == "assistant":
                yield self._assistant(rest)
            else:
                yield {"role": "user" if role == "tool" else role, "content": self._content(rest)}
        if attached:
            yield {"role": "user", "content": attached}

    def _assistant(self, parts: list[Part]) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": ""}
        thoughts: list[JsonObject] = []
        for part in parts:
            if isinstance(part, ToolCall):
                function = {"name": part.name, "arguments": raw_arguments_of(part)}
                call = {"id": part.id, "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(call | (part.extra or {}))
            elif isinstance(part, Reasoning):
                extra = part.extra or {}
                message |= extra.get("fields", {})
                if (field := extra.get("field", "reasoning_content")) == "thinking":
                    inner = [{"type": "text", "text": part.text}]
                    thoughts.append({"type": "thinking", "thinking": inner})
                elif not part.redacted:
                    message[field] = message.get(field, "") + part.text
            elif (text := prose(part)) is not None:
                message["content"] += text
            elif not isinstance(part, Citation):  # it only annotates text, which is sent
                raise self.unfit(part, "in an assistant message")
        if thoughts:
            said = [{"type": "text", "text": message["content"]}] if message["content"] else []
            message["content"] = thoughts + said
        elif "tool_calls" in message:
            message["content"] = message["content"] or None
        return message

    def _content(self, parts: list[Part]) -> Any:
        if len(parts) == 1 and (text := prose(parts[0])) is not None:
            return text
        return [self._part(part) for part in parts]

    def _part(self, part: Part) -> JsonObject:
        if (text := prose(part)) is not None:
            return {"type": "text", "text": text}
        if isinstance(part, Image) and (url := data_url(part)):
            return {"type": "image_url", "image_url": {"url": url}}
        if isinstance(part, Audio) and part.data is not None:
            subtype = (part.media_type or "").partition("/")[2]
            audio = {"data": part.data, "format": _AUDIO_FORMATS.get(subtype, subtype)}
            return {"type": "input_audio", "input_audio": audio}
        if isinstance(part, Document) and part.file_id:
            return {"type": "file", "file": {"file_id": part.file_id}}
        if isinstance(part, Document) and part.data is not None:
            if (text := self.plain_text(part)) is not None:  # the file part takes only PDFs
                return {"type": "text", "text": text}
            file = {"filename": part.name or "document.pdf", "file_data": data_url(part)}
            return {"type": "file", "file": file}
        if isinstance(part, Opaque) and part.kind == "content_part":
            return part.value
        raise self.unfit(part, "in this form", "Give media as data, or use the Responses protocol.")
