"""Content in the JSON forms of the GenAI conventions, for those who ask for it.

Signatures, vendors' own data, and the bytes and addresses of media are never included: an address
may be signed, and so be a credential.
"""

import json
from collections.abc import Iterable
from typing import Literal

from runweave.core import JsonObject
from runweave.model import Part, Reasoning, Refusal, Request, Response, Text, ToolCall, ToolResult

from ._spans import Attributes, clip

CaptureLevel = Literal["none", "messages", "messages_and_tools"]
"""How much content the spans of model calls hold."""


def request_content(request: Request, level: CaptureLevel) -> Attributes:
    said = [message for message in request.messages if message.role != "system"]
    system = [
        p for message in request.messages if message.role == "system" for p in message.content
    ]
    content = {
        "gen_ai.system_instructions": _parts(system),
        "gen_ai.input.messages": [{"role": m.role, "parts": _parts(m.content)} for m in said],
    }
    if level == "messages_and_tools":
        content["gen_ai.tool.definitions"] = [
            {"type": "function", "name": t.name, "description": t.description}
            | {"parameters": t.parameters}
            for t in request.tools
        ]
    return {key: _json(value) for key, value in content.items() if value}


def response_content(response: Response) -> Attributes:
    message = {"role": "assistant", "parts": _parts(response.content)}
    return {"gen_ai.output.messages": _json([message | {"finish_reason": response.finish_reason}])}


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return clip(text, len(text))


def _parts(parts: Iterable[Part]) -> list[JsonObject]:
    return [_part(part) for part in parts]


def _part(part: Part) -> JsonObject:
    kind = type(part).__name__.lower()
    match part:
        case Text() | Refusal() | Reasoning(redacted=False):
            return {"type": kind, "content": clip(part.text)}
        case ToolCall():
            arguments = clip(part.raw_arguments)
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": clip(part.text)}
    return {"type": kind}
