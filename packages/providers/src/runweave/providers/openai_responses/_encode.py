"""Encodes a request as the body of a response."""

from collections.abc import Iterator
from typing import Any

from runweave.core import JsonObject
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
    Refusal,
    Role,
    Text,
    ToolCall,
    ToolResult,
    require_feature,
)

from .._transport import (
    OpenAIEncoder,
    data_url,
    in_strict_order,
    media_type,
    prose,
    raw_arguments_of,
    result_text,
    text_of,
)

_FILES = ("application/pdf", "application/msword", "application/rtf", "application/vnd.")


class ResponsesEncoder(OpenAIEncoder):
    owned = frozenset({"model", "input", "stream"})
    opaque_kinds = frozenset({"input_item"})

    def path(self) -> str:
        return "responses"

    def defaults(self) -> JsonObject:
        return {"store": False}

    def id_pattern(self) -> str | None:
        return self.quirks.call_ids or ".{1,64}"

    def takes(self, media: Media, role: Role) -> bool:
        if role in ("assistant", "system") or not isinstance(media, Image | Document):
            return False
        if isinstance(media, Image):
            return self.takes_image(media)
        return media.data is None or media_type(media).startswith(_FILES) or bool(text_of(media))

    def body(self) -> JsonObject:
        request, stored = self.request, bool(self.options.get("store"))
        for name in self.settings(seed="seed", stop="stop"):
            require_feature(name, "unsupported", request.policy, str(self.info))
        items: list[JsonObject] = []
        for role, parts in self.sendable_messages():
            items += (
                self._output(parts, stored) if role == "assistant" else self._input(role, parts)
            )
        if not self.official:
            reply = self.quirks.reply_after_results
            items = in_strict_order(items, text_type="input_text", reply_after_results=reply)
        body: JsonObject = {"model": self.info.name, "input": items}
        body["stream"] = self.target.streaming
        if request.reasoning:
            body["reasoning"] = {"effort": request.reasoning}
        if request.tools:
            # A tool that does not say is taken for strict.
            plain = {"type": "function", "strict": False}
            body["tools"] = [plain | self.function(tool) for tool in request.tools]
            body |= self.settings(parallel_tools="parallel_tool_calls")
            if isinstance(choice := request.tool_choice, NamedTool):
                body["tool_choice"] = {"type": "function", "name": choice.name}
            elif choice != "auto":
                body["tool_choice"] = choice
        if isinstance(request.output, OutputSchema):
            body["text"] = {"format": {"type": "json_schema"} | self.output_schema(request.output)}
        elif request.output == "json":
            body["text"] = {"format": {"type": "json_object"}}
        return body | self.settings(
            temperature="temperature", top_p="top_p", max_output_tokens="max_output_tokens"
        )

    def _input(self, role: str, parts: list[Part]) -> list[JsonObject]:
        items: list[JsonObject] = []
        content: list[JsonObject] | None = None
        for part in parts:
            if isinstance(part, ToolResult):
                answer = {"call_id": part.call_id, "output": self._result(part)}
                items.append({"type": "function_call_output"} | answer)
            elif isinstance(part, Opaque) and part.kind == "input_item":
                items.append(part.value)
                content = None
            else:
                if content is None:
                    content = []
                    items.append({"role": "user" if role == "tool" else role, "content": content})
                content.append(self._part(part))
        if len(parts) == 1 and (text := prose(parts[0])) is not None:
            items[0]["content"] = text
        return items

    def _result(self, result: ToolResult) -> Any:
        text = result_text(result)
        if not (media := [self._part(part) for part in result.content if prose(part) is None]):
            return text
        return [{"type": "input_text", "text": text}, *media] if text else media

    def _part(self, part: Part) -> JsonObject:
        if (text := prose(part)) is not None:
            return {"type": "input_text", "text": text}
        if isinstance(part, Image):
            source = {"file_id": part.file_id} if part.file_id else {"image_url": data_url(part)}
            return {"type": "input_image", "detail": "auto", **source}
        if isinstance(part, Document) and part.data is None:
            source = {"file_id": part.file_id} if part.file_id else {"file_url": part.url}
            return {"type": "input_file", **source}
        if isinstance(part, Document):
            if (text := self.plain_text(part)) is not None:
                return {"type": "input_text", "text": text}
            name = part.name or "document.pdf"
            return {"type": "input_file", "filename": name, "file_data": data_url(part)}
        if isinstance(part, Opaque) and part.kind == "content_part":
            return part.value
        raise self.unfit(part, "over the Responses protocol")

    def _output(self, parts: list[Part], stored: bool) -> Iterator[JsonObject]:
        message: JsonObject = {}
        # The API rejects reasoning that led to nothing, as when the output limit cut it off.
        last = max((n for n, part in enumerate(parts) if type(part) is not Reasoning), default=-1)
        for position, part in enumerate(parts):
            if isinstance(part, Reasoning):
                item = (part.extra or {}).get("item")
                if item and position < last and (part.signature or stored or item.get("content")):
                    yield item | ({"encrypted_content": part.signature} if part.signature else {})
                else:
                    self.warn("reasoning.dropped", "Reasoning that cannot be resumed was not sent.")
            elif isinstance(part, ToolCall):
                call = {"call_id": part.id, "name": part.name, "arguments": raw_arguments_of(part)}
                yield {"type": "function_call"} | (part.extra or {}) | call
            elif isinstance(part, Text | Refusal) and part.extra and "id" in part.extra:
                if message.get("id") != part.extra["id"]:
                    message = {"type": "message", "role": "assistant", "status": "completed"}
                    message |= part.extra | {"content": []}
                    yield message
                message["content"].append(_output_part(part))
            elif (text := prose(part)) is not None:
                phase = part.extra if isinstance(part, Text | Refusal) else None
                yield {"role": "assistant", "content": text} | (phase or {})
            elif isinstance(part, Opaque) and part.kind == "input_item":
                yield part.value
            elif not isinstance(part, Citation):  # it only annotates text, which is sent
                raise self.unfit(part, "in an assistant message")


def _output_part(part: Text | Refusal) -> JsonObject:
    if isinstance(part, Refusal):
        return {"type": "refusal", "refusal": part.text}
    return {"type": "output_text", "text": part.text, "annotations": []}
