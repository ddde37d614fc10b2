"""Encodes a request as the body of a chat completion."""

from collections.abc import Iterator
from typing import Any

from runweave.core import JsonObject
from runweave.model import (
    Audio,
    Citation,
    Document,
    Image,
    Media,
    NamedTool,
    Opaque,
    OutputSchema,
    Part,
    Reasoning,
    ReasoningEffort,
    Refusal,
    Role,
    Text,
    ToolCall,
    ToolResult,
)

from .._transport import (
    OpenAIEncoder,
    Quirks,
    data_url,
    in_strict_order,
    media_type,
    prose,
    raw_arguments_of,
    result_text,
    text_of,
)

_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav"}


class ChatEncoder(OpenAIEncoder):
    owned = frozenset({"model", "messages", "stream", "n"})
    limit_field = "max_tokens"

    def path(self) -> str:
        return "chat/completions"

    def takes(self, media: Media, role: Role) -> bool:
        if role in ("assistant", "system"):
            return False
        if isinstance(media, Image):
            return media.file_id is None and self.takes_image(media)
        if media.data is None:
            return isinstance(media, Document) and media.file_id is not None
        if isinstance(media, Audio):
            return not self.official or _audio_format(media) in ("mp3", "wav")
        return media_type(media) == "application/pdf" or text_of(media) is not None

    def body(self) -> JsonObject:
        request, quirks = self.request, self.quirks
        messages = list(self._messages())
        if not self.official:
            messages = in_strict_order(messages, reply_after_results=quirks.reply_after_results)
        body: JsonObject = {"model": self.info.name, "messages": messages}
        body["stream"] = self.target.streaming
        if self.target.streaming and quirks.stream_options:
            body["stream_options"] = {"include_usage": True}
        if request.reasoning:
            body |= _reasoning(request.reasoning, quirks)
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
            max_output_tokens=self.limit_field,
            seed=quirks.seed_field,
            stop="stop",
        )

    def id_pattern(self) -> str | None:
        return self.quirks.call_ids or (".{1,40}" if self.official else None)

    def issued(self, part: Text | Reasoning | Refusal | ToolCall | Citation) -> bool:
        from_responses = (part.extra or {}).keys() & {"id", "item"}  # as the same server spoke
        return super().issued(part) and not from_responses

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
            if role != "assistant":
                yield {"role": "user" if role == "tool" else role, "content": self._content(rest)}
            elif (said := self._assistant(rest))["content"] != "":  # which Mistral refuses
                yield said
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
        if "tool_calls" in message and self.quirks.reasoning_on_calls:
            message.setdefault("reasoning_content", "")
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
            audio = {"data": part.data, "format": _audio_format(part)}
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


def _audio_format(audio: Media) -> str:
    subtype = media_type(audio).partition("/")[2]
    return _AUDIO_FORMATS.get(subtype, subtype)


def _reasoning(effort: ReasoningEffort, quirks: Quirks) -> JsonObject:
    on = effort != "none"
    level = {"reasoning_effort": effort} if on else {}
    match quirks.reasoning_field:
        case "openrouter":
            return {"reasoning": {"effort": effort}}
        case "deepseek":
            return {"thinking": {"type": "enabled" if on else "disabled"}, **level}
        case "together":
            return {"reasoning": {"enabled": on}, **level}
        case "qwen":
            return {"enable_thinking": on}
        case "template":
            return {"chat_template_kwargs": {"enable_thinking": on}, **level}
    return {"reasoning_effort": effort}
