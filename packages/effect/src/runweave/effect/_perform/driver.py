"""Performing an effect: a driver that does the waiting for `next_action`.

Invariants:

- The handler never runs for a finished record.
- From last looking at the record to gathering `started` nothing is awaited, so one task wins.
"""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from runweave.core import (
    IdempotencyConflict,
    InProgress,
    InvalidInput,
    JsonObject,
    Run,
    RunweaveError,
    Usage,
    Waiting,
)
from runweave.core.extend import copy_json, dump_json

from .._basics.errors import ApprovalDenied, EffectInDoubt, ReconciliationError
from .._basics.likeness import change
from .._basics.record import Call, EffectRecord, subject_of
from .._basics.recovery import Recomputation, Reconciler, Unsure, Verdict
from .._basics.request import EffectRequest, EffectResult, Handler
from .._basics.traits import is_write, traits_of
from .._inbox.questions import consult
from .._ledger.writer import LedgerWriter
from .._matching.claims import Claim
from .._matching.invocation import Invocation
from .._matching.rules import Rules
from . import lifecycle
from .approval import require_approval
from .attempt import attempt, describe, start
from .corrections import Corrector
from .keys import key_execution, open_key, point_to_key
from .lost import repeated_write

_TEXT_OR_NONE = (str, type(None))


async def perform(
    run: Run,
    request: EffectRequest,
    handler: Handler,
    *,
    charge: Usage | None = None,
    reconciler: Reconciler | None = None,
    validate: Callable[[Any], Any] | None = None,
    prepare: Callable[[], Awaitable[None]] | None = None,
    defer: bool = False,
) -> EffectResult:
    """Call `handler` once, across any number of crashes, or give back what it returned before.

    The handler returns JSON. What it raises decides the record:

    - `EffectFailed`: failed for good; its error is raised now and on every replay.
    - `EffectAbandoned`, an error marked `safe`, a step's `Waiting`, or any error of a model call:
      nothing is in doubt, and asking again makes a new attempt. A `safe` error that inner work
      raised does not count.
    - anything else, cancellation included: the record stays started. Finding it later goes to the
      inbox's settlement, then `reconciler`, then the run's `Recovery`, else `EffectInDoubt`.

    `prepare` is awaited before each new attempt, and `charge` is paid and stored with it.
    `validate` checks an output that a person or reconciler supplied, and gives what to store.
    The result is durable on return; with `defer` it goes with the caller's next flush instead, or
    as soon as the caller waits for anything else.
    """
    driver = _Driver(run, request, reconciler, validate)
    driver.handler, driver.charge, driver.prepare, driver.defer = handler, charge, prepare, defer
    driver.invocation = invocation = Invocation.begun(run) or await Invocation.of(run)
    try:
        if (handover := driver.rules.handover) is None:
            return await invocation.make(run, driver.call, driver.perform)
        make = partial(invocation.make, run, driver.call, driver.perform)
        return await handover.call(run.cancellation, make, resumable=request.resumable)
    finally:
        if run.execution.store is not None:
            run.execution.flush_soon()


async def request_approval(run: Run, request: EffectRequest) -> None:
    """Ask now for any approval that `perform` will need for this request, and perform nothing.

    Raises `Waiting` while it is unanswered, so that a person can see several at once. A refusal is
    left for `perform` to raise. Work that has begun already is not asked about.
    """
    if request.name is None and request.key is None:
        raise InvalidInput("An approval in advance needs the key or name of its call.")
    driver = _Driver(run, request)
    if request.approval:
        driver.invocation = await Invocation.of(run)
        await driver.ask_ahead(await driver.invocation.claim(run, driver.call))


def _call_for(run: Run, request: EffectRequest) -> Call:
    """Check a request, and describe it as a call."""
    capability, name, key = request.capability, request.name, request.key
    if traits_of(request.kind).needs_grant:
        run.grant.require(capability)
    run.check()
    if not (isinstance(name, _TEXT_OR_NONE) and isinstance(key, _TEXT_OR_NONE)):
        raise InvalidInput("An effect's name and key must be text. Convert them with str().")
    if (scope := request.scope) != "execution":
        if scope != "store":
            raise InvalidInput(f"An effect's scope is 'execution' or 'store', not {scope!r}.")
        if key is None or run.store is None:
            raise InvalidInput('An effect with scope="store" needs a key, and a run with a store.')
    input = copy_json(request.input, "The effect's input")
    call = Call(request.kind, capability.id, capability.effect, input, run.scope, name, key)
    call.by_content, call.subject = name is None and key is None, capability.name
    call.arguments, call.key_from_input = request.arguments, request.key_from_input
    if request.arguments is not None and (name is None or not run._checkpointed):
        validated = request.arguments.validated()
        call.validated = None if dump_json(validated) == dump_json(input) else validated
    return call


