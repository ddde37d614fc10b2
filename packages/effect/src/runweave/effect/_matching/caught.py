"""Calls that raised `Waiting`, in case the program catches that and goes on.

`except Exception` catches it too. A retry loop then makes the same write again, which looks like a
second call, and a run may reach its end with work left undone.
"""

import asyncio
import logging
import sys
from collections import defaultdict
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakSet

from runweave.core import InboxItem, Waiting

from .._basics.likeness import in_series
from .._basics.record import Call, is_within
from .._basics.traits import is_write, traits_of
from .._ledger.writer import LedgerWriter
from .failures import chain_of


class _Raised(NamedTuple):
    call: Call
    error: Waiting
    task: "asyncio.Task[Any] | None"
    beside: "WeakSet[asyncio.Task[Any]]"
    """Tasks that had begun before the error. A later one may be a retry, as in a new `gather`."""

    def has_reached_caller(self) -> bool:
        """Say whether the calling task comes after this error, and did not just run beside it."""
        task, traceback = self.task, self.error.__traceback__
        if (current := asyncio.current_task()) is task or current not in self.beside:
            return True
        if task is None or traceback is None or not task.done() or task.cancelled():
            return False
        # `asyncio.wait_for` may make a task for each try, and raises its error in the caller.
        own = getattr(task.get_coro(), "cr_code", None)
        return traceback.tb_frame.f_code is not own and task.exception() is self.error


class Caught:
    """The calls of a program's own code that raised `Waiting`, and have not been made again."""

    def __init__(self) -> None:
        self._by_path: dict[str, _Raised] = {}
        self._by_input: defaultdict[str, list[tuple[str, Call]]] = defaultdict(list)
        """Each such call's path, with that call or with a write of its agent that waits."""
        self._inner: list[Call] = []  # until the agent that made them has raised too
        self._approvals: dict[str, dict[object, list[str]]] = {}
        """The paths of those that wait for approval, by tool and by each value that it is given."""
        self._is_replaced = False  # whether a later write may stand in for one of them
        self._tasks: WeakSet[asyncio.Task[Any]] | None = None

    def note(self, call: Call, error: Waiting) -> None:
        """Note that a call has raised into the program's own code."""
        task = asyncio.current_task()
        if self._tasks is None or task not in self._tasks:  # so once for all of one `gather`
            self._tasks = WeakSet(asyncio.all_tasks())
        self._by_path[call.path] = _Raised(call, error, task, self._tasks)
        inner = [each for each in self._inner if is_within(each.path, call.path)]
        self._inner = [each for each in self._inner if not is_within(each.path, call.path)]
        for each in (call, *inner) if call.by_content else ():
            for text in each.inputs():
                self._by_input[text].append((call.path, each))
        for asked in (item.details for item in error.items if item.kind == "approval"):
            by_subject = self._approvals.setdefault(str(asked.get("capability")), {})
            for subject in _subjects_of(asked.get("input")) or [None]:
                by_subject.setdefault(subject, []).append(call.path)

    def note_inner(self, call: Call) -> None:
        """Note that a call has raised into an agent or workflow."""
        if _is_keyless_write(call):
            self._inner.append(call)

    def note_call(self, call: Call) -> None:
        """Note that a call is being made, which may be a caught one or stand in for one."""
        self._by_path.pop(call.path, None)
        if not (self._by_path and is_write(call.kind, call.effect)):
            return
        for error in chain_of(sys.exception()):
            self._is_replaced |= isinstance(error, Waiting)
        if call.kind != "child" and not self._is_replaced:  # an agent's own writes come here too
            self._is_replaced = self._may_stand_in(call)

    def _may_stand_in(self, call: Call) -> bool:
        """Say whether a write follows the caught approval of another tool for the same thing."""
        subjects = _subjects_of(call.input)
        for capability, by_subject in self._approvals.items():
            if capability != call.capability:
                keys = (*subjects, None) if subjects else by_subject
                paths = (path for key in keys for path in by_subject.get(key, ()))
                caught = filter(None, map(self._by_path.get, paths))
                if any(each.has_reached_caller() for each in caught):
                    return True
        return False

    def hold_back(self, call: Call, *, is_inner: bool = False) -> None:
        """Keep a write from starting while an equal one waits, since it may be that one's retry.

        A write that `is_inner` is an agent's. It has a name, but not one that the program chose.
        """
        if not (self._by_path and (call.by_content or (is_inner and _is_keyless_write(call)))):
            return
        if call.kind != "child" and not is_write(call.kind, call.effect):
            return
        for path, first in chain(*(self._by_input.get(text, ()) for text in call.inputs())):
            if (raised := self._by_path.get(path)) is None or first.capability != call.capability:
                continue
            by_an_agent = is_inner or first.path != path  # which may be asked in any words
            if (by_an_agent or _is_retry(first, call)) and raised.has_reached_caller():
                raise Waiting(raised.error.items, waits=raised.error.waits)

    def of_another_task(self) -> Waiting | None:
        """Give what a task that has ended was waiting for, if there is one."""
        for each in self._by_path.values():
            if each.task is not None and each.task.done():
                return Waiting(each.error.items, waits=each.error.waits)
        return None

    def check(self, ledger: LedgerWriter, *, has_worker: bool, is_live: bool) -> None:
        """Keep a run that has come to its end from skipping a wait, or completing in silence."""
        if not (caught := self._by_path):
            return
        pending = {record.wait.id for record in ledger.pending.values()}
        if waits := [w for each in caught.values() for w in each.error.waits if w.id in pending]:
            raise Waiting(waits={wait.id: wait for wait in waits}.values())
        waiting = {item.id for item in ledger.waiting(live=True)}
        if has_worker and (asked := self._worth_waiting_for(waiting | ledger.replies.keys())):
            raise Waiting(asked)
        if not is_live:  # a check or a replay completes nothing
            return
        if left := {
            item.id: f"{item.subject} ({item.id})"
            for path, each in caught.items()
            for item in each.error.items
            if (item.id in waiting or path in ledger.open_keys) and not is_harmless_doubt(item)
        }:
            logging.getLogger("runweave.effect").warning(
                "The run %r completed, but it caught `Waiting`, and a person has yet to see to %s. "
                "To have it wait, put `except Waiting: raise` before `except Exception`.",
                ledger.execution_id,
                ", ".join(left.values()),
            )

    def _worth_waiting_for(self, answerable: set[str]) -> list[InboxItem]:
        """Give the caught approvals and questions, unless a resume might do some work twice."""
        if self._is_replaced:
            return []
        items = {item.id: item for each in self._by_path.values() for item in each.error.items}
        return [
            item for item in items.values() if item.kind != "in_doubt" and item.id in answerable
        ]


def is_harmless_doubt(item: InboxItem) -> bool:
    facts = item.details
    return item.kind == "in_doubt" and not is_write(facts["kind"], facts["effect"])


def _subjects_of(input: Any) -> set[object]:
    """Give the texts and numbers in a call's arguments, which say what it is about."""
    if isinstance(input, dict | list):
        return set().union(*map(_subjects_of, input.values() if isinstance(input, dict) else input))
    return set() if input is None or isinstance(input, bool) else {str(input)}


def _is_keyless_write(call: Call) -> bool:
    return call.key is None and traits_of(call.kind).held_back and is_write(call.kind, call.effect)


def _is_retry(first: Call, second: Call) -> bool:
    """Say whether a call is made in the same run as another, or in the next one, as `try-2`."""
    is_beside = first.scope == second.scope or in_series(first.scope, second.scope)
    return is_beside and first.name == second.name
