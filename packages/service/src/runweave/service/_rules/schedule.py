"""Schedules. The stream `schedule:NAME` says up to what time one has been dealt with.

A due time's job is stored in the same write that moves that mark, at the stream's expected length.
So each time starts one run, however many workers there are and wherever their clocks jump.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from runweave.core import Conflict, InvalidInput, JsonObject, NotFound, Store
from runweave.core.extend import Chain, label_execution, parsing, read_with_header
from runweave.core.store import Append

from .._jobs.job import Job, prepare
from .._jobs.submission import Submission, require_name

Missed = Literal["latest", "all", "skip"]
"""Which of the times that no worker saw within a minute are started late."""
Overlap = Literal["allow", "skip"]
"""What becomes of a due time while the schedule's last run has not ended."""

_KIND = "schedule"
_ON_TIME = 60.0


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A schedule, as the last worker to start had it."""

    name: str
    program: str
    cron: str
    timezone: str
    next_at: datetime | None
    """Its next due time, which lies in the past if no worker serves it."""
    last_id: str | None
    """The id of the last run that it started."""


@dataclass(frozen=True, slots=True)
class Schedule:
    """Starts a submission at the times of a cron line."""

    name: str
    cron: str
    timezone: str
    missed: Missed
    overlap: Overlap
    submission: Submission

    def __post_init__(self) -> None:
        require_name(self.name, "A schedule's name")
        for name, choices in (("missed", get_args(Missed)), ("overlap", get_args(Overlap))):
            if getattr(self, name) not in choices:
                raise InvalidInput(f"`{name}` is one of {', '.join(map(repr, choices))}.")
        if next(self.times_after(self.submission.time), None) is None:
            raise InvalidInput(f"The cron line {self.cron!r} names a time that never comes.")

    def times_after(self, time: float) -> Iterator[float]:
        """Give its due times, from the first that is later than a Unix time."""
        return _times(self.cron, self.timezone, time)

    async def register(self, store: Store, now: float) -> None:
        """Store it, if it is new or has changed. No time before that counts as missed."""
        facts = {"program": self.submission.program, "cron": self.cron, "timezone": self.timezone}
        while True:
            chain, mark = await _read(store, self.name)
            if facts.items() <= mark.items():
                return None
            mark = {"last": None} | mark | facts | {"upto": max(now, mark.get("upto", now))}
            with suppress(Conflict):
                return await _write(store, chain, mark)

    async def fire(self, store: Store, now: float) -> float | None:
        """Start the runs that are due, and give the next due time."""
        while True:
            chain, mark = await _read(store, self.name)
            if not mark:
                await self.register(store, now)
                continue
            due = next(self.times_after(mark["upto"]), None)
            if due is None or due > now:
                return due
            with suppress(Conflict):
                await self._advance(store, chain, mark, due, now)

    async def _advance(
        self, store: Store, chain: Chain, mark: JsonObject, due: float, now: float
    ) -> None:
        if due < now - _ON_TIME and self.missed != "all":
            if self.missed == "skip":
                return await _write(store, chain, mark | {"upto": now - _ON_TIME})
            due = self._latest(due, now)
        if self.overlap == "skip" and mark["last"]:
            last = await Job.find(store, mark["last"])
            if last is not None and last.is_open:
                return await _write(store, chain, mark | {"upto": due})
        id = f"{self.name}-{datetime.fromtimestamp(due, UTC):%Y%m%dT%H%M%SZ}"
        started: list[Append] = []
        if await Job.find(store, id) is None:
            with suppress(Conflict):  # the id was erased, or is another customer's
                started = await label_execution(store, id, self.submission.options.get("labels"))
                started.append(await prepare(store, id, None, replace(self.submission, time=now)))
        return await _write(store, chain, mark | {"upto": due, "last": id}, *started)

    def _latest(self, first: float, now: float) -> float:
        """Give the last due time up to now, without walking through years of them."""
        span = _ON_TIME
        while not (times := list(takewhile(now.__ge__, self.times_after(now - span)))):
            span *= 2
        return max(first, times[-1])


def _times(cron: str, timezone: str, after: float) -> Iterator[float]:
    try:
        start = datetime.fromtimestamp(after, ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise InvalidInput(
            f"{timezone!r} is no time zone. Give a name such as 'Europe/Berlin' or 'UTC'."
        ) from None
    try:
        times = CronSim(cron, start)
    except (CronSimError, AttributeError) as error:
        why = f" ({error})" if isinstance(error, CronSimError) else ""
        raise InvalidInput(
            f"{cron!r} is no cron line{why}. Give the minute, hour, day of the month, month and "
            "day of the week, as in '0 2 * * *'."
        ) from None
    # In an hour that comes twice, the library may go back to its first pass.
    return (time for time in map(datetime.timestamp, times) if time > after)


async def _read(store: Store, name: str) -> tuple[Chain, JsonObject]:
    header, entries = await read_with_header(store, stream := f"{_KIND}:{name}")
    return (Chain.of(header), entries[-1]) if header else (Chain(stream), {})


async def _write(store: Store, chain: Chain, mark: JsonObject, *along: Append) -> None:
    append = Append(chain.stream, chain.length, [mark], kind=_KIND)
    chain.seal(append, restart=True)
    await store.append([append, *along])
    await store.delete([chain.stream], upto=chain.length)


async def list_schedules(store: Store) -> list[ScheduleInfo]:
    """List the schedules that workers have stored, by name."""
    found = []
    for header in await store.headers(kind=_KIND):
        name = header.stream.removeprefix(f"{_KIND}:")
        if mark := (await _read(store, name))[1]:
            with parsing(f"The schedule {name!r}"):
                cron, zone = mark["cron"], mark["timezone"]
                times = islice(_times(cron, zone, mark["upto"]), 1)
                next_at = next((datetime.fromtimestamp(time, UTC) for time in times), None)
                found.append(ScheduleInfo(name, mark["program"], cron, zone, next_at, mark["last"]))
    return sorted(found, key=lambda schedule: schedule.name)


async def forget_schedule(store: Store, name: str) -> None:
    """Remove a schedule that the code no longer has. A worker that has it stores it again."""
    if await store.header(stream := f"{_KIND}:{name}") is None:
        raise NotFound(f"There is no schedule {name!r}. List the schedules, and name one of them.")
    await store.delete([stream])
