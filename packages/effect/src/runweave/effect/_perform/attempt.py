"""One attempt at an effect: write it down, do it, write down how it ended.

Invariants:

- The handler never runs before `started` is durable.
- Whenever it is not known that the handler did nothing, the record stays started.
- No handler starts once its run has ended, and the run's end waits for those under way.
"""

from contextlib import suppress
from typing import Any

from runweave.core import (
    Event,
    InProgress,
    InvalidInput,
    JsonObject,
    ObservabilityError,
    Run,
    Usage,
    Waiting,
)
from runweave.core.extend import HARMLESS, copy_json, error_kind

from .._basics.code import handler_version
from .._basics.errors import (
    EffectAbandoned,
    EffectFailed,
    EffectInDoubt,
    OutcomeUnknown,
    Unstorable,
    as_stored,
)
from .._basics.record import Call, EffectRecord, is_within
from .._basics.request import CURRENT, EffectCall, EffectRequest, EffectResult, Handler
from .._basics.traits import is_write
from .._ledger.writer import LedgerWriter
from .._matching.invocation import Invocation
from .._matching.rules import Rules, recovery_of
from .lifecycle import ending, may_retry
from .repeats import warn_of_repeats

_REPEATABLE = {*HARMLESS, "idempotent_write"}


def start(
    run: Run,
    ledger: LedgerWriter,
    request: EffectRequest,
    call: Call,
    record: EffectRecord | None,
    charge: Usage | None,
    edited: Any,
) -> EffectRecord:
    """Gather the `started` entry of a new effect, or of another attempt at its `record`."""
    time = int(run.execution.clock.time() * 1000 + 0.5) / 1000
    if record is None:
        entry: JsonObject = {
            "t": "started",
            "time": time,
            "id": run.ids(),
            "path": run.path if call.name is None and not call.by_content else call.path,
            "kind": call.kind,
            "capability": call.capability,
            "effect": call.effect,
            "input": call.input,
        }
        own = ledger.execution is run.execution
        if call.key is not None:
            entry |= {"key": call.key, "named": own and call.name is not None}
        if request.resumable:
            entry["resumable"] = True
        elif (
            (schema := request.result_schema) is not None
            and schema != ledger.result_schemas.get(call.capability)
            and is_write(call.kind, call.effect)
        ):
            entry["returns"] = schema
        if own and (call.name is None or not run._checkpointed):
            entry["call"] = call.to_json()
    else:
        entry = {"t": "started", "time": time, "n": record.number}
    if charge is not None and ledger.execution.store is not None:
        entry["charge"] = charge.to_json()  # a fork gives it back
    if edited is not None:
        entry["edited"] = edited
    ledger.write(entry)
    return record or ledger.effects[-1]


def describe(
    run: Run, ledger: LedgerWriter, request: EffectRequest, record: EffectRecord, path: str
) -> EffectCall:
    """Give what a handler or reconciler is told."""
    key = ledger.address(record.path) if record.key is None else record.key
    token = run.cancellation if ledger.execution is run.execution else ledger.execution.cancellation
    return EffectCall(
        record.id, request, key, record.attempts, run.id, token.child(), run.ids, None, None, path
    )


async def attempt(
    run: Run,
    invocation: Invocation,
    ledger: LedgerWriter,
    record: EffectRecord,
    call: EffectCall,
    handler: Handler,
    has_reconciler: bool,
) -> EffectResult:
    """Call a started effect's handler, and store how it ended."""
    ledger.busy.add(record.number)
    if not record.resumable:
        invocation.under_way.attempts.append(call.path)
    requested, entered = None, False
    try:
        if run.recorder.on:
            requested = _announce(run, record, call.request)
        if ledger.execution.store is not None:
            await ledger.execution.flush()
        run.check()
        with call.cancellation.guard():
            entered, ledger.attempted[record.number] = True, None
            token = CURRENT.set(call)
            try:
                output = await handler(call)
            finally:
                CURRENT.reset(token)
        try:
            stored = copy_json(output, "The effect's output")
        except InvalidInput as error:
            raise Unstorable(error.message) from None
    except BaseException as error:
        _interrupted(invocation, ledger, record, call, error if entered else None)
        _announce_failure(run, error, requested)
        leaving, cause = error, error.__cause__
        if isinstance(error, EffectFailed | EffectAbandoned):
            leaving, cause = error.error, error.error.__cause__
        elif isinstance(error, OutcomeUnknown):
            leaving, cause = EffectInDoubt(ledger.doubt(record)), error
        if isinstance(leaving, EffectInDoubt):
            policy = recovery_of(run)
            if has_reconciler or policy.reconciler or may_retry(record, policy):
                invocation.recoverable[ledger.doubt(record).id] = None
        if leaving is error:
            raise
        raise leaving from cause
    finally:
        if not record.resumable:
            invocation.under_way.attempts.remove(call.path)
    _end(ledger, record, {"t": "completed", "output": stored, "n": record.number})
    if requested is not None:
        shown = copy_json(stored) if run._rules_of(Rules).captures_content else "[redacted]"
        run.recorder.record("effect.completed", {"output": shown}, cause=requested)
    return EffectResult(record.id, output, False)


