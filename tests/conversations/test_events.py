"""Following a conversation."""

import asyncio
import json

import pytest

from runweave import MemoryStore
from runweave.core import InvalidInput
from runweave.service.conversations import MessageReceived, ReplyEnded, TextAdded
from runweave.store_sqlite import SqliteStore
from runweave.testkit import Gate
from tests.conversations.desk import Counted, approve, ask, call, chatting, on_screen, quick, until


@pytest.mark.contract("V30", "V31")
async def test_readers_anywhere_get_live_text_and_go_on_from_any_cursor(desk, backend):
    agent = desk.agent(["Hel", gate := Gate(), "lo \x00\u2028é"])
    async with backend.service(agent) as worker, backend.service(agent, work=False) as front:
        here, there = (service.conversation(agent, "c") for service in (worker, front))
        early = asyncio.create_task(until(there, ReplyEnded, 2))
        await there.send("Hi")
        assert on_screen(await until(there, TextAdded)) == ["Hel"]
        snapshot = await there.snapshot()
        gate.release()
        await here.send("Refund 7")
        events = await until(here, ReplyEnded, 2)
        assert await early == events
        for n, event in enumerate(events[:-1], 1):
            assert await anext(there.events(after=event.cursor)) == events[n]
        rest = await until(there, ReplyEnded, after=snapshot.cursor)

    assert ([said.text for said in snapshot.messages], snapshot.parts) == (["Hi"], ((1, "Hel"),))
    assert (snapshot.replying, on_screen(rest)) == (events[1], ["lo \x00\u2028é"])
    assert json.loads(json.dumps([e.to_json() for e in events]))[-1]["status"] == "waiting"


@pytest.mark.contract("V30")
async def test_a_cursor_that_is_not_the_conversations_is_refused(desk):
    async with chatting(desk.agent()) as chat:
        assert ((await chat.snapshot()).cursor, await chat.history()) == ("0", [])
        await ask(chat, "Hi")
        for cursor in "", "-1", "x", "99", "9" * 5000, "²", 3:
            with pytest.raises(InvalidInput, match="no cursor"):
                async with chat.events(after=cursor):
                    pass


@pytest.mark.contract("V31")
async def test_a_reader_who_stalls_or_times_out_loses_nothing_and_stops_nobody(desk):
    async with chatting(desk.agent()) as chat:
        events = chat.events()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.001)
        for text in "12":
            await ask(chat, text)
        every = await until(chat, ReplyEnded, 2)
        assert [await anext(events) for _ in every] == every
        waiting = asyncio.create_task(anext(events, "the service has closed"))
    assert await waiting == "the service has closed"


@pytest.mark.slow
@pytest.mark.contract("V32")
@pytest.mark.parametrize("has_index", [False, True])
async def test_many_readers_share_one_poll_and_each_read(desk, tmp_path, has_index):
    agent = desk.agent()
    async with quick(
        SqliteStore(tmp_path / "db") if has_index else MemoryStore(), agent, work=False
    ) as far:
        async with quick(store := Counted(far.store), agent, work=False) as front:
            names = ["busy"] * 100 + [f"idle-{n}" for n in range(100)]
            readers = [await front.conversation(agent, n).events().__aenter__() for n in names]
            firsts = [asyncio.create_task(anext(reader, None)) for reader in readers]
            store.calls.clear()
            await far.conversation(agent, "busy").send("Hi")
            await far.conversation(agent, "idle-99").send("Hi")
            got = await asyncio.gather(*firsts[:100], firsts[-1])
            polls = store.calls.count("statuses" if has_index else "headers")
        assert await asyncio.gather(*firsts[100:-1]) == [None] * 99

    assert {type(event) for event in got} == {MessageReceived}
    assert store.calls.count("read") <= 4
    assert len(store.calls) <= 3 * polls + 12
    assert polls < 45  # after which each would have had its turn without the listing


@pytest.mark.contract("V34")
async def test_an_events_json_has_no_arguments_results_or_staff_unless_asked(desk):
    async with chatting(desk.agent(call("refund", order="secret"), "Done.")) as chat:
        await ask(chat, "Refund it")
        await approve(chat.store)
        events = await until(chat, ReplyEnded, 2)

    shown = json.dumps([event.to_json() for event in events])
    whole = json.dumps([event.to_json(details=True) for event in events])
    assert [shown.count(word) for word in ("secret", "manager")] == [0, 0]
    assert [whole.count(word) for word in ("secret", "manager")] == [3, 1]
