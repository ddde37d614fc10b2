"""One small dialect of replies for each protocol, so that one suite can test every adapter."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from runweave.model import (
    CallContext,
    Document,
    Image,
    Message,
    OutputSchema,
    ToolCall,
    ToolResult,
    ToolSpec,
    complete,
    stream,
)
from runweave.providers import connect
from runweave.testkit import Cassette, Exchange, HttpReply

KEY = "sk-very-secret"
ADD = ToolSpec(
    "add",
    "Add.",
    {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]},
)


def chunk(delta=None, finish=None, **fields):
    return {"choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}], **fields}


def calls(*fragments):
    return chunk({"tool_calls": list(fragments)})


def event(type, **fields):
    return {"type": type, **fields}


def item(stage, index, **fields):
    return event(f"response.output_item.{stage}", output_index=index, item=fields)


def block(index, start, *deltas):
    return [
        event("content_block_start", index=index, content_block=start),
        *[event("content_block_delta", index=index, delta=delta) for delta in deltas],
        event("content_block_stop", index=index),
    ]


def message(*events, reason="end_turn", usage=None):
    return [
        event("message_start", message={"usage": usage or {"input_tokens": 7, "output_tokens": 1}}),
        *events,
        event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 3}),
        event("message_stop"),
    ]


def candidate(*parts, finish=None, **fields):
    ended = {"finishReason": finish} if finish else {}
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **ended}], **fields}


def line(done=False, **message):
    ended = {"done_reason": "stop", "prompt_eval_count": 7, "eval_count": 3} if done else {}
    return {"message": {"role": "assistant", "content": "", **message}, "done": done, **ended}


def _chat(words):
    add = {"index": 0, "id": "c1", "function": {"name": "add", "arguments": '{"a":'}}
    return [
        *[chunk({"content": word}) for word in words],
        calls(add),
        calls({"index": 0, "function": {"arguments": "1}"}}),
        chunk(finish="tool_calls", usage={"prompt_tokens": 7, "completion_tokens": 3}),
    ]


def _responses(words):
    text = [{"type": "output_text", "text": "".join(words)}]
    add = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add"}
    return [
        event("response.created", response={"id": "r1"}),
        item("added", 0, type="message", id="m1"),
        *[event("response.output_text.delta", output_index=0, delta=word) for word in words],
        item("done", 0, type="message", id="m1", content=text),
        item("added", 1, **add),
        event("response.function_call_arguments.delta", output_index=1, delta='{"a":'),
        item("done", 1, **add, arguments='{"a":1}'),
        event("response.completed", response={"usage": {"input_tokens": 7, "output_tokens": 3}}),
    ]


def _anthropic(words):
    add = event("tool_use", id="c1", name="add", input={})
    return message(
        *block(0, event("text", text=""), *[event("text_delta", text=word) for word in words]),
        *block(1, add, *[event("input_json_delta", partial_json=p) for p in ('{"a":', "1}")]),
        reason="tool_use",
    )


def _gemini(words):
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 3}
    add = {"functionCall": {"id": "c1", "name": "add", "args": {"a": 1}}}
    said = [candidate({"text": word}) for word in words]
    return [*said, candidate(add, finish="STOP", usageMetadata=usage)]


def _ollama(words):
    add = {"id": "c1", "function": {"name": "add", "arguments": {"a": 1}}}
    return [*[line(content=word) for word in words], line(tool_calls=[add]), line(done=True)]


@dataclass(frozen=True)
class Wire:
    provider: str
    path: str
    key_header: tuple[str, str]
    script: object

    def events(self, *words):
        """Say the words, call `add(a=1)` as c1, and end with the marker, for 7 + 3 tokens."""
        return self.script(words or ("Hel", "lo"))

    def reply(self, *events, **settings):
        frame = HttpReply.ndjson if self.provider == "ollama" else HttpReply.sse
        return frame(*(events or self.events()), **settings)

    def body(self, *events):
        return "".join(self.reply(*events).chunks).encode()

    @asynccontextmanager
    async def serving(self, *replies, repeat=False, **settings):
        exchanges = [Exchange(self.path, reply) for reply in replies or [self.reply()]]
        async with (
            Cassette(*exchanges, repeat=repeat) as cassette,
            self.connect(base_url=cassette.url, **settings) as model,
        ):
            yield model, cassette

    def connect(self, **settings):
        return connect(f"{self.provider}:m", **{"api_key": KEY, "prices": None} | settings)

    def offline(self, *chunks, seen=None, **settings):
        """A model whose every reply is read in exactly these chunks, with no socket."""

        async def body():
            for piece in chunks:
                yield piece
                await asyncio.sleep(0)  # so that the reader takes it as one network read

        def answer(request):
            if seen is not None:
                seen.append(request)
            return httpx.Response(200, content=body())

        client = httpx.AsyncClient(transport=httpx.MockTransport(answer), trust_env=False)
        return self.connect(client=client, **settings)

    async def decode(self, *events, prompt="Hi"):
        return await complete(self.offline(self.body(*events)), prompt)

    async def encode(self, prompt="Hi", connect=None, **settings):
        """Give the body that a request is sent as, and the codes of its warnings."""
        seen = []
        model = self.offline(self.body(), seen=seen, **(connect or {}))
        response = await complete(model, prompt, **settings)
        return json.loads(seen[0].content), [warning.code for warning in response.warnings]


async def events_of(model, prompt="Hi"):
    async with stream(model, prompt, CallContext(invocation_id="fixed")) as events:
        return [event async for event in events]


_BEARER = "authorization", f"Bearer {KEY}"
CHAT = Wire("openai-chat", "/chat/completions", _BEARER, _chat)
RESPONSES = Wire("openai", "/responses", _BEARER, _responses)
ANTHROPIC = Wire("anthropic", "/messages", ("x-api-key", KEY), _anthropic)
GEMINI = Wire("gemini", "/models/m:streamGenerateContent?alt=sse", ("x-goog-api-key", KEY), _gemini)
OLLAMA = Wire("ollama", "/api/chat", _BEARER, _ollama)
WIRES = [CHAT, RESPONSES, ANTHROPIC, GEMINI, OLLAMA]
RECORDED = {"openai-chat": CHAT, "openai-responses": RESPONSES, "anthropic": ANTHROPIC}
RECORDED["gemini"] = GEMINI


def recordings(folder, protocol):
    found = [
        (p.stem, json.loads(p.read_bytes())) for p in sorted(folder.glob(f"{protocol}/*.json"))
    ]
    assert found
    return found


PNG = Image(data="aW1n", media_type="image/png")
PDF = Document(data="cGRm", media_type="application/pdf", name="a.pdf")
FIRST, SECOND = ToolCall.of("c1", "add", {"a": 1}), ToolCall.of("c2", "add", {"a": 2})
HISTORY = [
    Message.system("Be brief."),
    Message.user("Add", PNG),
    Message.assistant("Adding", FIRST, SECOND),
    Message.tool(ToolResult.of(FIRST, "2", PNG)),
    Message.tool(ToolResult.of(SECOND, "Too big", is_error=True)),
]
CLOSED = ADD.parameters | {"additionalProperties": False}
SETTINGS = {
    "tools": [ADD],
    "output": OutputSchema(ADD.parameters, "sum"),
    "temperature": 0,
    "top_p": 0.5,
    "max_output_tokens": 99,
}


def going_on(response):
    """Give the conversation that answers a response's calls."""
    results = [ToolResult.of(call, "2") for call in response.tool_calls]
    answer = Message.tool(*results) if results else Message.user("Go on")
    return [Message.user("Hi"), Message.from_json(response.message.to_json()), answer]
