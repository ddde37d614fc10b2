"""Two workers, killed in mid-reply and mid-refund, judged by files outside the store."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from runweave import Inbox
from runweave.core import verify_store
from runweave.service.conversations import (
    ApprovalRequested,
    MessageReceived,
    ReplyEnded,
    TextDropped,
    ToolReturned,
)
from tests.conversations.desk import on_screen, until
from tests.conversations.worker import agent_in

CHATS = 6


class Workers:
    def __init__(self, location, folder):
        self.command = [sys.executable, "-m", "tests.conversations.worker", location, folder]
        self.folder, self.alive = folder, {}

    def start(self):
        process = subprocess.Popen(self.command, cwd=Path(__file__).parents[2])
        self.alive[process.pid] = process

    def lines(self, name):
        return [line.split(" ", 1) for line in (self.folder / name).read_text().split("\n")[:-1]]

    async def replace_the_stuck(self):
        while True:
            for pid in self.alive.keys() & {int(pid) for pid, _ in self.lines("stuck")}:
                self.kill(pid)
                self.start()
            await asyncio.sleep(0.01)

    def kill(self, pid):
        (process := self.alive.pop(pid)).kill()
        process.wait()


async def customer(chat, store):
    """Send each message twice, and read one event for each connection. Give all that was read."""
    for text in ("Hello there", f"Refund {chat.id}", "Any news?") * 2:
        await chat.send(text, id=text)
    seen, pending = [], None
    while (ended := sum(isinstance(event, ReplyEnded) for event in seen)) < 4:
        if ended == 3 and pending:
            await Inbox(store).answer(pending, "yes")
            pending = None
        seen.append(event := await anext(chat.events(after=seen[-1].cursor if seen else None)))
        pending = event.approval if isinstance(event, ApprovalRequested) else pending
    return seen


@pytest.mark.contract("V1", "V21", "V30", "V33")
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("sqlite", marks=pytest.mark.slow),
        pytest.param("postgres", marks=pytest.mark.live),
    ],
)
async def test_killed_workers_lose_and_repeat_nothing(backend, location, tmp_path):
    for name in "paid", "stuck":
        (tmp_path / name).touch()
    workers, agent = Workers(location, tmp_path), agent_in(tmp_path)
    try:
        async with asyncio.timeout(120), backend.service(agent, work=False) as front:
            chats = [front.conversation(agent, str(n)) for n in range(CHATS)]
            workers.start()
            workers.start()
            async with asyncio.TaskGroup() as tasks:
                killing = tasks.create_task(workers.replace_the_stuck())
                reads = await asyncio.gather(*(customer(chat, backend.store) for chat in chats))
                killing.cancel()
            logs = [await until(chat, ReplyEnded, 4) for chat in chats]
            histories = [await chat.history() for chat in chats]
    finally:
        for pid in list(workers.alive):
            workers.kill(pid)

    assert sorted(order for _, order in workers.lines("paid")) == [chat.id for chat in chats]
    assert reads == logs
    assert len(list(tmp_path.glob("stuck-at-*"))) >= 4  # and only a kill frees a worker from one
    assert any(isinstance(event, TextDropped) for log in logs for event in log)
    for number, (log, history) in enumerate(zip(logs, histories, strict=True)):
        counts = [sum(isinstance(e, kind) for e in log) for kind in (MessageReceived, ToolReturned)]
        texts = [said.text for said in history if said.role == "assistant" and said.text]
        assert (counts, on_screen(log)) == ([3, 1], texts)
        assert [text.partition("] ")[2].strip() for text in texts] == [
            *("You said: Hello there", "You said: Any news?", f"Result: refunded {number}")
        ]
    assert (await verify_store(backend.store)).damage == ()
