"""Totals of spending by day, account and model, which are read without reading every run.

Each run's summary has its own lines. Runs share no stream for this, so they never wait for each
other: whoever asks for the totals first adds the runs that have spent since anyone last asked.

    spending:ID   Empty. The run sets its status to `uncounted`, and adding the run up sets it to
                  `counted`. Its summary has the run's lines as far as they are in the totals.
    runweave:totals:DAY
                  Empty. Its summary has that day's lines.
    runweave:totals
                  An entry for each change to the others, so that of two writers only one succeeds.
                  Its summary says whether the runs of format 1, which set no status, are in.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from .._limits.spending import Lines
from .._storage.checksums import FORMAT, Chain
from .._storage.protocol import Append, Header, Store
from .._values.errors import Conflict, CorruptData, parsing
from .balance import account_stream
from .journal import run_stream
from .summary import Summary, execution_of

KIND = "spending"
_HEAD, _DAYS = "runweave:totals", "spending-totals"
_UNCOUNTED, _COUNTED = "uncounted", "counted"
_PAGE = 200


def mark_uncounted(id: str) -> Append:
    """Give the write by which a run says that it has spent. It conflicts with no other."""
    return Append(f"{KIND}:{id}", 0, kind=KIND, root=id, status=_UNCOUNTED)


async def read_totals(store: Store) -> Lines:
    """Bring the totals up to date, and give them."""
    await _update_totals(store)
    return await _stored_totals(store)


async def _stored_totals(store: Store) -> Lines:
    lines = Lines()
    for header in await store.headers(kind=_DAYS):
        lines.merge(_lines(header))
    return lines


async def _update_totals(store: Store) -> None:
    """Add to the totals what runs have spent since this was last done."""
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
            if not change and whole == _is_whole(head):
                return None
            with suppress(Conflict):
                return await target.append(await _changing(target, head, change, whole))


async def _difference(source: Store, target: Store) -> Lines:
    """Give what the totals of `target` lack after a copy."""
    ours, theirs = await _counted_runs(source), await _counted_runs(target)
    billed, stored = await _stored_totals(source), await _stored_totals(target)
    runs, change = Lines(), Lines()
    for id, lines in theirs.items():
        runs.merge(lines)
        if id in ours:  # the two may have counted it to different points
            billed.merge(lines)
            billed.merge(ours[id], -1)
    copied = set()
    for name in {line.account for line in (*billed, *stored) if line.account}:
        one, other = [await store.header(account_stream(name)) for store in (source, target)]
        if one and other and (one.created, one.length) == (other.created, other.length):
            copied.add(name)
    change.merge(Lines({line: n for line, n in runs.items() if line.account is None}))
    change.merge(Lines({line: n for line, n in billed.items() if line.account in copied}))
    replaced = {None, *copied}
    change.merge(Lines({line: n for line, n in stored.items() if line.account in replaced}), -1)
    return change


async def _counted_runs(store: Store) -> dict[str, Lines]:
    """Give, for each run that has spent, its lines as far as they are in the totals."""
    found: dict[str, Lines] = {}
    before = None
    while page := await store.headers(kind=KIND, before=before, limit=_PAGE):
        found |= {header.root or "": _lines(header) for header in page}
        before = page[-1].position
    return found


def _is_whole(head: Header | None) -> bool:
    return head is not None and bool(head.summary.get("whole"))


async def _add_older_runs(store: Store) -> None:
    before, found = None, False
    while page := await store.headers(kind="run", before=before, limit=_PAGE):
        old = [execution_of(h) for h in page if "spent" not in h.summary and Summary.of(h).spent]
        await _count(store, old)
        before, found = page[-1].position, True
    if found:
        await _count(store, [], whole=True)


async def _count(
    store: Store, ids: Sequence[str], *, deleting: bool = False, whole: bool = False
) -> None:
    while ids or whole:
        head, change = await store.header(_HEAD), Lines()  # first, so that it guards the rest
        parts = await asyncio.gather(*(_count_one(store, id, change, deleting) for id in ids))
        appends = [append for part in parts for append in part]
        if not (appends or whole):
            return
        changing = await _changing(store, head, change, whole or _is_whole(head))
        with suppress(Conflict):
            await store.append([*changing, *appends])
            return


async def _changing(store: Store, head: Header | None, change: Lines, whole: bool) -> list[Append]:
    """Give the writes that add `change` to the totals, which fail unless `head` is the latest."""
    chain, summary = Chain.of(head) if head else Chain(_HEAD), {"v": FORMAT, "whole": whole}
    appends = [Append(_HEAD, chain.length, [{"v": FORMAT}], kind="totals", summary=summary)]
    chain.seal(appends[0])
    by_day: defaultdict[str, Lines] = defaultdict(Lines)
    for line, amounts in change.items():
        by_day[line.day][line] = amounts
    for day, lines in by_day.items():
        lines.merge(_lines(await store.header(stream := f"{_HEAD}:{day}")))
        if any(tokens < 0 or cost < 0 for tokens, cost in lines.values()):
            lines.clear()  # another writer came between the reads, so this write will fail
        append = Append(stream, 0, kind=_DAYS, summary={"v": FORMAT, "lines": lines.to_json()})
        Chain(stream).seal(append)
        appends.append(append)
    return appends


async def _count_one(store: Store, id: str, change: Lines, deleting: bool) -> list[Append]:
    """Add to `change` what is new of one run, and give the writes that say it is counted."""
    if (run := await store.header(run_stream(id))) is None:
        return []
    marker = await store.header(f"{KIND}:{id}")
    summary, counted = Summary.of(run), _lines(marker)
    lines = summary.spent
    if deleting:
        summary.add_lost_calls()  # no resume will forfeit it
        lines = Lines({line: amounts for line, amounts in lines.items() if line.account})
    # A run sets the status once in each invocation, so it stays for as long as that lasts.
    status = _UNCOUNTED if deleting or run.status == "running" else _COUNTED
    if lines == counted and (status == _UNCOUNTED or (marker and marker.status == status)):
        return []
    change.merge(lines)
    change.merge(counted, -1)
    stored = {"lines": lines.to_json()}
    mark = Append(f"{KIND}:{id}", 0, kind=KIND, root=id, status=status, summary=stored)
    if run.status == "running" and not deleting:
        return [mark]
    return [mark, Append(run.stream, run.length, copy_of=run)]  # if it has not run since


def _lines(header: Header | None) -> Lines:
    if header is None:
        return Lines()
    with parsing(f"The stream {header.stream!r}"):
        return Lines.from_json(Chain.of(header).summary.get("lines", ()))
