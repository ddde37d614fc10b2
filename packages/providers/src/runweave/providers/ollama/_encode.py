"""Encodes a request as the body of a chat."""

from collections.abc import Sequence

from runweave.core import JsonObject
from runweave.model import (
    Image,
    Media,
    Message,
    NamedTool,
    OutputSchema,
    Part,
    Reasoning,
    Request,
    Role,
    Text,
    ToolCall,
    ToolResult,
    estimate_tokens,
)

from .._transport import (
    Encoder,
    arguments_of,
    ask_for_call,
    in_strict_order,
    inline_references,
    media_type,
    prose,
    result_text,
)


def prompt_tokens(request: Request) -> int:
    """Guess low: what images, tools and earlier reasoning cost depends on the model's template."""
    parts = [part for message in request.messages for part in message.content]
    texts = [Text(p.text) for p in parts if isinstance(p, Text | ToolResult)]
    calls = [part for part in parts if isinstance(part, ToolCall)]
    return estimate_tokens(Message.user("", *texts, *calls))


class OllamaEncoder(Encoder):
    owned = frozenset({"model", "messages", "stream"})

    def path(self) -> str:
        return "api/chat"

    def defaults(self) -> JsonObject:
        return {"truncate": False}

    def takes(self, media: Media, role: Role) -> bool:
        inline = isinstance(media, Image) and media.data is not None
        return inline and media_type(media) != "image/svg+xml"

    def body(self) -> JsonObject:
        tools = self._tools()
        request = self.request
        messages = []
        for role, parts in self.sendable_messages():
            results = [part for part in parts if isinstance(part, ToolResult)]
            messages += [self._result(result) for result in results]
            if rest := parts[len(results) :]:
                messages.append(self._message("user" if role == "tool" else role, rest))
        messages = in_strict_order(messages, reply_after_results=self.quirks.reply_after_results)
        body: JsonObject = {"model": self.info.name, "messages": messages}
        body["stream"] = self.target.streaming
        if tools:
            body["tools"] = tools
        if effort := request.reasoning:  # only a model that always thinks has levels
            body["think"] = effort != "none" if "none" in self.quirks.efforts else effort
        if request.output != "text":
            output = request.output
            body["format"] = output.schema if isinstance(output, OutputSchema) else "json"
        body["options"] = {"num_ctx": self.info.features.context_tokens} | self.settings(
            temperature="temperature",
            top_p="top_p",
            max_output_tokens="num_predict",
            seed="seed",
            stop="stop",
        )
        return body

    def _tools(self) -> list[JsonObject]:
        tools, choice = self.request.tools, self.request.tool_choice
        if not tools or choice == "none":
            return []
        if choice != "auto":
            self.emulate("tool_choice", "Ollama cannot force a call, only ask for one")
            tools = [t for t in tools if not isinstance(choice, NamedTool) or t.name == choice.name]
            self.request = ask_for_call(self.request)
        if self.request.parallel_tools is False:
            self.ignore("parallel_tools")
        # Ollama drops `$ref` from a tool's schema, and with it all that the model is told there.
        functions = [
            {"name": t.name, "description": t.description}
            | {"parameters": inline_references(self.parameters(t))}
            for t in tools
        ]
        return [{"type": "function", "function": function} for function in functions]

    def _result(self, result: ToolResult) -> JsonObject:
        if not result.name:
            raise self.unfit(result, "without the tool's name", "Make it with ToolResult.of.")
        named = {"tool_name": result.name, "tool_call_id": result.call_id}
        return self._message("tool", result.content) | named | {"content": result_text(result)}

    def _message(self, role: str, parts: Sequence[Part]) -> JsonObject:
        message: JsonObject = {"role": role}
        texts = []
        for part in parts:
            if (text := prose(part)) is not None:
                texts.append(text)
            elif isinstance(part, Reasoning):
                message["thinking"] = message.get("thinking", "") + part.text
            elif isinstance(part, ToolCall):
                function = {"name": part.name, "arguments": arguments_of(part)}
                message.setdefault("tool_calls", []).append({"id": part.id, "function": function})
            elif isinstance(part, Image) and part.data is not None:
                message.setdefault("images", []).append(part.data)
            else:
                raise self.unfit(part, "in this form", "Send only text and images as data.")
        return message | {"content": ("" if role == "assistant" else "\n").join(texts)}
