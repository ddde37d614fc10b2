"""Encodes a request as the body of `generateContent`."""

import mimetypes
from collections.abc import Sequence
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
    THINKING_BUDGETS,
    BlockEncoder,
    Blocks,
    arguments_of,
    gemini_version,
    media_type,
    prose,
    result_text,
    results_and_rest,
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


class GeminiEncoder(BlockEncoder):
    owned = frozenset({"contents", "systemInstruction", "system_instruction"})
    opaque_kinds = frozenset({"part"})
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
        body = self._contents() | self._tools()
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

    def _contents(self) -> JsonObject:
        system, turns = self.conversation()
        contents = [
            {"role": "model" if assistant else "user", "parts": parts}
            for assistant, blocks in turns
            # The results of one step share a message, which holds nothing else.
            for parts in results_and_rest(blocks, lambda part: "functionResponse" in part)
            if parts
        ]
        return {"contents": contents} | ({"systemInstruction": {"parts": system}} if system else {})

    def blocks(self, parts: Sequence[Part], role: str) -> Blocks:
        sent: Blocks = []
        attached: Blocks = []
        first_call = next((part for part in parts if isinstance(part, ToolCall)), None)
        for part in parts:
            if isinstance(part, Reasoning) and part.redacted and sent:  # it signs the part before
                sent[-1] = sent[-1] | {"thoughtSignature": part.signature}
            elif isinstance(part, ToolResult):
                sent.append(self._result(part))
                attached += [self._part(item) for item in part.content if prose(item) is None]
            elif (encoded := self._part(part)) != {"text": ""} or (role, len(parts)) == ("user", 1):
                if part is first_call and not self.issued(first_call):
                    encoded["thoughtSignature"] = self._unsigned(first_call)
                sent.append(encoded)
        return sent + attached

    def _unsigned(self, call: ToolCall) -> str:
        if not self.mark_foreign_calls:
            raise self.unfit(call, "that another model made", "Pass foreign_calls='mark'.")
        self.warn("signature.missing", "Another model's tool calls were sent marked as unsigned.")
        return _UNSIGNED

    def _result(self, result: ToolResult) -> JsonObject:
        if not result.name:
            raise self.unfit(result, "without the tool's name", "Make it with ToolResult.of.")
        response = {"error" if result.is_error else "output": result_text(result, flag=False)}
        named = self.names(result.call_id, result.name)
        return {"functionResponse": named | {"response": response}}

    def names(self, id: str, name: str) -> JsonObject:
        """Return the fields that tie a result to its call."""
        return {"id": id, "name": name}

    def _part(self, part: Part) -> JsonObject:
        signature = part.signature if isinstance(part, Text | Reasoning | ToolCall) else None
        signed: JsonObject = {"thoughtSignature": signature} if signature else {}
        if (text := prose(part)) is not None:
            return {"text": text} | signed
        if isinstance(part, Reasoning):
            return {"text": part.text, "thought": True} | signed
        if isinstance(part, ToolCall):
            call = self.names(part.id, part.name) | {"args": arguments_of(part)}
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


class VertexGeminiEncoder(GeminiEncoder):
    """Vertex AI may refuse a call's id, and matches results to calls by their names and order."""

    def names(self, id: str, name: str) -> JsonObject:
        return {"name": name}