class _Driver:
    """Takes one request from its stored record, if it has one, to a result."""

    handler: Handler
    charge: Usage | None
    prepare: Callable[[], Awaitable[None]] | None
    defer: bool
    invocation: Invocation
    claim: Claim
    ledger: LedgerWriter
    """Where its record is: the run's own ledger, or that of a store-wide key."""

    def __init__(
        self,
        run: Run,
        request: EffectRequest,
        reconciler: Reconciler | None = None,
        validate: Callable[[Any], Any] | None = None,
    ) -> None:
        self.rules = rules = run._rules_of(Rules)
        if request.scope == "store" and any(i.stands_in(request) for i in rules.interceptors):
            # A real run would take a stand-in's result under a store-wide key as done.
            request = replace(request, scope="execution")
        self.run, self.request, self.call = run, request, _call_for(run, request)
        self.reconciler, self.validate = reconciler, validate
        self.approved = request
        """The request as it is attempted, with a person's edit."""

    def _is_routine(self) -> bool:
        """Say whether `_drive` would find no record, and nothing to do before a first attempt."""
        call = self.call
        return (
            self.rules.are_routine
            and self.prepare is None
            and self.invocation.is_calm
            and call.key is None
            and call.key_execution is None
            and self.run.account is None
            and not self.request.approval
            and not self.ledger.knows(call.path)
        )

    def _is_under_a_key(self) -> bool:
        """Say whether the call's record is under a store-wide key. Begun work stays put."""
        call, stored = self.call, self.ledger.calls.at(self.call.path)
        if stored is None and call.key is None and call.key_execution is None:
            return False
        if (record := self.ledger.record_of(call)) is not None and record.state != "abandoned":
            return False
        if stored is not None and self.ledger.may_have_acted(stored) and stored.key == call.key:
            call.key_execution = stored.key_execution
        if call.key_execution is None and self.request.scope == "store":
            call.key_execution = key_execution(self.run, call)
        return call.key_execution is not None

    async def ask_ahead(self, claim: Claim) -> None:
        claim.state, own = "done", self.invocation.ledger
        self.claim, self.ledger = claim, own
        place = open_key(self.run, own, self.call) if self._is_under_a_key() else nullcontext(own)
        async with place as self.ledger:
            if self.rules.recomputation is not None:
                await self._correct(self.rules.recomputation)
            if isinstance(self._next(self._find()), lifecycle.Attempt):
                self._guard(self.request)
                with suppress(ApprovalDenied):
                    await require_approval(self.run, own, self.request, claim)

    async def perform(self, claim: Claim) -> EffectResult:
        call, request, invocation = self.call, self.request, self.invocation
        self.claim, self.ledger = claim, invocation.ledger
        if not invocation.is_calm and is_write(call.kind, call.effect) and not request.resumable:
            invocation.failures.store_handled(to_write=True)
        if self._is_routine():
            self.run.check()
            result = await self._attempt(None, self.handler)
        elif self._is_under_a_key():
            async with open_key(self.run, self.ledger, call) as self.ledger:
                return await self._drive()
        else:
            result = await self._drive()
        if not self.defer or request.scope == "store":
            await self.run.flush()
        return result

    async def _drive(self) -> EffectResult:
        if self.rules.recomputation is not None:
            await self._correct(self.rules.recomputation)
        if self.invocation.lost and (
            earlier := await repeated_write(self.run, self.invocation, self.call)
        ):
            return self._replay(earlier)
        prepared: Handler | None = None
        while True:
            record = self._find()
            if record is not None and record.state == "started":
                if prepared is not None:  # another task's attempt, made meanwhile
                    raise EffectInDoubt(self.ledger.doubt(record))
                await self._recover(record)
            elif record is not None and isinstance(self._next(record), lifecycle.Replay):
                return self._replay(record)
            elif prepared is None:
                prepared = await self._prepare_attempt(record)
                if self.run.account is not None:
                    await self.run.meter.cover(self.charge or Usage())
            else:
                return await self._attempt(record, prepared)

    async def _correct(self, policy: Recomputation) -> None:
        """In work that is computed again, match the call with what the earlier work did."""
        if self.request.resumable:
            return
        own = self.invocation.ledger
        await Corrector(self.run, policy, self.claim, own, self.ledger, self._settle).match()
        if (record := self.ledger.record_of(self.call)) is not None:
            policy.used[record.id] = None

    async def _settle(self, earlier: EffectRecord) -> None:
        if earlier.number in self.ledger.busy:
            raise InProgress(f"{earlier.capability!r} is being performed by another task.")
        driver = copy(self)
        driver.request = replace(self.request, input=earlier.input, key=earlier.key, arguments=None)
        await driver._recover(earlier)

    def _next(
        self,
        record: EffectRecord | None,
        reply: JsonObject | None = None,
        verdict: Verdict | None = None,
    ) -> lifecycle.Action:
        return lifecycle.next_action(record, reply, verdict, self.rules.recovery)

    def _find(self) -> EffectRecord | None:
        ledger, call = self.ledger, self.call
        record = ledger.record_of(call)
        if record is None:
            if call.key_execution is None or call.key != self.request.key or not ledger.effects:
                return None
            is_own = call.key_execution == key_execution(self.run, call)
            return None if is_own else ledger.effects[-1]  # a person said that it is the same
        stored = ledger.calls.by_label.get(call.label or ())
        if stored is None or stored.record is not record:
            stored = ledger.calls.of(record)
        if self.claim.same_as is None and (part := change(stored, call)):
            raise IdempotencyConflict(
                f"{ledger.address(record.path)} recorded {record.capability!r}, and now "
                f"{call.capability!r} is asked for with another {part}. Restore the code or "
                "input that made it, use another key, or start over under another id."
            )
        if record.number in ledger.busy:
            raise InProgress(f"{call.subject!r} is being performed by another task. Wait for it.")
        return record

    def _replay(self, record: EffectRecord) -> EffectResult:
        data = {"effect": record.id, "replayed": True}
        if record.error is not None:
            self.run.recorder.record("effect.failed", data | {"error": record.error.get("kind")})
            raise RunweaveError.from_json(record.error)
        self.run.recorder.record("effect.completed", data)
        return EffectResult(record.id, copy_json(record.output), replayed=True)

    async def _prepare_attempt(self, record: EffectRecord | None) -> Handler:
        """Run the guards, get any approval, and give the handler to call.

        What is done here must also keep the call from being `_is_routine`.
        """
        run, request, own, call = self.run, self.request, self.invocation.ledger, self.call
        rules, handler = self.rules, self.handler
        if call.path in own.failures:
            self.invocation.failures.refuse_attempt(call.path, rules.recovery)
        if rules.guards:
            self._guard(request)
        dry = None if record and record.resumable else rules.dry_run
        if dry is not None:
            version = self.ledger.calls.of(record).code if record else None
            dry.reach(call.path, request.code, version)
        if record is not None and (waits := self.ledger.calls.of(record).waits):
            await self._require_answers(waits)
        if request.approval or call.path in own.questions:
            self.approved = await require_approval(run, own, request, self.claim)
            if self.approved is not request:
                self._guard(self.approved)
        if record is None and not self.invocation.is_calm:
            self.invocation.caught.hold_back(call, is_inner=run._checkpointed)
        if dry is not None:
            dry.new_call = dry.new_call or (call.subject if record is None else None)
            dry.stop(run, call.path)
        if (under_way := self.invocation.under_way).stopping or under_way.rising:
            await under_way.admit(call.path)
        run.check()
        if self.prepare is not None:
            await self.prepare()
        if (recording := rules.recording) is not None:
            recorded = await recording.handler(
                run, call, self.claim.ask, resumable=request.resumable
            )
            return handler if request.resumable else recorded
        for interceptor in rules.interceptors:
            handler = partial(interceptor.handle, run, handler, self.validate)
        return handler

    def _guard(self, request: EffectRequest) -> None:
        for guard in self.rules.guards:
            check: Callable[[EffectRequest, str], object] = guard.check
            said = check(request, self.invocation.ledger.address(self.call.path))
            if inspect.iscoroutine(said):
                said.close()
            if said is False or inspect.isawaitable(said):
                raise InvalidInput("An EffectGuard's check is not async, and must raise to refuse.")

    async def _require_answers(self, waits: tuple[str, ...]) -> None:
        """Raise `Waiting` while anything on which the last attempt ended is unanswered.

        One sleep or wait for a signal that is over is enough to go on, since they may be racing.
        """
        own = self.invocation.ledger
        await own.execution.refresh()
        pending = {path: each for path, each in own.waits.items() if each.wait.id in waits}
        if any(each.ending or own.is_over(each.wait) for each in pending.values()):
            return
        for path, question in list(own.unanswered.items()):
            if (
                question.item.id in waits
                and await own.reply(question.item.id, refresh=False) is None
            ):
                await consult(self.run, own, path)
        items = [item for item in await self.invocation.waiting() if item.id in waits]
        if items or len(pending) == len(waits):
            own.pending |= pending
            if len(items) == 1 and items[0].kind == "in_doubt":
                raise EffectInDoubt(items[0])
            raise Waiting(items, waits=(each.wait for each in pending.values()))

    def _attempt(self, record: EffectRecord | None, handler: Handler) -> Awaitable[EffectResult]:
        """Pay for an attempt and gather its start. The caller awaits the rest at once."""
        run, ledger, call, invocation = self.run, self.ledger, self.call, self.invocation
        charge = None if record is not None and record.resumable else self.charge
        if charge is not None:
            run.meter.charge(charge)
        if ledger is not invocation.ledger:
            point_to_key(invocation.ledger, call)
        edited = None if self.approved is self.request else self.approved.input
        record = start(run, ledger, self.request, call, record, charge, edited)
        told = describe(run, ledger, self.approved, record, call.path)
        return attempt(run, invocation, ledger, record, told, handler, self.reconciler is not None)

    async def _recover(self, record: EffectRecord) -> None:
        """Move a started record on, or raise `EffectInDoubt`."""
        ledger = self.ledger
        ledger.busy.add(record.number)
        try:
            action = await self._decide_recovery(record)
        finally:
            ledger.busy.discard(record.number)
        match action:
            case lifecycle.Complete(output, by):
                entry = self._completion(output, by)
            case lifecycle.Fail():
                message = f"{self.call.subject!r} was interrupted, and a person found it failed."
                entry = {"t": "failed", "error": RunweaveError(message, kind="execution").to_json()}
            case lifecycle.Abandon(may_have_acted=False):
                entry = {"t": "abandoned"}
            case lifecycle.Abandon():
                subject = subject_of(record.capability)
                data = {"effect": record.id, "path": record.path, "subject": subject}
                self.run.recorder.record("runweave.effect/retried", data)
                entry = {"t": "abandoned", "may_have_acted": True}
            case _:
                self.invocation.recoverable.pop(ledger.doubt(record).id, None)
                raise EffectInDoubt(ledger.doubt(record))
        ledger.write(entry | {"n": record.number})
        if record.state == "started":
            raise EffectInDoubt(ledger.doubt(record))

    async def _decide_recovery(self, record: EffectRecord) -> lifecycle.Action:
        ledger, id = self.ledger, self.ledger.doubt(record).id
        if not record.resumable and (dry := self.rules.dry_run) is not None:
            dry.stop(self.run, self.call.path)
        # A read or model call that the program itself stopped, and now asks for again.
        given_up = record.number in ledger.attempted and not is_write(record.kind, record.effect)
        if given_up or self.rules.recording is not None:
            return lifecycle.Abandon()
        action = self._next(record, None if record.resumable else await ledger.reply(id))
        if not isinstance(action, lifecycle.Reconcile):
            return action
        if (reconciler := self.reconciler or self.rules.recovery.reconciler) is None:
            return self._next(record, None, Unsure())
        try:
            request = self.request
            if record.edited:
                request = replace(request, input=record.input, arguments=None)
            verdict = await reconciler(describe(self.run, ledger, request, record, self.call.path))
        except Exception as error:
            self.run.check()
            raise ReconciliationError(
                f"The reconciler for {self.call.subject!r} failed, so the effect is still in "
                f"doubt. Mend it, or resolve {id!r} in the inbox."
            ) from error
        return self._next(
            record, await ledger.reply(id), verdict or Unsure()
        )  # a person comes first

    def _completion(self, output: Any, by: str) -> JsonObject:
        try:
            output = copy_json(self.validate(output) if self.validate else output, "The output")
        except Exception:  # the first reply stands, so raising would leave no way on
            note = f"It was settled as completed by {by}, but without an output that fits."
            return {"t": "doubted", "again": True, "note": note}
        return {"t": "completed", "output": output, "note": f"Settled by {by}."}
