"""Limits on how many runs work at once and how fast they start, over all the workers of a store.

The index says what is running. A claim appends to the stream `queue:NAME` of each of its limits,
at the length that it read before it counted. So two workers cannot both take the last place, and
the times of the entries give the rate. Checksums run from a stream's first entry that counts, so
now and then a claim stores the latest starts again, and all before them is deleted.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from runweave.core import InvalidInput, JsonObject, Store, digest
from runweave.core.extend import Chain, parsing, read_stream
from runweave.core.store import Append, Header

from .._jobs.index import NO_KEY, Index

_KIND = "queue"
_TRIM_EVERY = 64
_WHAT = "A queue's record of starts"


@dataclass(frozen=True, slots=True)
class Limit:
    """A limit that some programs share."""

    programs: frozenset[str]
    concurrency: int | None
    per_key: int | None
    rate: int | None
    per: float

    def __post_init__(self) -> None:
        counts = [n for n in (self.concurrency, self.per_key, self.rate) if n is not None]
        if not counts or not all(isinstance(n, int) and n >= 1 for n in counts):
            raise InvalidInput("Give `concurrency`, `per_key` or `rate`, as 1 or more runs.")
        if not (isinstance(self.per, int | float) and 0 < self.per < math.inf):
            raise InvalidInput("`per` is a number of seconds, above zero.")

    def over(self, programs: Iterable[str]) -> "Limit":
        """Give it for all of a service's programs, unless it names its own."""
        return self if self.programs else replace(self, programs=frozenset(programs))

    @property
    def stream(self) -> str:
        """Its stream, which another period does not share."""
        return f"{_KIND}:{digest([sorted(self.programs), self.rate and float(self.per)])[:16]}"

    async def room(self, store: Store, now: float, wanted: int) -> "Room":
        """Find out how many more runs may start, up to `wanted`."""
        header = await store.header(self.stream)
        chain = Chain.of(header, _WHAT) if header else Chain(self.stream)
        start, length = chain.first, chain.length
        running: Counter[str] = Counter()
        if self.concurrency or self.per_key:
            index = Index(store)
            for program in self.programs:
                running.update(row.key for row in await index.rows("running", program))
        places = wanted
        if self.concurrency is not None:
            places = min(places, self.concurrency - running.total())
        if self.rate is not None and places > 0:
            first = max(start, length - self.rate)
            oldest = await _read(store, header, first, places)
            with parsing(_WHAT):
                # A start far in the future was stored before the clock was put back.
                passed = sum(abs(now - entry["time"]) >= self.per for entry in oldest)
            places = min(places, self.rate - (length - first) + passed)
        return Room(self, places, running, header, chain)


@dataclass(slots=True)
class Room:
    """What a limit allowed when it was read, less what has been taken since."""

    limit: Limit
    places: int
    running: Counter[str]
    header: Header | None
    chain: Chain

    def allows(self, key: str) -> bool:
        most = None if key == NO_KEY else self.limit.per_key
        return self.places > 0 and (most is None or self.running[key] < most)

    def take(self, key: str) -> None:
        self.places -= 1
        self.running[key] += 1


async def claims(
    store: Store, rooms: Sequence[Room], now: float
) -> tuple[list[Append], list[Chain]]:
    """Give the writes that take one place, and conflict if another was taken meanwhile.

    Also gives the streams that they begin anew, for `trim`.
    """
    appends, restarted = [], []
    # Where limits share a stream, the first length that was read guards all the counts.
    for stream, room in {room.limit.stream: room for room in reversed(rooms)}.items():
        kept = max(each.limit.rate or 0 for each in rooms if each.limit.stream == stream)
        chain, entries = room.chain, [{"time": now}]
        if restart := chain.length - chain.first >= 2 * kept + _TRIM_EVERY:
            with parsing(_WHAT):
                latest = await _read(store, room.header, chain.length - kept, kept)
                entries[:0] = ({"time": entry["time"]} for entry in latest)
        appends.append(append := Append(stream, chain.length, entries, kind=_KIND))
        after = chain.seal(append, restart=restart)
        restarted += [after] * restart
    return appends, restarted


async def trim(store: Store, restarted: Iterable[Chain]) -> None:
    """Delete the starts that no longer count."""
    for chain in restarted:
        await store.delete([chain.stream], upto=chain.first)


async def _read(store: Store, header: Header | None, start: int, limit: int) -> list[JsonObject]:
    if header is None:
        return []
    return await read_stream(store, header.stream, start, limit, what=_WHAT, header=header)
