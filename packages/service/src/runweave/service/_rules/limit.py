"""Limits on how many runs work at once and how fast they start, over all the workers of a store.

The index says what is running. A claim appends to the stream `queue:NAME` of each of its limits,
at the length that it read before it counted. So two workers cannot both take the last place, and
the times of the entries give the rate.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from runweave.core import InvalidInput, Store, digest
from runweave.core.extend import parsing
from runweave.core.store import Append

from .._jobs.index import NO_KEY, Index

_KIND = "queue"
_TRIM_EVERY = 64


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
        start, length = (header.start, header.length) if header else (0, 0)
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
            oldest = await store.read(self.stream, first, places)
            with parsing("A queue's record of starts"):
                # A start far in the future was stored before the clock was put back.
                passed = sum(abs(now - entry["time"]) >= self.per for entry in oldest)
            places = min(places, self.rate - (length - first) + passed)
        return Room(self, places, running, length)


@dataclass(slots=True)
class Room:
    """What a limit allowed when it was read, less what has been taken since."""

    limit: Limit
    places: int
    running: Counter[str]
    length: int

    def allows(self, key: str) -> bool:
        most = None if key == NO_KEY else self.limit.per_key
        return self.places > 0 and (most is None or self.running[key] < most)

    def take(self, key: str) -> None:
        self.places -= 1
        self.running[key] += 1

    def claim(self, now: float) -> Append:
        """Give the write that takes one place, and conflicts if another was taken meanwhile."""
        return Append(self.limit.stream, self.length, [{"v": 1, "time": now}], kind=_KIND)

    async def trim(self, store: Store) -> None:
        """Now and then, delete the starts that no longer count."""
        if self.length and self.length % _TRIM_EVERY == 0:
            await store.delete([self.limit.stream], upto=self.length - (self.limit.rate or 0))
