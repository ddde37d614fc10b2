"""The conformance suite that every store passes. It needs pytest and pytest-asyncio.

Subclass it in a test module, and give it a `store` fixture:

    class TestMyStore(StoreSuite):
        @pytest_asyncio.fixture
        async def store(self, clock):
            async with MyStore(clock=clock) as store:
                yield store
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

import pytest

from runweave.core import Conflict, InProgress, InvalidInput, JsonObject, LeaseLost, Store
from runweave.core.extend import canonical_json
from runweave.core.store import Append, Lease

from ._clock import ManualClock

__all__ = ["StoreSuite"]


def _entries(*numbers: int) -> list[JsonObject]:
    return [{"n": number} for number in numbers]


async def _names(store: Store, **filters: Any) -> list[str]:
    return [header.stream for header in await store.headers(**filters)]


async def _span(store: Store, stream: str) -> tuple[int, int] | None:
    header = await store.header(stream)
    return (header.start, header.length) if header else None


async def _at_once(*calls: Awaitable[object]) -> list[type | None]:
    """Return the type of each call's error, or None where it had none."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    return [type(result) if isinstance(result, BaseException) else None for result in results]


@pytest.mark.asyncio
class StoreSuite:
    """Tests of the `Store` protocol. The `store` fixture is empty, open, and reads `clock`."""

    @pytest.fixture
    def clock(self) -> ManualClock:
        return ManualClock()

    async def test_an_unknown_stream_is_empty(self, store: Store) -> None:
        await store.append([])
        await store.delete([])
        await store.delete(["a"])
        await store.delete(["a"], upto=3)
        assert await store.read("a") == []
        assert await store.header("a") is None
        assert await store.headers() == []

    async def test_entries_come_back_in_order_from_any_offset(self, store: Store) -> None:
        await store.append([Append("a", 0, _entries(0, 1)), Append("b", 0, _entries(9))])
        await store.append([Append("a", 2, _entries(*range(2, 300)))])
        assert await store.read("a") == _entries(*range(300))
        assert await store.read("a", 298) == _entries(298, 299)
        assert await store.read("a", 1, 2) == _entries(1, 2)
        assert await store.read("a", 0, 0) == await store.read("a", 300) == []
        assert await store.read("b") == _entries(9)

    @pytest.mark.parametrize("expected", [0, 2])
    async def test_one_wrong_length_changes_nothing(self, store: Store, expected: int) -> None:
        await store.append([Append("a", 0, _entries(0)), Append("b", 0, _entries(0))])
        before = await store.headers()
        wrong = Append("b", expected, [{"secret": "hunter2"}], status="x")
        with pytest.raises(Conflict) as caught:
            await store.append([Append("new", 0), Append("a", 1, _entries(1), status="x"), wrong])
        assert "hunter2" not in str(caught.value)
        assert await store.headers() == before
        assert await store.read("a") == await store.read("b") == _entries(0)

    async def test_a_new_stream_is_expected_at_zero(self, store: Store) -> None:
        with pytest.raises(Conflict):
            await store.append([Append("a", 1, _entries(1))])
        assert await store.header("a") is None

    async def test_one_of_concurrent_writers_wins_with_all_its_streams(self, store: Store) -> None:
        errors = await _at_once(
            *(
                store.append([Append(f"own{n}", 0, _entries(n)), Append("key", 0, _entries(n))])
                for n in range(20)
            )
        )
        assert errors.count(Conflict) == 19
        winner = errors.index(None)
        assert await store.read("key") == _entries(winner)
        assert sorted(await _names(store)) == ["key", f"own{winner}"]

    async def test_a_conflict_does_not_fail_other_writers(self, store: Store) -> None:
        errors = await _at_once(
            *(store.append([Append(f"s{n}", n % 2, _entries(n))]) for n in range(300))
        )
        assert errors == [None, Conflict] * 150
        assert sorted(await _names(store)) == sorted(f"s{n}" for n in range(0, 300, 2))

    async def test_writers_who_retry_lose_nothing(self, store: Store) -> None:
        async def add(number: int) -> None:
            while await _at_once(
                store.append([Append("a", len(await store.read("a")), _entries(number))])
            ) == [Conflict]:
                continue

        await asyncio.gather(*map(add, range(10)))
        assert sorted(entry["n"] for entry in await store.read("a")) == list(range(10))

    async def test_what_is_read_equals_what_was_written(self, store: Store) -> None:
        entry = {
            "z": ["", "\x00", "\u2028 é 😀 '\"\\", "\ud800", "x" * 2_000_000],
            "a": [None, True, 1, 1.0, -0.0, 0.1, 1e300, 2**80, {"": []}],
        }
        await store.append([Append("a", 0, [entry], summary=entry)])
        [found], header = await store.read("a"), await store.header("a")
        assert header is not None
        assert canonical_json(found) == canonical_json(header.summary) == canonical_json(entry)
        assert list(found) == ["z", "a"]

    async def test_names_are_compared_exactly(self, store: Store) -> None:
        names = ["a", "A", "a ", "a%", "a_", "1", "01", "1.0", "é", "e\u0301", "'; --?", "x" * 2000]
        await store.append([Append(name, 0, [{"is": name}], root=name) for name in names])
        for name in names:
            assert await store.read(name) == [{"is": name}]
            assert await _names(store, root=name) == [name]

    async def test_changing_an_object_does_not_change_the_store(self, store: Store) -> None:
        entry = {"list": [1]}
        await store.append([Append("a", 0, [entry], summary=entry)])
        entry["list"].append(2)
        (await store.read("a"))[0]["list"].append(3)
        (await store.headers())[0].summary["list"].append(4)
        assert await store.read("a") == [(await store.headers())[0].summary] == [{"list": [1]}]

    @pytest.mark.parametrize("value", [float("nan"), (1,), {1: 2}, b"x"])
    async def test_what_is_not_json_is_refused(self, store: Store, value: object) -> None:
        with pytest.raises(InvalidInput):
            await store.append([Append("a", 0, [{"value": value}])])
        assert await store.header("a") is None

    async def test_a_header_keeps_what_is_not_given(self, store: Store, clock: ManualClock) -> None:
        await store.append([Append("a", 0, kind="k", root="r", status="s", summary={"x": 1})])
        [first] = await store.headers()
        assert (first.kind, first.root, first.status, first.summary) == ("k", "r", "s", {"x": 1})
        assert (first.length, first.created, first.updated) == (0, clock.time(), clock.time())

        clock.advance(5)
        await store.append([Append("a", 0, _entries(0), kind="other", root="other")])
        second = replace(first, length=1, updated=clock.time())
        assert await store.header("a") == second

        await store.append([Append("a", 1, status="t", summary={})])
        assert await store.header("a") == replace(second, status="t", summary={})

    async def test_a_bare_header_is_empty(self, store: Store) -> None:
        await store.append([Append("a", 0)])
        [header] = await store.headers()
        assert (header.kind, header.root, header.status, header.summary) == (None, None, None, {})

    async def test_listing_filters_newest_first(self, store: Store, clock: ManualClock) -> None:
        began = clock.time()
        for name in ("kr1", "kq2", "jr2", "kr2"):
            await store.append([Append(name, 0, kind=name[0], root=name[1], status=name[2])])
            clock.advance(1)
        assert await _names(store) == ["kr2", "jr2", "kq2", "kr1"]
        assert await _names(store, kind="k") == ["kr2", "kq2", "kr1"]
        assert await _names(store, root="r", status="2") == ["kr2", "jr2"]
        assert await _names(store, kind="k", status="2") == ["kr2", "kq2"]
        assert await _names(store, kind="k", root="r", status="1") == ["kr1"]
        assert await _names(store, updated_after=began, updated_before=began + 3) == ["jr2", "kq2"]

        await store.append([Append("kr1", 0, status="2")])
        assert await _names(store, status="1") == []
        assert await _names(store, status="2") == ["kr2", "jr2", "kq2", "kr1"]

    async def test_paging_meets_each_stream_once(self, store: Store) -> None:
        await store.append([Append(f"s{n}", 0) for n in range(25)])
        seen, before = [], None
        while page := await store.headers(before=before, limit=10):
            seen.append([header.stream for header in page])
            before = page[-1].position
            await store.append([Append(f"late{before}", 0)])
        assert seen == [[f"s{n}" for n in range(top, -1, -1)][:10] for top in (24, 14, 4)]
        assert await store.headers(limit=0) == []

    async def test_a_deleted_stream_starts_anew(self, store: Store) -> None:
        await store.append([Append("b", 0, _entries(0)), Append("a", 0, _entries(0), kind="old")])
        old = (await store.headers())[0]
        await store.delete(["a", "missing"])
        assert await store.read("a") == []
        assert await _names(store) == ["b"]

        await store.append([Append("a", 0, _entries(7), kind="new")])
        new = (await store.headers())[0]
        assert await store.read("a") == _entries(7)
        assert new.kind == "new"
        assert new.position > old.position

    async def test_thousands_of_streams_go_in_one_write(self, store: Store) -> None:
        names = [f"s{n}" for n in range(2000)]
        await store.append([Append(name, 0, _entries(0)) for name in names])
        assert await _names(store) == names[::-1]
        await store.delete(names)
        assert await store.headers() == []

    async def test_trimming_keeps_the_offsets(self, store: Store, clock: ManualClock) -> None:
        await store.append([Append("a", 0, _entries(0, 1, 2, 3), status="s", summary={"x": 1})])
        [header] = await store.headers()
        clock.advance(1)
        await store.delete(["a"], upto=2)
        await store.delete(["a"], upto=1)
        assert await store.header("a") == replace(header, start=2)
        assert await store.read("a") == _entries(2, 3)
        assert await store.read("a", 0, 1) == _entries(2)
        assert await store.read("a", 3) == _entries(3)

        await store.delete(["a"], upto=99)
        assert await _span(store, "a") == (4, 4)
        await store.append([Append("a", 4, _entries(4))])
        assert await store.read("a") == _entries(4)

    async def test_a_copy_keeps_its_offsets_and_times(self, store: Store) -> None:
        await store.append([Append("a", 0)])
        model = replace((await store.headers())[0], start=5, created=10.5, updated=20.25)
        await store.append([Append("b", 0, _entries(5, 6), copy_of=model)])
        copy = (await store.headers())[0]
        assert (copy.start, copy.length, copy.created, copy.updated) == (5, 7, 10.5, 20.25)
        assert await store.read("b", 6) == _entries(6)

    async def test_a_cancelled_write_is_whole_or_absent(self, store: Store) -> None:
        for ticks in range(8):
            pair = [Append(f"{side}{ticks}", 0, _entries(0, 1)) for side in "ab"]
            write = asyncio.create_task(store.append(pair))
            for _ in range(ticks):
                await asyncio.sleep(0)
            write.cancel()
            await asyncio.wait([write])
            await store.append([Append("after", ticks, _entries(ticks))])
        lengths = {header.stream: header.length for header in await store.headers()}
        for ticks in range(8):
            assert (lengths.get(f"a{ticks}"), lengths.get(f"b{ticks}")) in ((2, 2), (None, None))

    async def test_a_live_lease_has_one_owner(self, store: Store, clock: ManualClock) -> None:
        assert await store.leased_until("x") is None
        errors = await _at_once(*(store.acquire("x", 30) for _ in range(10)))
        assert (errors.count(None), errors.count(InProgress)) == (1, 9)
        assert await store.leased_until("x") == clock.time() + 30
        with pytest.raises(InProgress) as caught:
            await store.acquire("x", 5)
        assert caught.value.until == Lease.taken("x", clock.time() + 30).until
        await store.acquire("y", 30)

    async def test_a_lease_lasts_by_the_clock(self, store: Store, clock: ManualClock) -> None:
        lease = await store.acquire("x", 30)
        clock.advance(29)
        await store.renew(lease, 10)
        clock.advance(9)
        assert await store.leased_until("x") == clock.time() + 1
        clock.advance(1)
        assert await store.leased_until("x") is None
        assert (await store.acquire("x", 30)).token != lease.token

    async def test_mere_expiry_is_forgiven(self, store: Store, clock: ManualClock) -> None:
        lease = await store.acquire("x", 30)
        clock.advance(60)
        await store.append([Append("a", 0, _entries(0))], lease=lease)
        await store.renew(lease, 30)
        assert await store.leased_until("x") == clock.time() + 30

    @pytest.mark.parametrize("how", ["released", "taken over", "taken over and released"])
    async def test_a_lost_lease_is_fenced(self, store: Store, clock: ManualClock, how: str) -> None:
        stale = await store.acquire("x", 30)
        await store.append([Append("a", 0, _entries(0))], lease=stale)
        clock.advance(31)
        last = stale if how == "released" else await store.acquire("x", 30)
        if how != "taken over":
            await store.release(last)
        until = await store.leased_until("x")
        assert until == (clock.time() + 30 if how == "taken over" else None)

        errors = await _at_once(
            store.append([Append("a", 1, _entries(1))], lease=stale),
            store.append([Append("a", 9, _entries(1))], lease=stale),
            store.delete(["a"], lease=stale),
            store.delete(["a"], upto=1, lease=stale),
            store.renew(stale, 99),
            store.release(stale),
        )
        assert errors == [LeaseLost] * 5 + [None]
        assert await store.read("a") == _entries(0)
        assert await store.leased_until("x") == until

    async def test_a_clock_that_jumps_loses_nothing(self, store: Store, clock: ManualClock) -> None:
        lease = await store.acquire("x", 30)
        for number, jump in enumerate([-86_400, 10 * 86_400, -3600]):
            clock.jump(jump)
            await store.append([Append(f"s{number}", 0), Append("a", number, _entries(number))])
            await store.renew(lease, 30)
            assert await store.leased_until("x") == clock.time() + 30
        assert await store.read("a") == _entries(0, 1, 2)
        assert await _names(store) == ["s2", "s1", "a", "s0"]
