"""A session and a user's run whose id is the one that the session's execution would have."""

import pytest

from runweave import MemoryStore, execute, tool
from runweave.context import Runtime, SessionStore
from runweave.effect import ask
from tests.context.models import Result, filled, reactor

pytestmark = pytest.mark.contract("C39")


class World:
    def __init__(self):
        self.store, self.acts = MemoryStore(), []
        self.sessions = SessionStore(self.store)

        @tool(effect="non_idempotent_write")
        async def post(text: str) -> None:
            """Post."""
            self.acts.append(text)

        self.post = post

    async def run(self, name="mine"):
        async def work(run):
            await self.post.run({"text": "run"}, run=run)

        await execute(work, name, store=self.store, id="session-s", grant=[self.post])

    async def turn(self, id="s"):
        async def announce(call):
            await self.post.run({"text": "turn"}, run=call.run, name="post")
            return Result(n=1)

        session = await self.sessions.open(id)
        if not session.loaded:
            filled(1, context=session.context)
        announcing = reactor("announce", announce, capabilities=[self.post])
        await Runtime(session.context, [announcing], session=session).run()
        return session


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize("name", ["mine", "context"])
async def test_a_session_keeps_out_of_a_run_that_has_its_name(world, name):
    await world.run(name)
    before = await world.store.headers(root="session-s")
    await world.sessions.delete_session("s")
    session = await world.turn()

    assert session.execution_id == await world.sessions.execution_of("s") != "session-s"
    assert list(await world.sessions.of_execution(session.execution_id)) == ["s"]
    assert await world.sessions.of_execution("session-s") == {}
    await session.delete()
    assert await world.store.headers() == before
    await world.run(name)
    assert world.acts == ["run", "turn"]


@pytest.mark.parametrize("name", ["mine", "context"])
async def test_a_run_that_came_later_outlives_the_session_too(world, name):
    await world.turn()
    await world.run(name)
    assert (await world.turn()).execution_id == "session-s"
    await world.sessions.delete_session("s")
    await world.run(name)
    assert world.acts == ["turn", "run"]

    await world.turn()  # a new session, which must not find the old one's records
    assert world.acts == ["turn", "run", "turn"]


@pytest.mark.parametrize("id", ["s", "a/b~c %", "é" * 200])
async def test_a_sessions_own_execution_goes_with_it(world, id):
    await world.turn(id)
    assert (await world.turn(id)).execution_id == f"session-{id}"
    await world.sessions.delete_session(id)
    assert await world.store.headers() == []


async def test_a_run_that_only_asks_is_kept_even_under_the_name_of_a_turn(world):
    await execute(lambda run: ask(run, "q", "Well?"), "context", store=world.store, id="session-s")
    before = await world.store.headers()
    await world.sessions.delete_session("s")
    assert await world.store.headers() == before
