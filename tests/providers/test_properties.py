"""What holds for any chunking, any cut and any input."""

import asyncio
import json
import random
import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runweave.model import ProtocolError, ProviderError, Response, complete
from tests.providers.wire import (
    CHAT,
    OLLAMA,
    RECORDED,
    WIRES,
    chunk,
    events_of,
    going_on,
    recordings,
)

wires = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.provider)
quick = settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
AWKWARD = "é🙂\u2028\x85"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text", "id", "name", "x"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.contract("M65")
@wires
@quick
@given(data=st.data(), ending=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_any_chunking_and_line_ending_gives_the_same_events(wire, data, ending):
    plain = wire.body(*wire.events("a", AWKWARD))
    body = plain.replace(b"\n", ending)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(body)), max_size=60)))
    pieces = [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]

    async def compare():
        assert await events_of(wire.offline(*pieces)) == await events_of(wire.offline(plain))

    asyncio.run(compare())


@pytest.mark.contract("M65", "F33")
async def test_sse_is_read_a_byte_at_a_time_with_comments_and_split_data():
    head, tail = json.dumps(chunk({"content": AWKWARD}, "stop"), ensure_ascii=False).split(" ", 1)
    body = f"\ufeff: ping\r\n\r\nid: 1\r\ndata:{head}\r\ndata: {tail}\r\n\r\ndata: [DONE]\r\n\r\n"
    bytewise = [bytes([byte]) for byte in body.encode()]

    assert await events_of(CHAT.offline(*bytewise)) == await events_of(CHAT.offline(body.encode()))
    assert (await complete(CHAT.offline(*bytewise), "Hi")).text == AWKWARD


@pytest.mark.contract("M69")
@wires
async def test_every_cut_before_the_end_marker_is_an_error(wire):
    body = wire.body(*wire.events(AWKWARD)).rstrip()
    for length in range(len(body)):
        with pytest.raises(ProtocolError):
            await complete(wire.offline(body[:length]), "Hi")
    assert (await complete(wire.offline(body), "Hi")).text == AWKWARD


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


async def survives(wire, body):
    """The reply raises a typed error, or gives a response that can be stored and sent again."""
    with suppress(ProtocolError, ProviderError):
        response = await complete(wire.offline(body), "Hi")
        assert Response.from_json(json.loads(json.dumps(response.to_json()))) == response
        if response.content:
            await wire.encode(going_on(response))


@pytest.mark.contract("M18", "M67")
@wires
@settings(quick, max_examples=60)
@given(data=st.data())
def test_any_change_to_a_reply_gives_events_or_a_typed_error(wire, data):
    events = wire.events()
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(places(events))))
        holder[key] = data.draw(VALUES | st.sampled_from(wire.events()))
    asyncio.run(survives(wire, wire.body(*map(json.dumps, events))))


@pytest.mark.contract("M67")
@pytest.mark.parametrize("wire", [CHAT, OLLAMA], ids=["sse", "ndjson"])
@quick
@given(st.lists(st.binary(max_size=8) | st.sampled_from([b"data:", b"event:", b"\n", b"{", b"}"])))
def test_any_bytes_give_events_or_a_typed_error(wire, pieces):
    asyncio.run(survives(wire, b"".join(pieces)))


@pytest.mark.slow
@pytest.mark.contract("M18", "M67")
@pytest.mark.parametrize("protocol", RECORDED)
async def test_any_change_to_a_recording_gives_events_or_a_typed_error(shared, protocol):
    odd = [None, True, -1, 1.5, "", "x", [], [1], [{}], {}, {"type": "x"}, {"x": 1}]
    for name, recording in recordings(shared("recordings"), protocol):
        chance, body = random.Random(name), recording["response"]["body"]
        streamed = re.findall(r"(?m)^data: (\{.*)", body)
        for _ in range(20 if len(body) < 30_000 else 0):
            events = [json.loads(text) for text in streamed or [body]]
            holder, key = chance.choice(list(places(events)))
            holder[key] = chance.choice(odd)
            texts = [json.dumps(event) for event in events]
            wire = RECORDED[protocol]
            await survives(wire, wire.body(*texts) if streamed else texts[0].encode())
