"""What holds for any chunking and any cut."""

import asyncio
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runweave.model import ProtocolError, complete
from tests.providers.wire import (
    CHAT,
    WIRES,
    chunk,
    events_of,
)

wires = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.provider)
quick = settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
AWKWARD = "é🙂\u2028\x85"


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
