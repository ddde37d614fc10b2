"""The index of jobs, on a store that keeps statuses in an order of its own."""

from runweave.core import Append, EncryptedStore, digest, new_key
from runweave.service._jobs.index import Index, status_of, time_text
from runweave.store_sqlite import SqliteStore


async def test_each_programs_first_sleeper_is_found_though_its_name_is_encrypted(tmp_path):
    names = {f"tenant-{digest(n)[:32]}" for n in range(12)}
    idle = {f"tenant-{digest(n)[:32]}" for n in range(12, 40)}
    async with EncryptedStore(SqliteStore(tmp_path / "runs.db"), new_key()) as store:
        for name in [*names, "foreign"]:
            status = status_of("sleeping", name, time_text(1))
            await store.append([Append(f"job:{name}", 0, kind="job", status=status)])
        firsts = await Index(store).firsts("sleeping", names | idle)
    assert sorted(row.program for row in firsts) == sorted(names)
