"""Encodes a request as the body of `generateContent`."""

import mimetypes
from urllib.parse import quote

from runweave.core import JsonObject
from runweave.model import (
    Media,
    NamedTool,
    Opaque,
    OutputSchema,
    Part,
    Reasoning,
    ReasoningEffort,
    Role,
    Text,
    ToolCall,
    ToolResult,
)

from .._transport import (
    OPENING,
    THINKING_BUDGETS,
    Encoder,
    arguments_of,
    gemini_version,
    media_type,
    prose,
    result_text,
    text_of,
    with_keywords,
)

_MODES = {"none": "NONE", "required": "ANY"}
_UNSIGNED = "skip_thought_signature_validator"
_MEDIA = ("image/", "audio/", "video/", "text/", "application/pdf")
_KEYWORDS = frozenset(
    {"$id", "$ref", "$anchor", "type", "format", "title", "description", "enum", "items"}
    | {"minItems", "maxItems", "minimum", "maximum", "additionalProperties", "required"}
    | {"propertyOrdering"}
)
_TOOL_KEYWORDS = _KEYWORDS | {"default", "pattern", "minLength", "maxLength"}


def model_path(name: str) -> str:
    """Return a model's path. Google's own list gives names that have `models/` already."""
    return f"models/{quote(name.removeprefix('models/'), safe='@')}"


class GeminiEncoder(Encoder):
    owned = frozenset({"contents", "systemInstruction", "system_instruction"})
    mark_foreign_calls = True

    def path(self) -> str:
        verb = "streamGenerateContent?alt=sse" if self.target.streaming else "generateContent"
        return f"{model_path(self.info.name)}:{verb}"

    def takes(self, media: Media, role: Role) -> bool:
        kind = media_type(media)
        readable = media.data is None or kind.startswith(_MEDIA) or text_of(media) is not None
        return role != "system" and kind != "image/svg+xml" and readable

    def body(self) -> JsonObject:
        request = self.request
        body = self._conversation() | self._tools()
        config = self.settings(
            temperature="temperature",
            top_p="topP",
            max_output_tokens="maxOutputTokens",
            seed="seed",
            stop="stopSequences",
        )
        if request.output != "text":
            config["responseMimeType"] = "application/json"
        if isinstance(request.output, OutputSchema):
            rewritten = with_keywords(request.output.schema, _KEYWORDS)
            self.described(rewritten.described)
            config["responseJsonSchema"] = rewritten.schema
        if effort := request.reasoning:
            config["thinkingConfig"] = self._thinking(effort)
        return body | ({"generationConfig": config} if config else {})

    def _thinking(self, effort: ReasoningEffort) -> JsonObject:
        if effort == "none":
            return {"thinkingBudget": 0}
        if (gemini_version(self.target.base_model) or (3, 0)) < (3, 0):
            return {"thinkingBudget": THINKING_BUDGETS[effort], "includeThoughts": True}
        level = "HIGH" if effort in ("xhigh", "max") else effort.upper()
        return {"thinkingLevel": level, "includeThoughts": True}

    def _tools(self) -> JsonObject:
        request = self.request
        if not request.tools:
            return {}
        functions = [
            {"name": t.name, "description": t.description}
            | {"parametersJsonSchema": with_keywords(self.parameters(t), _TOOL_KEYWORDS).schema}
            for t in request.tools
        ]
        body: JsonObject = {"tools": [{"functionDeclarations": functions}]}
        if isinstance(choice := request.tool_choice, NamedTool):
            named = {"mode": "ANY", "allowedFunctionNames": [choice.name]}
            body["toolConfig"] = {"functionCallingConfig": named}
        elif choice != "auto":
            body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[choice]}}
        if request.parallel_tools is False:
            self.ignore("parallel_tools")
        return body

    def _conversation(self) -> JsonObject:
        system: list[JsonObject] = []
        contents: list[JsonObject] = []
        for role, given in self.sendable_messages():
            parts = self._parts(given)
            side = "model" if role == "assistant" else "user"
            if role == "system":
                system += parts
            elif contents and contents[-1]["role"] == side:
                # Roles must alternate, and all the answers to one step must share a message.
                merged = contents[-1]["parts"] + parts
                contents[-1]["parts"] = sorted(merged, key=lambda p: "functionResponse" not in p)
            elif parts:
                contents.append({"role": side, "parts": parts})
        if contents and contents[0]["role"] == "model":
            contents.insert(0, {"role": "user", "parts": [{"text": OPENING}]})
        return {"contents": contents} | ({"systemInstruction": {"parts": system}} if system else {})

    def _parts(self, given: list[Part]) -> list[JsonObject]:
        parts: list[JsonObject] = []
        attached: list[JsonObject] = []
        first_call = next((part for part in given if isinstance(part, ToolCall)), None)
        for part in given:
            if isinstance(part, Reasoning) and part.redacted and parts:  # it signs the part before
                parts[-1] = parts[-1] | {"thoughtSignature": part.signature}
            elif isinstance(part, ToolResult):
                parts.append(self._result(part))
                attached += [self._part(item) for item in part.content if prose(item) is None]
            elif (encoded := self._part(part)) != {"text": ""} or len(given) == 1:
                if part is first_call and not self.issued(first_call):
                    encoded["thoughtSignature"] = self._unsigned(first_call)
                parts.append(encoded)
        return parts + attached

    def _unsigned(self, call: ToolCall) -> str:
        if not self.mark_foreign_calls:
            raise self.unfit(call, "that another model made", "Pass foreign_calls='mark'.")
        self.warn("signature.missing", "Another model's tool calls were sent marked as unsigned.")
        return _UNSIGNED

    def _result(self, result: ToolResult) -> JsonObject:
        if not result.name:
            raise self.unfit(result, "without the tool's name", "Make it with ToolResult.of.")
        response = {"error" if result.is_error else "output": result_text(result, flag=False)}
        return {
            "functionResponse": {"id": result.call_id, "name": result.name, "response": response}
        }

    def _part(self, part: Part) -> JsonObject:
        signature = part.signature if isinstance(part, Text | Reasoning | ToolCall) else None
        signed: JsonObject = {"thoughtSignature": signature} if signature else {}
        if (text := prose(part)) is not None:
            return {"text": text} | signed
        if isinstance(part, Reasoning):
            return {"text": part.text, "thought": True} | signed
        if isinstance(part, ToolCall):
            call = {"id": part.id, "name": part.name, "args": arguments_of(part)}
            return {"functionCall": call} | signed
        if isinstance(part, Media) and part.data is not None:
            kind = part.media_type
            if not media_type(part).startswith(_MEDIA) and text_of(part) is not None:
                kind = "text/plain"  # JSON is refused under its own name
            return {"inlineData": {"mimeType": kind, "data": part.data}}
        if isinstance(part, Media):
            uri = part.url or part.file_id or ""
            kind = part.media_type or mimetypes.guess_type(uri.partition("?")[0])[0]
            return {"fileData": {"fileUri": uri} | ({"mimeType": kind} if kind else {})}
        if isinstance(part, Opaque) and part.kind == "part":
            return part.value
        raise self.unfit(part, "of this kind")
