import anyio
import pytest

from runweave import MemoryStore, Run
from runweave.core import InProgress, InvalidInput
from runweave.effect import Approver
from runweave.recipes import notify, send_notices


@pytest.mark.contract("X125")
async def test_two_runs_never_send_to_one_place_at_once(tmp_path):
    store, file = MemoryStore(), tmp_path / "notices.jsonl"

    async def send(id, decide):
        async with Run(id=id, store=store, grant=[notify], policies=[Approver(decide)]) as run:
            return (await send_notices(run, file, [{"id": "a"}, {"id": "a"}])).sent

    async def meanwhile(item):
        with pytest.raises(InProgress):
            await send("second", None)
        return "yes"

    with anyio.fail_after(30):
        assert (await send("first", meanwhile), await send("second", None)) == (1, 0)
    assert file.read_text() == '{"id": "a"}\n'


@pytest.mark.parametrize(
    ("store", "cause"), [(None, "Only a store"), (MemoryStore(), "under 'id'")]
)
async def test_notices_need_a_store_and_an_id(tmp_path, store, cause):
    async with Run(store=store, grant=[notify]) as run:
        with pytest.raises(InvalidInput, match=cause):
            await send_notices(run, tmp_path / "notices.jsonl", [{"text": "Hi"}])
