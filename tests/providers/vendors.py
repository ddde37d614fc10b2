"""A stand-in for any vendor, which answers in the protocol that it is asked in, with no socket."""

import json
import struct
from dataclasses import dataclass
from zlib import crc32

import httpx

from runweave.model import Retry, complete
from runweave.providers import connect
from tests.providers.wire import KEY, block, candidate, chunk, event, item, line, message

LOOPBACK = "http://127.0.0.1:9/"
AT_ONCE = Retry(3, initial=0)
OLD_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "bedrock:us.amazon.nova-2-lite-v1:0"
LLAMA_ON_BEDROCK = "bedrock:us.meta.llama4-maverick-17b-instruct-v1:0"
ONE_OF_EACH = [
    "openai:gpt-5",
    "openai-chat:gpt-4o",
    "anthropic:claude-sonnet-4-6",
    "gemini:gemini-3-flash-preview",
    "ollama:qwen3",
    f"bedrock:{OLD_CLAUDE}",
    "azure:gpt-5",
    "vertex:gemini-2.5-pro",
    "vertex:claude-sonnet-4-6",
]
_NEEDS = {
    "bedrock": {"base_url": LOOPBACK},
    "azure": {"base_url": LOOPBACK},
    "vertex": {"base_url": LOOPBACK, "project": "p"},
    "custom": {"base_url": LOOPBACK},
    "qwen": {"base_url": LOOPBACK},
}


def frame(payload, **headers):
    """One frame of AWS's event stream. `event_type="x"` is the header `:event-type`."""
    head = b""
    for name, value in headers.items():
        name = b":" + name.replace("_", "-").encode()
        head += bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    data = prelude + struct.pack(">I", crc32(prelude)) + head + body
    return data + struct.pack(">I", crc32(data))


def frames(*events):
    return [frame(payload, message_type="event", event_type=name) for name, payload in events]


@dataclass(frozen=True)
class Says:
    """A reply of 7 + 3 tokens. Each call is an id, a name and arguments. `signed` adds thinking."""

    text: str = ""
    calls: tuple = ()
    signed: str | None = None

    def chat(self):
        delta = {"content": self.text} | ({"reasoning": "Hm."} if self.signed else {})
        delta["tool_calls"] = [
            {"index": n, "id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}
            for n, (id, name, arguments) in enumerate(self.calls)
        ]
        return _sse(chunk(delta, "stop", usage={"prompt_tokens": 7, "completion_tokens": 3}))

    def responses(self):
        items = [event("reasoning", id="rs", summary=[], encrypted_content=self.signed)]
        items = items if self.signed else []
        if self.text:
            items.append(event("message", id="m", content=[event("output_text", text=self.text)]))
        for id, name, arguments in self.calls:
            call = {"call_id": id, "name": name, "arguments": json.dumps(arguments)}
            items.append(event("function_call", id="fc", **call))
        usage = {"input_tokens": 7, "output_tokens": 3}
        done = [item("done", n, **fields) for n, fields in enumerate(items)]
        return _sse(*done, event("response.completed", response={"usage": usage}))

    def anthropic(self):
        starts = [event("thinking", thinking="Hm.", signature=self.signed)] if self.signed else []
        starts.append(event("text", text=self.text))
        starts += [event("tool_use", id=id, name=name, input=args) for id, name, args in self.calls]
        return _sse(*message(*[e for n, start in enumerate(starts) for e in block(n, start)]))

    def gemini(self):
        parts = [{"functionCall": {"id": id, "name": n, "args": a}} for id, n, a in self.calls]
        parts = [{"text": self.text}] * bool(self.text or not parts) + parts
        if self.signed:
            parts[-len(self.calls)] |= {"thoughtSignature": self.signed}
        usage = {"promptTokenCount": 7, "candidatesTokenCount": 3}
        return _sse(candidate(*parts, finish="STOP", usageMetadata=usage))

    def ollama(self):
        calls = [{"id": id, "function": {"name": n, "arguments": a}} for id, n, a in self.calls]
        thinking = "Hm." if self.signed else ""
        return json.dumps(line(True, content=self.text, tool_calls=calls, thinking=thinking)) + "\n"

    def bedrock_events(self):
        thought = [{"reasoningContent": {"text": "Hm.", "signature": self.signed}}]
        blocks = [(None, d) for d in [*(thought if self.signed else []), {"text": self.text}]]
        blocks += [
            ({"toolUse": {"toolUseId": id, "name": name}}, {"toolUse": {"input": json.dumps(args)}})
            for id, name, args in self.calls
        ]
        yield "messageStart", {"role": "assistant"}
        for n, (start, delta) in enumerate(blocks):
            if start:
                yield "contentBlockStart", {"contentBlockIndex": n, "start": start}
            yield "contentBlockDelta", {"contentBlockIndex": n, "delta": delta}
            yield "contentBlockStop", {"contentBlockIndex": n}
        yield "messageStop", {"stopReason": "tool_use" if self.calls else "end_turn"}
        yield "metadata", {"usage": {"inputTokens": 7, "outputTokens": 3}}

    def bedrock(self):
        return b"".join(frames(*self.bedrock_events()))


def calling(name, **arguments):
    return Says(calls=(("c1", name, arguments),))


def refusal(status, said, headers=None, **fields):
    return httpx.Response(status, json={"error": {"message": said, **fields}}, headers=headers)


def _sse(*events):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in events)


def protocol_of(request):
    marks = {"/completions": "chat", "/responses": "responses", "/api/chat": "ollama"}
    marks |= {"/converse": "bedrock", "enerateContent": "gemini"}
    return next((name for mark, name in marks.items() if mark in request.url.path), "anthropic")


class Vendor:
    """Gives its replies in order, and then the last again. A function is given the body."""

    def __init__(self, *replies):
        self.replies, self.requests, self.bodies = list(replies) or [Says("Hi")], [], []
        self.client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer))

    def _answer(self, request):
        self.requests.append(request)
        self.bodies.append(json.loads(request.content))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        reply = reply(self.bodies[-1]) if callable(reply) else reply
        if isinstance(reply, Says):
            return httpx.Response(200, content=getattr(reply, protocol_of(request))())
        return httpx.Response(reply.status_code, content=reply.content, headers=reply.headers)

    def connect(self, name, **settings):
        needed = _NEEDS.get(name.partition(":")[0], {})
        return connect(name, **{"api_key": KEY, "client": self.client} | needed | settings)


async def sent(name, prompt="Hi", connect=None, **request):
    """Give the body that a request is sent as, and the codes of its warnings."""
    vendor = Vendor()
    response = await complete(vendor.connect(name, **connect or {}), prompt, **request)
    return vendor.bodies[0], [warning.code for warning in response.warnings]


def at(body, path):
    """Give the value at a path such as `thinking.type`, or None."""
    for name in path.split("."):
        body = body.get(name) if isinstance(body, dict) else None
    return body
