"""Keeps a Temporal schedule for each of a service's.

Temporal reads cron lines in its own way, most of all on the nights that the clocks change. So it is
given the next due times themselves, and each time that it fires, the ones after those.
"""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from temporalio import activity
from temporalio import client as sdk
from temporalio.service import RPCError

from runweave.core import InvalidInput, StorageError
from runweave.service.engine import Schedule, Settings

from ._activities import failure
from ._workflow import SCHEDULE_ACTIVITY, SCHEDULE_WORKFLOW

_TIMES_AHEAD = 30
_TRIES_IF_UNKNOWN = 8  # during a deploy, another worker may have it


@dataclass(frozen=True, slots=True)
class Schedules:
    client: sdk.Client
    prefix: str
    settings: Settings

    async def begin(self) -> None:
        """Create or update every schedule, and start what was missed."""
        for schedule in self.settings.schedules:
            if (program := schedule.submission.program) not in self.settings.programs:
                raise InvalidInput(
                    f"Temporal fires the schedule {schedule.name!r} on the workers of {program!r}. "
                    "Add the schedule to the service that has that program."
                )
            await self._renew(schedule, self.settings.clock.time())

    @activity.defn(name=SCHEDULE_ACTIVITY)
    async def fire(self, step: dict[str, Any]) -> None:
        schedule = next((s for s in self.settings.schedules if s.name == step["name"]), None)
        if schedule is None:
            is_gone = activity.info().attempt >= _TRIES_IF_UNKNOWN
            raise failure("The worker has no such schedule.", "not_found", is_gone)
        # Temporal's clock may be ahead of ours, and it will not fire for this time again.
        work = asyncio.create_task(
            self._renew(schedule, max(step["time"], self.settings.clock.time()))
        )
        try:
            while not (await asyncio.wait([work], timeout=self.settings.lease / 4))[0]:
                activity.heartbeat()
            work.result()
        except (StorageError, RPCError) as error:
            self.settings.log.warning("The schedule %r is to be retried: %s", schedule.name, error)
            raise failure("See the worker's log.", StorageError.kind, permanent=False) from None
        finally:
            work.cancel()

    async def _renew(self, schedule: Schedule, now: float) -> None:
        id, times = self.prefix + schedule.name, islice(schedule.times_after(now), _TIMES_AHEAD)
        queue = self.prefix + schedule.submission.program
        wanted = sdk.Schedule(
            action=sdk.ScheduleActionStartWorkflow(
                SCHEDULE_WORKFLOW, schedule.name, id=f"{id}/schedule", task_queue=queue
            ),
            spec=sdk.ScheduleSpec(calendars=[_calendar(time) for time in times]),
            policy=sdk.SchedulePolicy(overlap=sdk.ScheduleOverlapPolicy.BUFFER_ONE),
        )

        def update(found: sdk.ScheduleUpdateInput) -> sdk.ScheduleUpdate:
            wanted.state = found.description.schedule.state  # an operator may have paused it
            return sdk.ScheduleUpdate(wanted)

        try:
            await self.client.create_schedule(id, wanted)
        except sdk.ScheduleAlreadyRunningError:
            await self.client.get_schedule_handle(id).update(update)
        if not wanted.state.paused:
            await schedule.fire(self.settings.store, max(now, self.settings.clock.time()))


def _calendar(time: float) -> sdk.ScheduleCalendarSpec:
    at = datetime.fromtimestamp(time, UTC)
    return sdk.ScheduleCalendarSpec(
        second=[sdk.ScheduleRange(at.second)],
        minute=[sdk.ScheduleRange(at.minute)],
        hour=[sdk.ScheduleRange(at.hour)],
        day_of_month=[sdk.ScheduleRange(at.day)],
        month=[sdk.ScheduleRange(at.month)],
        year=[sdk.ScheduleRange(at.year)],
    )
