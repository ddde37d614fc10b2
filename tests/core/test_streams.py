import asyncio

import anyio
import pytest

from runweave.core import EventStream, InvalidInput


async def test_work_starts_at_the_first_read_and_keeps_the_readers_pace():
    done = []

    async def work(send):
        for n in range(3):
            done.append(n)
            await send(n, -n)
        return "end"

    async with EventStream(work) as events:
        await anyio.wait_all_tasks_blocked()
        assert done == []
        await anext(events)
        await anyio.wait_all_tasks_blocked()
        assert done == [0]
        assert [event async for event in events] == [0, 1, -1, 2, -2, "end"]


async def test_an_error_follows_the_earlier_events():
    async def work(send):
        await send(1)
        raise KeyError

    async with EventStream(work) as events:
        assert await anext(events) == 1
        with pytest.raises(KeyError):
            await anext(events)
    with pytest.raises(InvalidInput, match="async with"):
        await anext(EventStream(work))


@pytest.mark.parametrize("closer", ["the reader", "another task"])
async def test_closing_cancels_the_work_and_waits_for_it(closer):
    before, ended = asyncio.all_tasks(), []

    async def work(send):
        try:
            await send(1)
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    async with EventStream(work) as events:
        await anext(events)
        if closer == "another task":
            closing = asyncio.create_task(events.aclose())
            assert [event async for event in events] == []
            await closing

    assert ended == [True]
    assert asyncio.all_tasks() == before
