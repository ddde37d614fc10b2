"""Whatever a server sends, an adapter gives a response or a typed error, promptly."""

import asyncio
import copy
import json
import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runweave.model import ProtocolError, ProviderError, Response, complete
from tests.providers.wire import (
    ANTHROPIC,
    CHAT,
    GEMINI,
    OLLAMA,
    RECORDED,
    RESPONSES,
    WIRES,
    block,
    calls,
    candidate,
    chunk,
    event,
    events_of,
    going_on,
    item,
    line,
    recordings,
)
from tests.reliability import damage
from tests.reliability.abuse import ABUSE, PATIENCE
from tests.reliability.damage import corrupt, mutate

pytestmark = [pytest.mark.contract("M18", "M67"), pytest.mark.timeout(0)]

wires = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.provider)
seeded = settings(
    max_examples=25 * ABUSE,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
ODD = [*damage.ODD, {"type": "x"}, {"x": 1}, {"message": []}]
FRAGMENTS = [b"data:", b"data: ", b"event:", b"event: error", b"error:", b":", b"id:", b"[DONE]"]
FRAGMENTS += [b"\n", b"\n\n", b"\r", b"\r\n", b"{", b"}", b"[", b"]", b'"', b"\\", b"\\ud83d", b" "]
FRAGMENTS += [b"\xef\xbb\xbf", b"\xff", b"\x00", b"{}", b"null", b'{"error":"x"}']
SIGNED = {"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "s"}
CITED = {"type": "url_citation", "url": "u", "title": "t", "url_citation": {"url": "u"}}
RARE = {
    CHAT: [
        chunk({"reasoning_content": "Hm", "refusal": "No", "reasoning_details": [SIGNED]}),
        chunk({"content": [{"type": "thinking", "thinking": [{"text": "Hm"}]}]}),
        chunk({"annotations": [CITED], "extra_content": {"google": {}}}),
        calls({"id": "c2", "function": {"name": "f", "arguments": "{}"}}),
        {"choices": [{"message": {"content": "A"}}], "usage": {"cost": 1, "is_byok": True}},
    ],
    RESPONSES: [
        item("done", 2, type="reasoning", id="r", summary=[{"text": "Hm"}], encrypted_content="s"),
        item("done", 3, type="web_search_call", id="w"),
        item(
            "done", 4, type="message", content=[event("output_text", text="", annotations=[CITED])]
        ),
        event("response.refusal.delta", item_id="m1", delta="No"),
        event("response.incomplete", response={"output": [event("message", id="m1")]}),
    ],
    ANTHROPIC: [
        *block(2, event("thinking", thinking="Hm"), event("signature_delta", signature="s")),
        *block(3, event("redacted_thinking", data="s")),
        *block(4, event("server_tool_use", id="w"), event("input_json_delta", partial_json="{}")),
        *block(5, event("text", text="A"), event("citations_delta", citation=CITED)),
    ],
    GEMINI: [
        candidate({"text": "Hm", "thought": True, "thoughtSignature": "s"}),
        candidate(
            {"inlineData": {"mimeType": "image/png", "data": "aW1n"}, "thoughtSignature": "s"}
        ),
        candidate({"executableCode": {"code": "1"}}, promptFeedback={"blockReason": ""}),
    ],
    OLLAMA: [line(thinking="Hm"), line(tool_calls=[{"function": {"name": "f", "arguments": "{"}}])],
}


async def outcome(wire, *chunks):
    """Name the typed error, or check that the response can be stored and sent again."""
    async with asyncio.timeout(PATIENCE):
        try:
            response = await complete(wire.offline(*chunks), "Hi")
        except (ProtocolError, ProviderError) as error:
            json.dumps(error.to_json(), allow_nan=False)
            return error.kind
        stored = json.dumps(response.to_json(), ensure_ascii=False, allow_nan=False).encode()
        assert Response.from_json(json.loads(stored)) == response
        if response.content:
            await wire.encode(going_on(response))
        return "response"


def cut(body, chance):
    cuts = sorted(chance.randrange(len(body) + 1) for _ in range(chance.randrange(1, 9)))
    return [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]


WORDS = st.sampled_from(["type", "text", "id", "name", "index", "error", "content", "usage"])
VALUES = st.recursive(
    st.sampled_from(ODD) | st.floats(allow_nan=False) | st.text(max_size=3) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@wires
def test_any_change_to_the_structure_of_a_reply(wire, tally):
    @seeded
    @given(st.lists(VALUES, min_size=1, max_size=3), st.integers(0, 2**32))
    def check(values, seed):
        chance, usual = random.Random(seed), wire.events()
        events = copy.deepcopy([*usual[:-1], *RARE[wire], usual[-1]])
        for value in values:
            mutate(events, chance, value)
        tally[asyncio.run(outcome(wire, wire.body(*map(json.dumps, events))))] += 1

    check()


@pytest.mark.contract("M65")
@pytest.mark.parametrize("wire", [CHAT, OLLAMA], ids=["sse", "ndjson"])
def test_any_bytes_are_framed_alike_in_any_chunks(wire, tally):
    whole = [json.dumps(each).encode() for each in wire.events()]
    whole += [wire.body(each) for each in wire.events()]

    async def seen(*chunks):
        try:
            return await events_of(wire.offline(*chunks))
        except (ProtocolError, ProviderError) as error:
            return error.message

    async def compare(body, chance):
        tally[await outcome(wire, body)] += 1
        assert await seen(*cut(body, chance)) == await seen(body)

    piece = st.binary(max_size=4) | st.sampled_from(FRAGMENTS) | st.sampled_from(whole)

    @seeded
    @given(st.lists(piece, max_size=12), st.booleans(), st.integers(0, 2**32))
    def check(pieces, ended, seed):
        body = b"".join(pieces) + (b"\n\n" + wire.body() if ended else b"")
        asyncio.run(compare(body, random.Random(seed)))

    check()


@wires
async def test_any_damage_to_the_bytes_of_a_reply(wire, tally):
    chance, body = random.Random(wire.provider), wire.body()
    for _ in range(40 * ABUSE):
        tally[await outcome(wire, *cut(corrupt(body, chance, FRAGMENTS), chance))] += 1


@pytest.mark.slow
@pytest.mark.parametrize("protocol", RECORDED)
async def test_any_change_to_a_recording(shared, protocol, tally):
    wire = RECORDED[protocol]
    for name, recording in recordings(shared("recordings"), protocol):
        chance, body = random.Random(name), recording["response"]["body"]
        streamed = re.findall(r"(?m)^data: (\{.*)", body)
        for number in range((4 if len(body) < 30_000 else 1) * ABUSE):
            if number % 4 == 3:
                changed = corrupt(body.encode(), chance, FRAGMENTS)
            else:
                events = [json.loads(text) for text in streamed or [body]]
                for _ in range(chance.randint(1, 3)):
                    mutate(events, chance, chance.choice(ODD))
                texts = [json.dumps(each) for each in events]
                changed = wire.body(*texts) if streamed else texts[0].encode()
            try:
                tally[await outcome(wire, changed)] += 1
            except Exception as error:
                error.add_note(f"in change {number} to the recording {name}")
                raise
