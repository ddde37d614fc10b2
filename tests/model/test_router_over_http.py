"""The router over real adapters and sockets, from Anthropic to an OpenAI-compatible server."""

from contextlib import asynccontextmanager

import pytest

from runweave import model as m
from runweave.providers import connect
from runweave.testkit import Cassette, Exchange, HttpReply

OPENED = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 0}}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
HEL = [
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hel"}},
]
CHOICE = {"index": 0, "delta": {"content": "Hello"}, "finish_reason": "stop"}
HELLO = Exchange("/v1/chat/completions", HttpReply.sse({"choices": [CHOICE]}, "[DONE]"))


def anthropic(reply):
    return Exchange("/v1/messages", reply)


@asynccontextmanager
async def routed(*exchanges, **options):
    async with Cassette(*exchanges) as server:
        address = {"base_url": f"{server.url.rstrip('/')}/v1/", "api_key": "key"}
        async with (
            connect("anthropic:big", **address) as main,
            connect("openai-chat:small", **address) as spare,
        ):
            yield m.Router("chat", [main, spare], **options), server


@pytest.mark.contract("F34", "F27")
@pytest.mark.parametrize(
    "reply", [HttpReply.json(OVERLOADED, status=529), HttpReply.sse(OPENED, OVERLOADED)]
)
async def test_an_overload_before_content_falls_back_without_the_first_vendors_reasoning(reply):
    thought = m.Reasoning("Hm.", provider="anthropic", signature="SIGNED")
    said = [m.Message.user("Hi"), m.Message.assistant(thought, "Yes?"), m.Message.user("Greet.")]
    async with routed(anthropic(reply), HELLO) as (router, server):
        response = await m.complete(router, said)
    assert (response.text, response.model, len(response.warnings)) == ("Hello", "small", 1)
    assert [b"SIGNED" in request.body for request in server.requests] == [True, False]


@pytest.mark.contract("F34")
@pytest.mark.parametrize(
    "reply", [HttpReply.sse(OPENED, *HEL, OVERLOADED), HttpReply.sse(OPENED, *HEL, disconnect=True)]
)
async def test_a_failure_after_content_is_raised_and_its_usage_kept(reply):
    anything = {"provider", "transport", "protocol"}
    async with (
        routed(anthropic(reply), fallback_on=anything, retry=m.Retry(allow=anything)) as (
            router,
            _,
        ),
        m.stream(router, "Hi") as events,
    ):
        with pytest.raises(m.ModelError) as caught:
            await events.response()
    assert caught.value.retry == "unsafe_after_visible_output"
    assert (events.partial().text, events.partial().usage.input_tokens) == ("Hel", 9)


@pytest.mark.contract("F35")
async def test_a_rate_limit_is_retried_and_an_empty_account_is_not():
    limited = anthropic(HttpReply.json({}, status=429, headers={"retry-after": "0"}))
    broke = HttpReply.json({"error": {"type": "insufficient_quota"}}, status=429)
    exchanges = limited, limited, Exchange("/v1/chat/completions", broke)
    async with routed(*exchanges, retry=m.Retry(2, initial=0)) as (router, _):
        with pytest.raises(m.ProviderError) as caught:
            await m.complete(router, "Hi")
    assert [attempt["model"] for attempt in caught.value.attempts] == ["big", "big", "small"]
