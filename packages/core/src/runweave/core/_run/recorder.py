"""Numbers a run's events and hands them to its journals and its store."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from .._records.events import Event, Journal, new_event
from .._values.errors import ObservabilityError
from .._values.failure import Failure
from .._values.ids import RunId
from .execution import Execution

_WORTH_STORING = frozenset({"effect.requested", "run.failed", "run.waiting"})
_NO_DATA: Mapping[str, Any] = MappingProxyType({})


def _is_idle(journal: Journal) -> bool:
    # Of its class, since a wrapper that passes on what it does not know may still want the events.
    ask = getattr(type(journal), "ignores_new_runs", None)
    return ask is not None and ask(journal)


class Recorder:
    """Records a run's events. It is for other packages; applications use `Run.emit`."""

    __slots__ = (
        "_execution",
        "_held",
        "_journals",
        "_listeners",
        "_parent_id",
        "_run_id",
        "_sequence",
        "on",
    )

    def __init__(
        self,
        execution: Execution,
        run_id: RunId,
        parent: "Recorder | None",
        journals: tuple[Journal, ...],
        *,
        quiet: bool = False,
    ) -> None:
        self._execution = execution
        self._run_id = run_id
        self._parent_id = parent._run_id if parent else None
        self._sequence = 0
        self._journals = self._listeners = journals
        self._held: _QuietBuffer | None = parent._held if parent else None
        if quiet and (self._held is None or self._held.events is None):
            self._held = _QuietBuffer()
        self.on = bool(self._journals) or execution.store is not None
        """Whether anything listens; if not, a caller may skip building its data."""

    def leave_out_idle_journals(self) -> None:
        """Tell nothing to a journal that `ignores_new_runs()` now, as the run starts.

        Each run below this one asks again.
        """
        if self._journals:
            active = [journal for journal in self._journals if not _is_idle(journal)]
            self._listeners = tuple(active)
            self.on = bool(active) or self._execution.store is not None

    def record(
        self,
        type: str,
        data: Mapping[str, Any] | None = None,
        *,
        cause: Event | None = None,
        about: "Recorder | None" = None,
    ) -> Event | None:
        """Append an event, or do nothing if nothing listens. `data` must be JSON, and is kept.

        An event `about` a quiet child is stored only if that child's own events are.
        """
        if not self.on:
            return None
        execution = self._execution
        with execution._lock:
            view = MappingProxyType(data) if data else _NO_DATA
            event = new_event(
                self._run_id,
                self._parent_id,
                self._sequence,
                execution._next_timestamp(),
                type,
                view,
                cause,
            )
            self._sequence += 1
            if execution.store is not None:
                held = (about or self)._held
                if held is None or held.events is None:
                    execution._events.append(event)
                else:
                    execution._events += held.add(event)
            for journal in self._listeners:
                try:
                    journal.append(event)
                except Exception as error:
                    raise self._stop_for(event) from error
        return event

    def explain(self, event: Event | None, failure: Failure | None) -> None:
        """Store why an event's work failed, beside the event. No journal is told of it."""
        if event is not None and failure is not None:
            with self._execution._lock:
                self._execution._failures.append([event.run_id, event.sequence, failure.to_json()])

    def _stop_for(self, refused: Event) -> ObservabilityError:
        failure = ObservabilityError(
            f"The journal refused the event {refused.type!r}, so the run has stopped. "
            "Nothing was undone; mend the journal and run again."
        )
        self._execution.cancellation.cancel(failure)
        return failure


class _QuietBuffer:
    """Holds a quiet run's events, and those below it, until one of them must be stored."""

    __slots__ = ("events",)

    def __init__(self) -> None:
        self.events: list[Event] | None = []

    def add(self, event: Event) -> list[Event]:
        """Hold an event, or give all so far if it is one that must be stored."""
        assert self.events is not None
        self.events.append(event)
        if event.type not in _WORTH_STORING:
            return []
        events, self.events = self.events, None
        return events
