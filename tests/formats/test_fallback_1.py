"""Format 1 did not store that a program fell back from a refused write, so a person is asked."""

import shutil
from pathlib import Path

import pytest

from runweave import Inbox, ToolError, execute, tool
from runweave.core import IdempotencyConflict
from runweave.effect import Recovery
from runweave.store_sqlite import SqliteStore

paid, closed = [], []


@tool(effect="non_idempotent_write")
async def card(number: str) -> str:
    """Pay by card."""
    if closed:
        raise ToolError("The gateway is closed.", retry="safe")
    paid.append("card")
    return "by card"


@tool(effect="non_idempotent_write")
async def transfer(iban: str) -> str:
    """Pay by transfer."""
    paid.append(iban)
    return "by transfer"


async def go(store, id, **options):
    """`1/fallback.db` holds this as the first release ran it, while the gateway was closed."""
    keys = ("card-7", "transfer-7", "fee-7") if id == "keyed" else (None,) * 3

    async def work(run):
        try:
            receipt = await card.run({"number": "4"}, run=run, key=keys[0])
        except ToolError:
            receipt = await transfer.run({"iban": "DE1"}, run=run, key=keys[1])
        await transfer.run({"iban": "FEE"}, run=run, key=keys[2])
        if closed:
            raise OSError("The process stops here.")
        return receipt.output

    return await execute(work, store=store, id=id, grant=[card, transfer], **options)


@pytest.mark.contract("K93", "K112")
@pytest.mark.parametrize("id", ["keyed", "keyless"])
@pytest.mark.parametrize(
    ("answer", "output", "payments"), [("same", "by transfer", []), ("new", "by card", ["card"])]
)
async def test_a_refused_write_is_not_tried_in_silence(tmp_path, id, answer, output, payments):
    paid.clear()
    quick = {"policies": [Recovery(patience=0.01)]}
    file = shutil.copy(Path(__file__).with_name("1") / "fallback.db", tmp_path)
    async with SqliteStore(file) as store:
        with pytest.raises(IdempotencyConflict):
            await go(store, id, **quick)
        [item] = await Inbox(store).items(id)
        assert (item.details["was"]["input"], paid) == ({"iban": "DE1"}, [])

        await Inbox(store).answer(item.id, answer)

        for _ in range(2):
            assert ((await go(store, id, **quick)).output, paid) == (output, payments)
