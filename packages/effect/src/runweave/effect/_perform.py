"""Performing an effect: write it down, do it, write down how it ended.

Invariants:

- The handler never runs before `started` is durable, and never for a finished record.
- From finding no record to gathering `started` nothing is awaited, so one task wins.
- Whenever it is not known that the handler did nothing, the record stays started.
- No handler starts once its run has ended, and the run's end waits for those under way.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from runweave.core import (
    HARMLESS,
    Capture,
    EffectId,
    Event,
    Execution,
    IdempotencyConflict,
    InProgress,
    InvalidInput,
    JsonObject,
    Leasing,
    ObservabilityError,
    Run,
    RunweaveError,
    Usage,
    Waiting,
    canonical_json,
    copy_json,
    digest,
    error_kind,
)

from ._ask import Answer, ask
from ._book import Book
from ._effect import EffectCall, EffectRequest, EffectResult, Handler
from ._errors import (
    ApprovalDenied,
    EffectFailed,
    EffectInDoubt,
    OutcomeUnknown,
    ReconciliationError,
)
from ._ledger import EffectRecord, change, is_named
from ._recording import Recording
from ._recovery import Completed, EffectGuard, NotExecuted, Reconciler, Recovery, Unsure, Verdict

_UNGRANTED = frozenset({"model", "step"})
_ASK_A_PERSON = Recovery()
_TEXT_OR_NONE = (str, type(None))
_UNFINISHED = "runweave.effect.unfinished"  # in `Execution.shared`: the names that a retry takes


async def perform(
    run: Run,
    request: EffectRequest,
    handler: Handler,
    *,
    charge: Usage | None = None,
    reconciler: Reconciler | None = None,
    validate: Callable[[Any], Any] | None = None,
    defer: bool = False,
) -> EffectResult:
    """Call `handler` once, across any number of crashes, or give back what it returned before.

    The handler returns JSON. What it raises decides the record:

    - `EffectFailed`: failed for good; its error is raised now and on every replay.
    - an error marked `safe`, `Waiting`, or any error of a model call: nothing is in doubt, and
      asking again makes a new attempt. A `safe` error that inner work raised does not count.
    - anything else, cancellation included: the record stays started. Finding it later goes to the
      inbox's settlement, then `reconciler`, then the run's `Recovery`, else `EffectInDoubt`.

    `charge` is paid by the run, and stored with each new attempt.
    `validate` checks an output that a person or reconciler supplied, and gives what to store.
    The result is durable on return; with `defer` it goes with the caller's next flush instead, or
    as soon as the caller waits for anything else.
    """
    if request.kind not in _UNGRANTED:
        run.grant.require(request.capability)
    run.check()
    if unnamed := request.name is None and request.key is None:
        request = replace(request, name=_turn(run, request))
    work = _Performance(run, request, reconciler, validate)
    try:
        if request.scope != "execution":
            async with _store_wide(work) as book:
                return await work.through(book, handler, charge)
        result = await work.through(await Book.of(run.execution), handler, charge)
    except BaseException as error:
        if unnamed:
            work.keep_turn(error)
        if isinstance(error, RunweaveError):
            vars(error)["_left"] = request.capability.id  # see `_did_nothing`
        raise
    finally:
        run.execution.flush_soon()
    if not defer:
        await run.flush()
    return result


async def request_approval(run: Run, request: EffectRequest) -> None:
    """Ask now for any approval that `perform` will need for this request, and perform nothing.

    Raises `Waiting` while it is unanswered, so that a person can see several at once. A refusal is
    left for `perform` to raise. Work that has begun already is not asked about.
    """
    if request.name is None and request.key is None:
        raise InvalidInput("An approval in advance needs the key or name of its call.")
    if request.kind not in _UNGRANTED:
        run.grant.require(request.capability)
    run.check()
    if not request.approval:
        return
    work = _Performance(run, request, None, None)
    if request.scope != "execution":
        async with _store_wide(work) as book:
            await work.ask_ahead(book)
    else:
        await work.ask_ahead(await Book.of(run.execution))


async def effects_of(run: Run) -> list[EffectRecord]:
    """Give the execution's effects so far, oldest first. They are live records: only read them."""
    return (await Book.of(run.execution)).effects


async def find_effect(run: Run, name: str) -> EffectRecord | None:
    """Give the record at `name` below the run's address, if there is one. Only read it."""
    return (await Book.of(run.execution)).by_path.get(run.below(name))


