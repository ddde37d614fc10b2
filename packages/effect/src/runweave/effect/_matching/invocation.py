"""The state of one start or resume of an execution. Every kind of call goes through it."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Self, TypeVar

import anyio

from runweave.core import BudgetExceeded, InboxItem, Run, RunweaveError, Waiting
from runweave.core.extend import Handover

from .._basics.errors import ApprovalDenied, EffectInDoubt
from .._basics.record import Call, EffectRecord, ancestors_of, is_within
from .._basics.request import EffectCall
from .._basics.traits import is_write, traits_of
from .._ledger.late import report_late_writes
from .._ledger.state import late_id, read_ledger
from .._ledger.writer import LedgerWriter
from .._replay.recording import is_replaying
from .branches import Branches
from .caught import Caught, is_harmless_doubt
from .changed import withdraw_about
from .claims import Claim, Claims
from .failures import Failures, cause_of, is_safe_to_resume
from .matcher import Matcher
from .order import ReplayOrder
from .rules import recovery_of
from .tasks import describe_task, note_return
from .under_way import UnderWay

T = TypeVar("T")

_POLL = 0.1
_PATIENCE_BESIDE_WAITS = 60


class Invocation:
    """Matches each call with its record. The execution calls it back as its `Watcher`."""

    lost: tuple[EffectRecord, ...] = ()
    """The effects whose missing outputs the program has read."""

    def __init__(self, ledger: LedgerWriter, elapsed: float, root: Run) -> None:
        self.ledger, self.claims = ledger, Claims(ledger)
        self.is_calm = True
        """Whether all has gone well so far, so that `failures`, `caught` and `lost` are empty."""
        self.recoverable: dict[str, None] = {}
        """The doubts that a reconciler or policy may settle, once their calls are asked again."""
        self.under_way, self.branches = UnderWay(), Branches()
        self.stopped: dict[str, Waiting] = {}
        """By path, the runs in which a sleep or a wait for a signal has raised."""
        self.matcher = Matcher(ledger, self.claims)
        self._has_worker = root.policy(Handover) is not None  # which resumes no completed run
        self._is_live = not is_replaying(root)
        self._length = ledger.length  # of what earlier invocations stored
        self._began = time.monotonic() - elapsed

    @cached_property
    def failures(self) -> Failures:
        return Failures(self.ledger)

    @cached_property
    def caught(self) -> Caught:
        return Caught()

    @staticmethod
    def begun(run: Run) -> "Invocation | None":
        """Give what `of` would, if that needs no wait."""
        return watcher if isinstance(watcher := run.root._watcher, Invocation) else None

    @classmethod
    async def of(cls, run: Run) -> Self:
        root, execution = run.root, run.execution
        if root._watcher is None:
            ledger = await LedgerWriter.read(execution)
            if root._watcher is None:  # unless another task was faster
                # A resume gets here as it starts, and a first invocation only at its first call.
                elapsed = 0 if execution.continues else root.usage.duration
                # Only now: a half-read ledger would repeat effects.
                root._watcher = cls(ledger, elapsed, root)
                ledger.take_over()
        assert isinstance(root._watcher, cls)
        return root._watcher

    async def claim(self, run: Run, call: Call) -> Claim:
        """Give a call its path, which no other call can then take."""
        claim, may_be_awaited = Claim(call), bool(self.claims.unclaimed)
        if call.by_content or not run._checkpointed:  # an agent or workflow keeps its own order
            describe_task(run, call, self._began)
        if not self.matcher.place(run, call):
            await self.matcher.search(run, claim, recovery_of(run).patience, self.caught)
        self.claims.claim(claim)
        if not self.is_calm:
            self.caught.note_call(call)
        if may_be_awaited:
            self.matcher.patience.progress(call.path)
        if self.ledger.changes and claim.same_as is None:
            withdraw_about(self.ledger, call.path)
        return claim

    async def make(self, run: Run, call: Call, work: Callable[[Claim], Awaitable[T]]) -> T:
        """Do a call's work at its path, unless it failed before and the program went on."""
        began, frame = time.monotonic(), self.branches.enter()
        try:
            if self.stopped and call.kind != "wait":
                self._raise_if_stopped(run.path, *ancestors_of(run.path))
            claim = await self.claim(run, call)
            claim.ask = self.claims.asks[call.path] = self.claims.asks.get(call.path, -1) + 1
            reached = False
            try:
                if call.path in self.ledger.failures:
                    await self.failures.replay(call, claim.ask, recovery_of(run))
                reached = True
                try:
                    result = await work(claim)
                except Waiting as waiting:
                    self.is_calm = False
                    # An agent or workflow cancels none of its other calls.
                    if not run._checkpointed:
                        await self._let_others_end(run, call, waiting)
                    raise
                except RunweaveError as error:
                    await self._let_writes_end(run, call, error)
                    raise
            except BaseException as error:
                if (leaving := await self._raised(run, claim, error, began, reached)) is error:
                    raise
                raise leaving from error.__cause__
            if call.by_content or not run._checkpointed:
                await self._return_in_order(run, claim, began)
            self.claims.finish(claim)
            return result
        except BaseException as error:
            if (outer := EffectCall.current()) is not None:
                outer._inner_errors.append(error)
            raise
        finally:
            self.branches.leave(frame)

    def _raise_if_stopped(self, *paths: str) -> None:
        """Keep a program that has swallowed the `Waiting` of a sleep from going on early."""
        for path in paths:
            if (waiting := self.stopped.get(path)) is not None:
                raise Waiting(waits=waiting.waits)

    async def until_idle(self, run: Run, is_over: Callable[[], Awaitable[bool]] | None) -> bool:
        """Pause the current call while other tasks make theirs. Say if `is_over` ended that."""
        with run.cancellation.guard(), self.branches.pause() as idle:
            while not (idle.done() or self.under_way.stopping):
                await asyncio.wait([idle], timeout=_POLL)
                if not idle.done() and is_over is not None and await is_over():
                    return True
        return False

    async def _raised(
        self, run: Run, claim: Claim, error: BaseException, began: float, reached: bool
    ) -> BaseException:
        """Note what a call raised, before or after it `reached` its work. Give what to raise."""
        call, self.is_calm = claim.call, False
        if not (reached and self._is_final(call, error)):
            leaving = self._fail(run, claim, error)
            self.failures.note(call, claim.ask, leaving, began)
            return leaving
        self.failures.ended_work(call.path, error)
        if call.by_content or not run._checkpointed:
            await self._return_in_order(run, claim, began)
        self.claims.finish(claim)
        return error

    async def _let_others_end(self, run: Run, call: Call, waiting: Waiting) -> None:
        patience = recovery_of(run).patience
        if self.ledger.waits and call.kind != "wait":
            # No answer ends this pause, and another call may need a lock that its task holds.
            with anyio.move_on_after(patience * _PATIENCE_BESIDE_WAITS if waiting.items else None):
                await self.until_idle(run, None)
        await self.under_way.let_end(call.path, patience)

    async def _let_writes_end(self, run: Run, call: Call, error: RunweaveError) -> None:
        """Keep an error that a resume may get past from leaving another task's write in doubt."""
        if run._checkpointed and not traits_of(call.kind).stops_others:
            return
        if not (isinstance(cause := cause_of(error), BudgetExceeded) or is_safe_to_resume(cause)):
            return
        self.is_calm, others = False, map(self.ledger.calls.at, self.under_way.attempts)
        if any(other is None or is_write(other.kind, other.effect) for other in others):
            await self.under_way.let_end(call.path, recovery_of(run).patience)

    def _is_final(self, call: Call, error: BaseException) -> bool:
        """Say whether an error is what the call's record or refusal gives on every resume."""
        record = self.ledger.record_of(call)
        finished = record is not None and record.state in ("completed", "failed")
        return isinstance(error, ApprovalDenied) or (finished and isinstance(error, Exception))

    def _fail(self, run: Run, claim: Claim, error: BaseException) -> BaseException:
        call = claim.call
        if order := self._orders.get(call.scope):
            order.skip(call.path)
        if not isinstance(error, Waiting):
            self.failures.ended_work(call.path, error)
        elif run._checkpointed:
            self.caught.note_inner(call)
        elif call.kind != "wait":
            self.caught.note(call, error)
        leaving = self._unsafe_if_written(call.path, error)
        waits = isinstance(error, Waiting) and not isinstance(error, EffectInDoubt)
        if waits or call.kind == "wait":
            claim.state = "done"  # a second call like it is a second call
        else:
            claim.task = asyncio.current_task()
            self.claims.release(claim, leaving)
        return leaving

    async def _return_in_order(self, run: Run, claim: Claim, began: float) -> None:
        call = claim.call
        claim.state = "done"
        if order := self._orders.get(call.scope):
            try:
                await order.wait(call, began, recovery_of(run).patience / 10)
            except asyncio.CancelledError as error:
                self.claims.release(claim, error)
                self.matcher.interrupted(run, call, error)
                raise
        note_return(run, call)

    @cached_property
    def _orders(self) -> dict[str, ReplayOrder]:
        by_scope = defaultdict(list)
        for call in self.matcher.earlier:
            if call.ended is not None and call.ended < self._length:
                by_scope[call.scope].append(call)
        return {scope: ReplayOrder(calls) for scope, calls in by_scope.items()}

    def _unsafe_if_written(self, path: str, error: BaseException) -> BaseException:
        safe = isinstance(error, RunweaveError) and error.retry == "safe"
        if not safe or next(self.ledger.writes_below(path), None) is None:
            return error
        unsafe = type(error).__new__(type(error))
        vars(unsafe).update(vars(error), retry="unsafe_after_side_effect")
        unsafe.args, unsafe.__context__ = error.args, error
        return unsafe.with_traceback(error.__traceback__)

    async def waiting(self, within: str = "") -> list[InboxItem]:
        """Give what waits for a person at or below a path, store-wide keys included."""
        ledger = self.ledger
        ledger.load_replies(ledger.execution.control)
        items = list(ledger.waiting(live=True, within=within))
        for call in list(ledger.open_keys.values()):
            if ledger.execution.store and call.key_execution and is_within(call.path, within):
                of_key = await read_ledger(ledger.execution.store, call.key_execution)
                live = await ledger.execution.store.leased_until(call.key_execution) is not None
                items += of_key.waiting(live=live)
        return items

    # What follows is the `Watcher`.

    def entered(self, path: str, scope: str) -> None:
        self.stopped.pop(path, None)
        if scope == path:
            if (ended := self.claims.reenter(path)) and not self.is_calm:
                self.failures.restart(ended)
        else:
            self.claims.rescope(path, scope)

    def completing(self, path: str) -> None:
        self._raise_if_stopped(path)
        if not path:
            if not self.is_calm:
                self.caught.check(self.ledger, has_worker=self._has_worker, is_live=self._is_live)
            if self.ledger.execution.control:
                self._warn_of_unread_signals()

    def _warn_of_unread_signals(self) -> None:
        self.ledger.load_replies(self.ledger.execution.control)
        if names := self.ledger.signals.unread():
            logging.getLogger("runweave.effect").warning(
                "The run %r completed without reading the signal %s, which came too late or has a "
                "name that it does not wait for. Check whether it should have acted on that.",
                self.ledger.execution_id,
                " or ".join(map(repr, names)),
            )

    def escaping(self, path: str, error: BaseException) -> BaseException:
        claim = self.claims.held.get(path)
        if claim is not None and claim.state == "active":  # that call sees to it
            return error
        return self._unsafe_if_written(path, error)

    def ending(self, error: BaseException | None) -> None:
        if self.is_calm:
            return
        if error is None or isinstance(error, Waiting):
            self.failures.ended_well(error)
        else:
            self.failures.ended_work("", error)

    def unfinished(self) -> Waiting:
        self.ledger.load_replies(self.ledger.execution.control)
        waits = (record.wait for record in self.ledger.pending.values())
        return Waiting(self.ledger.waiting(live=True), waits=waits)

    def was_signalled(self, since: int) -> bool:
        late = self.ledger.execution.control[since:]
        names = {entry["name"] for entry in late if entry.get("t") == "signal"}
        waits = (record.wait for record in self.ledger.pending.values())
        return any(wait.name in names and self.ledger.is_over(wait) for wait in waits)

    async def lease_lost(self) -> None:
        await report_late_writes(self.ledger, self.ledger.execution_id)

    async def inbox(self) -> list[InboxItem]:
        execution = self.ledger.execution
        items = await self.waiting() if self.ledger.status == "open" else []
        if execution.store is not None and execution.continues:
            items += (await read_ledger(execution.store, late_id(execution.id))).waiting(live=True)
        return [item for item in items if not is_harmless_doubt(item)]


def retry_later(run: Run, error: BaseException) -> None:
    """Say that the work in `run` failed with `error`, and will be run again as a whole.

    The calls that failed in it are then tried again, though the program around it went on.
    """
    if isinstance(invocation := run.root._watcher, Invocation):
        invocation.failures.ended_work(run.path, error)


async def _on_resume(run: Run) -> None:
    """Refuse every approval that has expired, so that none wakes the run a second time."""
    ledger = (await Invocation.of(run)).ledger
    if not is_replaying(run):
        for item in list(ledger.waiting(live=True)):
            await ledger.expire(item)


Run._on_resume = _on_resume
