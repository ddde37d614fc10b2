"""Totals of spending and of runs by day, which are read without reading every run.

Each run's summary has its own part. Runs share no stream for this, so they never wait for each
other: whoever asks for the totals first adds the runs that have run since anyone last asked.

    spending:ID   Empty. The run sets its status to `uncounted`, and adding the run up sets it to
                  `counted`. Its summary has the run's part as far as that is in the totals.
    runweave:totals:DAY
                  Empty. Its summary has that day's `lines` of spending and tally of `runs`.
    runweave:totals
                  An entry for each change to the others, so that of two writers only one succeeds.
                  Its summary says whether the runs of format 1, which set no status, are in.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from .._limits.spending import Lines
from .._storage.checksums import FORMAT, Chain
from .._storage.protocol import Append, Header, Store
from .._values.errors import Conflict, CorruptData, parsing
from .._values.json import JsonObject
from .balance import account_stream
from .journal import run_stream
from .summary import Summary, execution_of
from .tally import Tally

KIND = "spending"
_HEAD, _DAYS = "runweave:totals", "spending-totals"
_UNCOUNTED, _COUNTED = "uncounted", "counted"
_PAGE = 200


@dataclass(slots=True)
class Totals:
    """What was spent and how runs stand: of one run, of one day or of a store."""

    lines: Lines = field(default_factory=Lines)
    runs: Tally = field(default_factory=Tally)

    @classmethod
    def _of(cls, header: Header | None) -> Self:
        if header is None:
            return cls()
        with parsing(f"The stream {header.stream!r}"):
            stored = Chain.of(header).summary
            lines, runs = stored.get("lines", ()), stored.get("runs", ())
            return cls(Lines.from_json(lines), Tally.from_json(runs))

    def _merge(self, other: "Totals", sign: int = 1) -> None:
        self.lines.merge(other.lines, sign)
        self.runs.update({group: sign * runs for group, runs in other.runs.items()})

    def _by_day(self) -> dict[str, "Totals"]:
        days: defaultdict[str, Totals] = defaultdict(Totals)
        for line, amounts in self.lines.items():
            days[line.day].lines[line] = amounts
        for group, runs in self.runs.items():
            if runs:
                days[group.day].runs[group] = runs
        return days

    def _to_json(self) -> JsonObject:
        return {"lines": self.lines.to_json(), "runs": self.runs.to_json()}


def mark_uncounted(id: str) -> Append:
    """Give the write by which a run says that it is running. It conflicts with no other."""
    return Append(f"{KIND}:{id}", 0, kind=KIND, root=id, status=_UNCOUNTED)


async def read_totals(store: Store) -> Lines:
    """Bring the totals up to date, and give the spending."""
    await update_totals(store)
    return (await _stored(store)).lines


async def peek_totals(store: Store, since: str = "") -> tuple[Totals, bool]:
    """Give the totals and write nothing. Those of days before `since` mean nothing.

    Up to 200 runs that are not yet counted are added in memory. It also says whether that was all.
    """
    for _ in range(3):  # a writer in between would have a run counted twice, or not at all
        head, totals = await store.header(_HEAD), await _stored(store, since)
        ids, is_all = await _uncounted(store, head)
        await asyncio.gather(*(_count_if_readable(store, id, totals) for id in ids))
        if await store.header(_HEAD) == head:
            return totals, is_all
    return totals, False


async def has_backlog(store: Store) -> bool:
    """Say whether more runs are uncounted than `peek_totals` adds."""
    return not (await _uncounted(store, await store.header(_HEAD)))[1]


async def _uncounted(store: Store, head: Header | None) -> tuple[set[str], bool]:
    pages = [await store.headers(kind=KIND, status=_UNCOUNTED, limit=_PAGE + 1)]
    if not _is_whole(head):
        pages.append(await store.headers(kind="run", limit=_PAGE + 1))
    ids = {header.root or "" for page in pages for header in page}
    return ids, all(len(page) <= _PAGE for page in pages)


async def _stored(store: Store, since: str = "") -> Totals:
    totals = Totals()
    for header in await store.headers(kind=_DAYS):
        if header.stream >= f"{_HEAD}:{since}":
            totals._merge(Totals._of(header))
    return totals


def _is_whole(head: Header | None) -> bool:
    return head is not None and bool(head.summary.get("whole"))


async def update_totals(store: Store) -> None:
    """Add to the totals what runs have done since this was last done."""
    if not _is_whole(await store.header(_HEAD)):
        await _add_older_runs(store)
    before = None
    while page := await store.headers(kind=KIND, status=_UNCOUNTED, before=before, limit=_PAGE):
        await _count(store, [header.root or "" for header in page])
        before = page[-1].position


async def count_before_deleting(store: Store, ids: Sequence[str]) -> None:
    """Leave in the totals only what runs spent from an account, whose bill outlives them.

    Deleting a run does so itself, but many at once would compete for the totals, so call this for
    all of them first. A run that then stays is counted again.
    """
    with suppress(CorruptData):  # a damaged run must be deletable
        await _count(store, ids, deleting=True)


def is_totals(header: Header) -> bool:
    """Say whether a stream holds totals, which `merge_totals` copies."""
    return header.stream == _HEAD or header.kind == _DAYS


async def merge_totals(source: Store, target: Store) -> None:
    """Make the totals of `target` right, once the runs and accounts of `source` are copied to it.

    What has no account is the sum of the stored runs. An account's bill includes deleted runs, so
    one that was copied takes the source's. Other accounts keep theirs.
    """
    if not (await source.header(_HEAD) or await target.header(_HEAD)):
        return None
    ours, theirs = await _counted_runs(source), await _counted_runs(target)
    # A run that one store has deleted is whole on that store's bill, so count it in the other.
    for store, ids in ((source, ours.keys() - theirs), (target, theirs.keys() - ours)):
        for batch in range(0, len(ordered := sorted(ids)), _PAGE):
            await _count(store, ordered[batch : batch + _PAGE])
    while True:
        from_head, head = await source.header(_HEAD), await target.header(_HEAD)
        change = await _difference(source, target)
        # Runs of format 1 may have come along, which the target has then yet to look for.
        whole = _is_whole(from_head) and (head is None or _is_whole(head))
        if from_head == await source.header(_HEAD):
            if not change._by_day() and whole == _is_whole(head):
                return None
            with suppress(Conflict):
                return await target.append(await _changing(target, head, change, whole))


async def _difference(source: Store, target: Store) -> Totals:
    """Give what the totals of `target` lack after a copy."""
    ours, theirs = await _counted_runs(source), await _counted_runs(target)
    billed, there = (await _stored(source)).lines, await _stored(target)
    runs, stored, change = Totals(), there.lines, Lines()
    for id, part in theirs.items():
        runs._merge(part)
        if id in ours:  # the two may have counted it to different points
            billed.merge(part.lines)
            billed.merge(ours[id].lines, -1)
    copied = set()
    for name in {line.account for line in (*billed, *stored) if line.account}:
        one, other = [await store.header(account_stream(name)) for store in (source, target)]
        if one and other and (one.created, one.length) == (other.created, other.length):
            copied.add(name)
    change.merge(Lines({line: n for line, n in runs.lines.items() if line.account is None}))
    change.merge(Lines({line: n for line, n in billed.items() if line.account in copied}))
    replaced = {None, *copied}
    change.merge(Lines({line: n for line, n in stored.items() if line.account in replaced}), -1)
    runs.runs.subtract(there.runs)
    return Totals(change, runs.runs)


async def _counted_runs(store: Store) -> dict[str, Totals]:
    """Give each run's part, as far as that is in the totals."""
    found: dict[str, Totals] = {}
    before = None
    while page := await store.headers(kind=KIND, before=before, limit=_PAGE):
        found |= {header.root or "": Totals._of(header) for header in page}
        before = page[-1].position
    return found


