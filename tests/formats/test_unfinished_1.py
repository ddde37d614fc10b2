"""Runs with no keys or ids that the first release left unfinished go on, and repeat nothing."""

import shutil
from pathlib import Path

import pytest

from runweave import Inbox
from runweave.core import IdempotencyConflict, verify_store
from runweave.effect import Recovery
from runweave.store_sqlite import SqliteStore
from tests.formats import unfinished_1 as program

pytestmark = pytest.mark.contract("K93", "K106")

ORDERS = [(0, 1, 2, 3), (3, 2, 1, 0), (1, 3, 0, 2)]


@pytest.fixture
async def store(tmp_path):
    program.done.clear()
    file = shutil.copy(Path(__file__).with_name("1") / "unfinished.db", tmp_path)
    async with SqliteStore(file) as store:
        yield store


async def finish(store, id, work):
    """Settle the payment to `z` as the run comes to it, and give what the run then returns."""
    [item] = (await program.go(store, id, work)).inbox
    assert (item.kind, item.details["input"]) == ("in_doubt", {"to": "z"})
    await Inbox(store).resolve(item.id, "completed", output="z settled")
    first, second = [(await program.go(store, id, work)).output for _ in range(2)]
    assert first == second
    assert not (await verify_store(store, id)).damage
    return first


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("id", program.WAYS)
async def test_gathered_writes_go_on_in_any_order(store, id, order):
    receipts = await finish(store, id, program.gathered(program.WAYS[id], "abzc", order))

    assert (receipts, program.done) == (["a then", "b then", "z settled", "c now"], ["c"])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    ("id", "results"), [("approvals", ["closed a", "closed b"]), ("questions", ["yes", "y"])]
)
async def test_each_answer_reaches_its_own_call(store, id, results, order):
    for item, text in zip(await Inbox(store).items(id), ("yes", "y"), strict=True):
        await Inbox(store).answer(item.id, text)

    for _ in range(2):
        outcome = await program.go(store, id, program.gathered(program.ASKING[id], "ab", order))
        assert (outcome.output, sorted(program.done)) == (results, ["a", "b"])


@pytest.mark.parametrize("id", program.VALUES)
async def test_a_value_that_was_stored_inexactly_is_recognised(store, id):
    receipts = await finish(store, id, program.with_value(program.VALUES[id]))

    assert (receipts, program.done) == (["z settled", "y now"], ["y"])


async def test_equal_writes_are_counted(store):
    receipts = await finish(store, "twins", program.twins)

    assert (receipts, program.done) == (["a then", "a then", "z settled", "a now"], ["a"])


@pytest.mark.parametrize("id", program.WAYS)
async def test_changed_arguments_stop_the_run(store, id):
    work = program.gathered(program.WAYS[id], "x", [0])

    with pytest.raises(IdempotencyConflict):
        await program.go(store, id, work, policies=[Recovery(patience=0.05)])

    assert program.done == []