def _turn(run: Run, request: EffectRequest) -> str:
    """Name an effect by its turn, unless it is the retry of a write that did not finish."""
    if unfinished := run.execution.shared.get(_UNFINISHED):
        input = canonical_json(copy_json(request.input, "The effect's input"))
        if names := unfinished.get((run.id, request.capability.id, input)):
            return str(names.pop(0))
    return run.unique(request.capability.name)


@asynccontextmanager
async def _store_wide(work: "_Performance") -> AsyncIterator[Book]:
    """Open the execution of its own, named after its key, in which the effect is kept."""
    run, request = work.run, work.request
    if request.scope != "store":
        raise InvalidInput(f"An effect's scope is 'execution' or 'store', not {request.scope!r}.")
    if request.key is None or run.store is None:
        raise InvalidInput('An effect with scope="store" needs a key, and a run with a store.')
    own = await Book.of(run.execution)
    if (earlier := own.find(request, work.path)) and earlier.state != "abandoned":
        work.request = replace(request, scope="execution")  # as it was when it began
        yield own
        await run.flush()
        return
    id = f"key-{digest([request.capability.id, request.key])[:32]}"
    execution = Execution(id, run.store, run.cancellation.child(), kind="key", after=run.execution)
    await execution.open(run.id, name=request.capability.name, policy=run.policy(Leasing))
    status = "failed"
    try:
        yield await Book.of(execution)
        status = "completed"
    except Waiting:
        status = "waiting"
        raise
    finally:
        await execution.close(status)


class _Unstorable(InvalidInput):
    """The handler ended well, so whatever it does has happened."""


def _storable(output: Any) -> Any:
    try:
        return copy_json(output, "The effect's output")
    except InvalidInput as error:
        raise _Unstorable(error.message) from None


