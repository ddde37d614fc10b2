"""Limits of size and nesting, cost below them, and secrets."""

import json
import logging
import sys
import traceback
import tracemalloc
from base64 import b64encode

import httpx
import pytest

from runweave.model import (
    InvalidRequest,
    MalformedToolArguments,
    ProtocolError,
    ProviderError,
    Router,
    ToolCall,
    complete,
)
from runweave.testkit import Cassette, Exchange, HttpReply
from tests.providers.wire import (
    CHAT,
    KEY,
    OLLAMA,
    RESPONSES,
    WIRES,
    calls,
    chunk,
    event,
    events_of,
    item,
)

wires = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.provider)
STOP = chunk(finish="stop")


def endless(wire, head, piece, **settings):
    async def body():
        yield head
        while True:
            yield piece

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    return wire.connect(client=httpx.AsyncClient(transport=transport, trust_env=False), **settings)


@pytest.mark.contract("M78")
@pytest.mark.parametrize(
    ("wire", "head", "piece", "limit"),
    [
        (CHAT, b"data: ", b"x" * 50, "event"),
        (CHAT, b"", b"data: " + b"x" * 50 + b"\n", "event"),
        (CHAT, b"{\n", b"x" * 50 + b"\n", "event"),
        (CHAT, b": ping\n\n{", b"x" * 50 + b"\n\n", "event"),
        (OLLAMA, b"", b"x" * 50, "event"),
        (CHAT, b"", b": " + b"x" * 500 + b"\n\n", "reply"),
        (CHAT, b"", CHAT.body(calls({"function": {"arguments": "x" * 500}})), "reply"),
    ],
    ids=["line", "event", "json", "bare json", "ndjson", "comments", "nameless call"],
)
async def test_an_endless_reply_is_refused_in_bounded_memory(wire, head, piece, limit):
    model = endless(wire, head, piece * 100, max_event_bytes=2**16, max_reply_bytes=2**20)
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=f"max_{limit}_bytes"):
            await complete(model, "Hi")
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.contract("M78")
@wires
async def test_an_event_may_be_200_levels_deep(wire):
    def nested(levels):
        return wire.body('{"novel":' + "[" * levels + "1" + "]" * levels + "}", *wire.events())

    assert (await complete(wire.offline(nested(199)), "Hi")).text == "Hello"
    for levels in 201, 100_000:
        with pytest.raises(ProtocolError, match="more than 200 deep"):
            await complete(wire.offline(nested(levels)), "Hi")


@pytest.mark.contract("M16")
def test_tool_arguments_have_a_limit_of_size_and_of_depth():
    def arguments(value):
        return ToolCall("c", "f", '{"a":' + value + "}").arguments

    assert len(arguments('"' + "x" * (2**24 - 8) + '"')["a"]) == 2**24 - 8
    assert arguments("[" * 199 + "1" + "]" * 199)
    with pytest.raises(MalformedToolArguments, match="16,777,216 characters"):
        arguments('"' + "x" * (2**24 - 7) + '"')
    with pytest.raises(MalformedToolArguments, match="more than 200 deep"):
        arguments("[" * 100_000)


def named(arguments, **fields):
    return calls({"function": {"name": "f", "arguments": arguments}, **fields})


def items(n):
    made = [event("web_search_call", id=f"w{k}") for k in range(n)]
    done = [item("done", k, **fields) for k, fields in enumerate(made)]
    return [*done, event("response.completed", response={"output": made})]


SHAPES = {
    **{wire.provider: (wire, lambda n, wire=wire: wire.events(*["word"] * n)) for wire in WIRES},
    "calls": (CHAT, lambda n: [*[named("{}", id=f"c{k}") for k in range(n)], STOP]),
    "braces": (CHAT, lambda n: [named('{"a":"'), *[named("{}")] * n, named('"}'), STOP]),
    "items": (RESPONSES, items),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_ten_times_the_reply_is_ten_times_the_work(shape):
    """Work is the calls made and the text that they are made on, which a busy machine leaves be."""
    wire, script = SHAPES[shape]

    async def work(size):
        model, spent = wire.offline(wire.body(*script(size))), 0

        def note(frame, kind, function):
            nonlocal spent
            text = getattr(function, "__self__", None) if kind == "c_call" else None
            spent += 1 + (len(text) // 4 if type(text) is str else 0)

        sys.setprofile(note)
        try:
            await complete(model, "Hi")
        finally:
            sys.setprofile(None)
        return spent

    assert await work(2000) < 12 * await work(200)


def leaks(*shown):
    return KEY[:10] in repr(shown)


@pytest.mark.contract("M42")
@wires
async def test_a_key_that_a_server_echoes_is_in_no_error_event_log_or_repr(wire, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.INFO, "httpcore")  # which at DEBUG shows the server's own headers
    caplog.handler.setLevel(logging.DEBUG)
    echo = {"x-request-id": KEY}
    failures = [
        HttpReply.json({"error": {"message": "x" * n + KEY, "code": KEY}}, status=401, headers=echo)
        for n in (0, 1760, 1790, 1990)
    ]
    failures += [wire.reply({"error": KEY}), wire.reply(KEY), wire.reply({}, disconnect=True)]
    success = wire.reply({"novel": [{KEY: f"Your key {KEY}"}]}, *wire.events(), headers=echo)
    async with wire.serving(success, *failures) as (model, cassette):
        router = Router("r", [model])
        assert not leaks(await events_of(router), model, model.info, router, cassette.requests)
        for _ in failures:
            with pytest.raises(Exception, match=wire.provider) as caught:
                await complete(router, "Hi")
            assert not leaks(caught.value.to_json(), traceback.format_exception(caught.value))
    assert "HTTP Request" in caplog.text
    assert not leaks(caplog.text)


@pytest.mark.contract("M42")
async def test_a_secret_in_the_address_is_kept_out_of_the_log(caplog):
    caplog.set_level(logging.INFO)
    with Cassette(Exchange(CHAT.path, CHAT.reply())) as cassette:
        url = cassette.url.replace("//", f"//me:{KEY}@")
        async with CHAT.connect(base_url=url, api_key=None) as model:
            await complete(model, "Hi")
        with pytest.raises(InvalidRequest, match="api_key=") as caught:
            CHAT.connect(base_url=f"{cassette.url}?key={KEY}")

    login = b64encode(f"me:{KEY}".encode()).decode()
    assert cassette.requests[0].sent("authorization", f"Basic {login}")
    assert not leaks(caplog.text, model, caught.value)


async def test_a_placeholder_key_does_not_garble_messages():
    missing = HttpReply([json.dumps({"error": "Try ollama pull"})], 404)
    async with OLLAMA.serving(missing, api_key="ollama") as (model, _):
        with pytest.raises(ProviderError, match=r"^ollama:m: .*ollama pull"):
            await complete(model, "Hi")