async def _add_older_runs(store: Store) -> None:
    before, found = None, False
    while page := await store.headers(kind="run", before=before, limit=_PAGE):
        await _count(store, [execution_of(h) for h in page if "spent" not in h.summary])
        before, found = page[-1].position, True
    if found:
        await _count(store, [], whole=True)


async def _count(
    store: Store, ids: Sequence[str], *, deleting: bool = False, whole: bool = False
) -> None:
    while ids or whole:
        head, change = await store.header(_HEAD), Totals()  # first, so that it guards the rest
        parts = await asyncio.gather(*(_count_one(store, id, change, deleting) for id in ids))
        appends = [append for part in parts for append in part]
        if not (appends or whole):
            return
        changing = await _changing(store, head, change, whole or _is_whole(head))
        with suppress(Conflict):
            await store.append([*changing, *appends])
            return


async def _changing(store: Store, head: Header | None, change: Totals, whole: bool) -> list[Append]:
    """Give the writes that add `change` to the totals, which fail unless `head` is the latest."""
    chain, summary = Chain.of(head) if head else Chain(_HEAD), {"v": FORMAT, "whole": whole}
    appends = [Append(_HEAD, chain.length, [{"v": FORMAT}], kind="totals", summary=summary)]
    chain.seal(appends[0])
    for day, totals in change._by_day().items():
        totals._merge(Totals._of(await store.header(stream := f"{_HEAD}:{day}")))
        if any(tokens < 0 or cost < 0 for tokens, cost in totals.lines.values()):
            totals = Totals()  # another writer came between the reads, so this write will fail
        append = Append(stream, 0, kind=_DAYS, summary={"v": FORMAT, **totals._to_json()})
        Chain(stream).seal(append)
        appends.append(append)
    return appends


async def _count_if_readable(store: Store, id: str, change: Totals) -> None:
    with suppress(CorruptData):  # `runweave verify` names it
        await _count_one(store, id, change, False)


async def _count_one(store: Store, id: str, change: Totals, deleting: bool) -> list[Append]:
    """Add to `change` what is new of one run, and give the writes that say it is counted."""
    if (run := await store.header(run_stream(id))) is None or run.kind != "run":
        return []
    marker = await store.header(f"{KIND}:{id}")
    summary, counted = Summary.of(run), Totals._of(marker)
    part = Totals(summary.spent, Tally.of(run, summary))
    if deleting:
        summary.add_lost_calls()  # no resume will forfeit it
        part = Totals(Lines({line: spent for line, spent in part.lines.items() if line.account}))
    # A run sets the status once in each invocation, so it stays for as long as that lasts.
    status = _UNCOUNTED if deleting or run.status == "running" else _COUNTED
    if part == counted and (status == _UNCOUNTED or (marker and marker.status == status)):
        return []
    change._merge(part)
    change._merge(counted, -1)
    mark = Append(f"{KIND}:{id}", 0, kind=KIND, root=id, status=status, summary=part._to_json())
    Chain(mark.stream).seal(mark)
    if run.status == "running" and not deleting:
        return [mark]
    return [mark, Append(run.stream, run.length, copy_of=run)]  # if it has not run since