class _Performance:
    """One request on its way through a book."""

    __slots__ = ("book", "input", "path", "reconciler", "recording", "request", "run", "validate")

    book: Book

    def __init__(
        self,
        run: Run,
        request: EffectRequest,
        reconciler: Reconciler | None,
        validate: Callable[[Any], Any] | None,
    ) -> None:
        if not (isinstance(request.name, _TEXT_OR_NONE) and isinstance(request.key, _TEXT_OR_NONE)):
            raise InvalidInput("An effect's name and key must be text. Convert them with str().")
        self.run, self.request, self.reconciler, self.validate = run, request, reconciler, validate
        self.input = copy_json(request.input, "The effect's input")
        self.path = run.below(request.name) if request.name is not None else run.path
        self.recording = run.policy(Recording)

    async def ask_ahead(self, book: Book) -> None:
        self.book = book
        if (record := self._find()) is None or record.state == "abandoned":
            self._guard()
            with suppress(ApprovalDenied):
                await self._approve()

    async def through(self, book: Book, handler: Handler, charge: Usage | None) -> EffectResult:
        self.book = book
        if (record := self._find()) is not None and record.state == "started":
            await self._recover(record)
        if record is None or record.state == "abandoned":
            self._guard()
            asked = book.questions or self.request.scope == "store"
            if self.request.approval or (asked and await self._was_refused()):
                await self._approve()
            if self.request.approval or asked:  # another task may have begun it meanwhile
                record = self._find()
            if self.recording is not None:
                recorded = await self.recording.handler(self.run, book, self.request)
                handler = handler if self.request.resumable else recorded
        if record is not None and record.state == "started":
            raise EffectInDoubt(book.doubt(record))  # another task's attempt, made meanwhile
        if record is not None and record.state != "abandoned":
            return self._replay(record)
        if record and self.request.resumable:
            charge = None
        if charge is not None:
            self.run.meter.charge(charge)
        return await self._attempt(self._start(record, charge), handler)

    def keep_turn(self, error: BaseException) -> None:
        """Leave an unfinished write's name to its retry.

        Under a new name the retry would be a second effect, and a resumed run would make both.
        """
        request, shared = self.request, self.run.execution.shared
        if request.capability.effect in HARMLESS or request.kind == "model":
            return
        record = self.book.by_path.get(self.path) if hasattr(self, "book") else None
        if record and record.state in ("completed", "failed") and not change(record, request):
            return
        if isinstance(error, EffectInDoubt) or not isinstance(error, Waiting | ApprovalDenied):
            asked = self.run.id, request.capability.id, canonical_json(self.input)
            shared.setdefault(_UNFINISHED, {}).setdefault(asked, []).append(request.name)

    def _guard(self) -> None:
        for guard in self.run.policies(EffectGuard):
            check: Callable[[EffectRequest, str], object] = guard.check
            said = check(self.request, self.book.address(self.path))
            if inspect.iscoroutine(said):
                said.close()
            if said is False or inspect.isawaitable(said):
                raise InvalidInput("An EffectGuard's check is not async, and must raise to refuse.")

    def _find(self) -> EffectRecord | None:
        request, capability = self.request, self.request.capability
        if (record := self.book.find(request, self.path)) is None:
            return None
        if part := change(record, request):
            raise IdempotencyConflict(
                f"{self.book.address(record.path)} recorded {record.capability!r}, and now "
                f"{capability.id!r} is asked for with another {part}. Restore the code or "
                "input that made it, use another key, or start over under another id."
            )
        if record.number in self.book.busy:
            raise InProgress(
                f"{capability.name!r} is being performed by another task. Wait for it."
            )
        return record

    def _replay(self, record: EffectRecord) -> EffectResult:
        data = {"effect": record.id, "replayed": True}
        if record.error is not None:
            self.run.recorder.record("effect.failed", data | {"error": record.error.get("kind")})
            raise RunweaveError.from_json(record.error)
        self.run.recorder.record("effect.completed", data)
        return EffectResult(record.id, copy_json(record.output), replayed=True)

    async def _was_refused(self) -> bool:
        """Say whether a person said no to it, which holds even if the rule no longer asks."""
        book = await Book.of(self.run.execution)
        question = book.questions.get(self.run.below(self.request._place))
        if question is None or question.item.kind != "approval":
            return False
        reply = await book.reply(question.item.id)
        return reply is not None and not Answer._read(reply).approved

    async def _approve(self) -> None:
        request, capability = self.request, self.request.capability
        answer = await ask(
            self.run,
            request._place,
            f"Allow {capability.name}?",
            kind="approval",
            subject=capability.name,
            details={
                "capability": capability.id,
                "version": capability.version,
                "input": self.input,
            },
        )
        if not answer.approved:
            raise ApprovalDenied(
                f"A person refused {capability.name!r}, so it did not run.", reply=answer.text
            )
        self.run.check()

    async def _recover(self, record: EffectRecord) -> None:
        """Move a started record on, or raise `EffectInDoubt`."""
        self.book.busy.add(record.number)
        try:
            harmless = record.resumable or self.recording is not None
            entry = {"t": "abandoned"} if harmless else await self._judge(record)
        finally:
            self.book.busy.discard(record.number)
        self.book.write({**entry, "n": record.number})
        if record.state == "started":
            raise EffectInDoubt(self.book.doubt(record))

    async def _judge(self, record: EffectRecord) -> JsonObject:
        item = self.book.doubt(record)
        if reply := await self.book.reply(item.id):
            return self._settlement(reply)
        policy = self.run.policy(Recovery) or _ASK_A_PERSON
        reconciler = self.reconciler or policy.reconciler
        verdict = await self._reconcile(record, reconciler)
        if reconciler and (reply := await self.book.reply(item.id)):  # a person was faster
            return self._settlement(reply)
        match verdict:
            case Completed(output):
                return self._completion(output, "the reconciler")
            case NotExecuted():
                return {"t": "abandoned"}
            case _ if policy._retries(self.request):
                data = {"effect": record.id, "path": record.path, "subject": item.subject}
                self.run.recorder.record("runweave.effect/retried", data)
                return {"t": "abandoned"}
        raise EffectInDoubt(item)

    def _settlement(self, reply: JsonObject) -> JsonObject:
        if reply.get("as") == "completed":
            return self._completion(reply.get("output"), reply.get("by", "a person"))
        if reply.get("as") == "not_executed":
            return {"t": "abandoned"}
        message = f"{self.request.capability.name!r} was interrupted, and a person found it failed."
        return {"t": "failed", "error": RunweaveError(message, kind="execution").to_json()}

    def _completion(self, output: Any, by: str) -> JsonObject:
        try:
            output = copy_json(self.validate(output) if self.validate else output, "The output")
        except Exception:  # the first reply stands, so raising would leave no way on
            note = f"It was settled as completed by {by}, but without an output that fits."
            return {"t": "doubted", "again": True, "note": note}
        return {"t": "completed", "output": output, "note": f"Settled by {by}."}

    async def _reconcile(self, record: EffectRecord, reconciler: Reconciler | None) -> Verdict:
        if reconciler is None:
            return Unsure()
        try:
            return await reconciler(self._call(record))
        except Exception as error:
            self.run.check()
            raise ReconciliationError(
                f"The reconciler for {self.request.capability.name!r} failed, so the effect is "
                f"still in doubt. Mend it, or resolve {self.book.doubt(record).id!r} in the inbox."
            ) from error

    def _call(self, record: EffectRecord) -> EffectCall:
        run, request = self.run, self.request
        key = self.book.address(self.path) if request.key is None else request.key
        token = self.book.execution.cancellation if request.scope == "store" else run.cancellation
        return EffectCall(record.id, request, key, record.attempts, run.id, token.child(), run.ids)

    def _start(self, record: EffectRecord | None, charge: Usage | None) -> EffectRecord:
        request, time = self.request, round(self.run.execution.clock.time(), 3)
        paid = {} if charge is None else {"charge": charge.to_json()}  # a fork gives it back
        if record is not None:
            self.book.write({"t": "started", "n": record.number, "time": time, **paid})
            return record
        entry = {
            "t": "started",
            "id": EffectId(self.run.ids()),
            "path": self.path,
            "kind": request.kind,
            "capability": request.capability.id,
            "effect": request.capability.effect,
            "input": self.input,
            "time": time,
            **paid,
        }
        if request.key is not None:
            entry |= {"key": request.key, "named": is_named(request)}
        if request.resumable:
            entry["resumable"] = True
        self.book.write(entry)
        return self.book.effects[-1]

    async def _attempt(self, record: EffectRecord, handler: Handler) -> EffectResult:
        book, call, number = self.book, self._call(record), record.number
        book.busy.add(number)
        requested, acted = None, False
        try:
            requested = self._announce(record)
            await book.execution.flush()
            self.run.check()
            with call.cancellation.guard():
                acted = True
                output = await handler(call)
            stored = _storable(output)
        except BaseException as error:
            self._interrupted(record, call, error if acted else None)
            with suppress(ObservabilityError):
                data = {"error": error_kind(getattr(error, "error", error))}
                self.run.recorder.record("effect.failed", data, cause=requested)
            if isinstance(error, EffectFailed):
                raise error.error from error.error.__cause__
            if isinstance(error, OutcomeUnknown):
                raise EffectInDoubt(book.doubt(record)) from error
            raise
        book.busy.discard(number)
        book.write({"t": "completed", "n": number, "output": stored})
        if requested is not None:
            shown = stored if self._captures() else "[redacted]"
            self.run.recorder.record("effect.completed", {"output": shown}, cause=requested)
        return EffectResult(record.id, output, replayed=False)

    def _captures(self) -> bool:
        return (capture := self.run.policy(Capture)) is not None and capture.content

    def _announce(self, record: EffectRecord) -> Event | None:
        recorder = self.run.recorder
        if not recorder.on:
            return None
        data = {"effect": record.id, "capability": record.capability, "name": self.request.name}
        if self._captures():
            data["input"] = self.input
        requested = recorder.record("effect.requested", data)
        again = {"attempt": record.attempts} if record.attempts > 1 else None
        recorder.record("effect.started", again, cause=requested)
        return requested

    def _interrupted(
        self, record: EffectRecord, call: EffectCall, error: BaseException | None
    ) -> None:
        """Record an attempt that gave no output. `error` is None if its handler never ran."""
        book, number = self.book, record.number
        if call._lingering is not None and not call._lingering.done():
            book.execution.hold_until(call._lingering)
            call._lingering.add_done_callback(lambda _: self._orphan(record))
            return
        book.busy.discard(number)
        if isinstance(error, EffectFailed):
            failure = {"error": error.error.to_json(), "frees_key": error.frees_key}
            book.write({"t": "failed", "n": number, **failure})
        elif error is None or self._did_nothing(error, call):
            book.write({"t": "abandoned", "n": number})
        else:
            book.suspect(record, error.message if isinstance(error, OutcomeUnknown) else None)

    def _did_nothing(self, error: BaseException, call: EffectCall) -> bool:
        if isinstance(error, asyncio.CancelledError) or call.cancellation.cancelled:
            return False
        if isinstance(error, Waiting):  # only a step or an agent is written to be entered again
            return self.request.kind in ("step", "agent")
        if self.request.kind == "model":
            return isinstance(error, Exception) and not isinstance(error, _Unstorable)
        if not isinstance(error, RunweaveError) or error.retry != "safe":
            return False
        # Safe for a lease or an inner effect says nothing of what this handler did before it.
        own = self.request.capability
        inner = isinstance(error, InProgress) or vars(error).get("_left", own.id) != own.id
        return not inner or self.request.resumable or own.effect in HARMLESS

    def _orphan(self, record: EffectRecord) -> None:
        self.book.busy.discard(record.number)
        self.book.suspect(record)