def _announce(run: Run, record: EffectRecord, request: EffectRequest) -> Event | None:
    name = request.name if request.name or request.key else record.path.rpartition("/")[2]
    data = {"effect": record.id, "capability": record.capability, "name": name}
    if run._rules_of(Rules).captures_content:
        data["input"] = copy_json(record.input)  # a journal may change what it is given
    requested = run.recorder.record("effect.requested", data)
    again = {"attempt": record.attempts} if record.attempts > 1 else None
    run.recorder.record("effect.started", again, cause=requested)
    return requested


def _announce_failure(run: Run, error: BaseException, requested: Event | None) -> None:
    with suppress(ObservabilityError):
        raised = getattr(error, "error", error)
        failed = run.recorder.record(
            "effect.failed", {"error": error_kind(raised)}, cause=requested
        )
        cause = raised if isinstance(error, EffectFailed | EffectAbandoned) else error
        if isinstance(cause, Exception) and not isinstance(cause, Waiting):
            run.recorder.explain(failed, run._describe_failure(cause))


def _interrupted(
    invocation: Invocation,
    ledger: LedgerWriter,
    record: EffectRecord,
    call: EffectCall,
    error: BaseException | None,
) -> None:
    """Record an attempt that gave no output. `error` is None if its handler never ran."""
    if call._lingering is not None and not call._lingering.done():
        ledger.execution.hold_until(call._lingering)
        call._lingering.add_done_callback(lambda _: _end(ledger, record, {"t": "doubted"}))
        return
    waits = ledger.calls.of(record).waits
    entry: JsonObject = {"t": "abandoned"}
    if error is not None:
        own = not (call._is_inner(error) or isinstance(error, InProgress))
        cancelled = call.cancellation.cancelled
        entry = ending(record, error, cancelled=cancelled, own=own, waited=bool(waits))
    if isinstance(cause := getattr(error, "error", error), Waiting) and not record.resumable:
        waits = _waits_for(invocation, call.path, cause)
        if entry["t"] == "abandoned" and record.effect not in _REPEATABLE:
            warn_of_repeats(call.request.capability.name, call.request.code, cause)
    code, is_stored = call.request.code, ledger.execution.store is not None
    if code and is_stored and entry["t"] == "abandoned" and (waits or call._is_inner(cause)):
        entry["code"] = handler_version(code)  # by which a check knows that it is unchanged
    if is_stored and "error" in entry:
        entry["error"] = as_stored(entry["error"])
    if waits and entry["t"] == "abandoned":
        entry["waits"] = list(waits)
    _end(ledger, record, entry | {"n": record.number})


def _waits_for(invocation: Invocation, path: str, error: Waiting) -> tuple[str, ...]:
    """Give the ids of what an attempt waits for. A wait for a `recoverable` doubt is not stored."""
    items = [item.id for item in error.items if item.id not in invocation.recoverable]
    if len(items) < len(error.items) and not items:
        return ()
    inside = (r.wait for at, r in invocation.ledger.pending.items() if is_within(at, path))
    return (*items, *dict.fromkeys(wait.id for wait in (*error.waits, *inside)))


def _end(ledger: LedgerWriter, record: EffectRecord, entry: JsonObject) -> None:
    ledger.busy.discard(record.number)
    if record.number in ledger.attempted:
        ledger.attempted[record.number] = ledger.execution.next_commit
    if entry["t"] == "doubted":
        ledger.mark_in_doubt(record, entry.get("note"))
    else:
        ledger.write(entry)
