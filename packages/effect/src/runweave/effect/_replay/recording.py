"""What one invocation of an execution had stored by its end, standing in for the world.

A replay is an ordinary run on a store of its own, with a `Recording` among its policies.
`perform` and `post` ask it in place of a handler and a person.
"""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import anyio

from runweave.core import InboxItem, JsonObject, Run, RunweaveError, Store
from runweave.core.extend import Fact, copy_json

from .._basics.errors import EffectFailed
from .._basics.likeness import change, means_the_same
from .._basics.record import Call, EffectRecord, WaitRecord, place_of, question_change
from .._basics.request import EffectCall, Handler
from .._ledger.state import Ledger, read_ledger
from .dry_run import DryRun

_PATIENCE = 0.25
"""How long a replay may stand still, in seconds, before the record counts as ended."""
_SENT = "it sends the model other instructions, tools, settings or messages"


class Diverged(RunweaveError):
    """A replayed program did something other than the record holds, first at `address`."""

    kind = "diverged"
    address = Fact[str]("replay.address")
    reason = Fact[str]("replay.reason")

    def __init__(self, address: str, reason: str) -> None:
        super().__init__(
            f"The program diverges from its record at {address}: {reason}. Restore the code and "
            "input, or fork the run there.",
            metadata={"replay.address": address, "replay.reason": reason},
        )


class RecordEnded(RunweaveError):
    """Stops a replayed invocation where the recorded one stopped."""


def is_replaying(run: Run) -> bool:
    """Say whether this is a replay or a check, in which code outside tools should not act."""
    return run.policy(Recording) is not None or run.policy(DryRun) is not None


def was_recorded(run: Run, name: str) -> bool:
    """Say whether this is a replay of a run that had, by now, an effect at `name` below `run`."""
    recording = run.policy(Recording)
    return recording is not None and run.below(name) in recording.ledger.by_path


class Recording:
    """A run policy that answers effects and questions from stored entries."""

    def __init__(self, store: Store, id: str, control: list[JsonObject]) -> None:
        self._store, self._control = store, control
        self.ledger = Ledger(id)
        self.reached: set[int] = set()
        self.divergence: Diverged | None = None
        self.ended_at: str | None = None
        self.blocked = False
        """Whether it ended at a recorded attempt that left no result, hiding what came after."""
        self._whole = True
        self._questions: dict[str, InboxItem] = {}
        self._keyed: dict[tuple[str, str | None], list[EffectRecord]] = {}
        self._asked: set[str] = set()
        self._by_content: dict[tuple[str, str | None, str], dict[str, Call]] = {}
        self._stood_in: set[str] = set()

    def extend(self, entries: Sequence[JsonObject], *, whole: bool) -> None:
        """Take in the next invocation. One that is not `whole` was stopped before its end."""
        for entry in entries:
            self.ledger.load([entry])
            if entry["t"] == "asked":  # the ledger forgets one that is withdrawn
                self._questions[entry["path"]] = self.ledger.questions[entry["path"]].item
            elif entry["t"] == "started" and "key" in entry:
                record = self.ledger.effects[-1]
                self._keyed.setdefault((record.capability, record.key), []).append(record)
        for call in self.ledger.calls.values():
            if call.by_content:
                where = call.scope, call.name, call.capability
                self._by_content.setdefault(where, {})[call.path] = call
        self.ledger.load_replies(self._control)
        self._whole, self.ended_at, self.blocked = whole, None, False

    def path_for(self, asked: Call, taken: Container[str]) -> str | None:
        """Give the address that a call with no label had, whatever order the tasks come in now."""
        alike = self._by_content.get((asked.scope, asked.name, asked.capability), {})
        free = (call for path, call in alike.items() if path not in taken)
        return next((call.path for call in free if means_the_same(call, asked)), None)

    async def handler(self, run: Run, call: Call, ask: int, *, resumable: bool) -> Handler:
        """Give what stands for an effect's handler, or stop the run."""
        name, place, ledger = call.subject, call.path, self.ledger
        if call.key_execution is not None:
            ledger = await read_ledger(self._store, call.key_execution)
            record = next(
                (r for r in ledger.effects[::-1] if not change(ledger.calls.of(r), call)), None
            )
        else:
            record = self._find(call)
        if record is None:
            await self._unrecorded(run, place, f"it asks for {name!r}, which the record lacks")
        if part := change(ledger.calls.of(record), call):
            other = f"it asks for {name!r} with another {part} than {record.capability!r} had"
            sent = part == "input" and call.kind == "model"
            self._diverge(run, place, _SENT if sent else other)
        if call.key_execution is None:
            self.reached.add(record.number)
        if not resumable:
            self._stood_in.add(place)
        return partial(self._answer, run, record, ask)

    def _find(self, call: Call) -> EffectRecord | None:
        if call.path in self.ledger.by_path:
            return self.ledger.by_path[call.path]
        tries = self._keyed.get((call.capability, call.key), [])  # a failure frees a key
        return next(
            (r for r in tries if r.number not in self.reached), tries[-1] if tries else None
        )

    async def _answer(self, run: Run, record: EffectRecord, ask: int, call: EffectCall) -> Any:
        for failure in self.ledger.failures.get(call.path, ()):
            if failure["ask"] >= ask and failure.get("error", {}).get("retry") == "safe":
                raise RunweaveError.from_json(failure["error"])
        if record.state == "completed":
            return copy_json(record.output)
        if record.error is None:
            await self._end(run, record.path, blocked=True)
        frees_key = self.ledger.by_key.get((record.capability, record.key or "")) is not record
        raise EffectFailed(RunweaveError.from_json(record.error), frees_key=frees_key)

    async def reply(self, run: Run, path: str, item: InboxItem) -> JsonObject | None:
        """Give the answer that the invocation took up, if it did."""
        if (asked := self._questions.get(path)) is None:
            await self._unrecorded(run, path, f"the record lacks this {item.kind}")
        if (part := question_change(asked, item.to_json())) and not self._in_format_1(path, item):
            if (edit := self._invalid_edit(item)) is not None:
                return edit | {"item": item.id}
            self._diverge(run, path, f"its {item.kind} has other {part} than the recorded one")
        self._asked.add(path)
        if (question := self.ledger.questions.get(path)) is None or question.open:
            return None
        return self.ledger.replies[asked.id] | {"item": item.id}

    def _in_format_1(self, path: str, item: InboxItem) -> bool:
        """Say whether format 1 stored this approval, with its arguments as they were given."""
        question = self.ledger.questions.get(path)
        if question is None or question.validated or item.kind != "approval":
            return False
        was, now = question.item.details, item.details
        if any(was.get(key) != now.get(key) for key in ("capability", "version")):
            return False
        # If the call was made, `handler` compares its arguments.
        return path in self.ledger.by_path or _is_part(was.get("input"), now.get("input"))

    def _invalid_edit(self, item: InboxItem) -> JsonObject | None:
        """Give the recorded answer after whose edit this approval had to be asked again."""
        for earlier in (question.item for question in self.ledger.replaced):
            reply = self.ledger.replies.get(earlier.id, {})
            here = "edit" in reply and earlier.address == item.address
            if here and not question_change(earlier, item.to_json()):
                return reply
        return None

    async def wait(self, run: Run, path: str, kind: str) -> WaitRecord:
        """Give a sleep or a wait for a signal, as the invocation left it."""
        if (record := self.ledger.waits.get(path)) is None:
            await self._unrecorded(run, path, f"the record lacks this {kind}")
        self._asked.add(path)
        return record

    def missed(self) -> Iterator[Diverged]:
        """Give what the record holds and the program has not come to."""
        for record in self.ledger.effects:
            finished = record.state in ("completed", "failed")
            if finished and record.number not in self.reached and not self._inside(record.path):
                reason = f"it no longer asks for {record.capability!r}"
                yield Diverged(self.ledger.address(place_of(record)), reason)
        for path, question in self.ledger.questions.items():
            # Whether a call is the same, or a run is to be tried again, the program does not ask.
            asked = path in self._asked or path in self.ledger.changes
            asked = asked or question.item.subject == "parked"
            if not asked and not self._inside(path):
                yield Diverged(question.item.address, f"it no longer has this {question.item.kind}")
        for path, stored in self.ledger.waits.items():
            if path not in self._asked and not self._inside(path):
                yield Diverged(stored.wait.address, f"it no longer has this {stored.wait.kind}")

    def _inside(self, path: str) -> bool:
        parts = path.split("/")
        return any("/".join(parts[:n]) in self._stood_in for n in range(1, len(parts) + 1))

    async def _unrecorded(self, run: Run, path: str, reason: str) -> NoReturn:
        if self._whole:
            self._diverge(run, path, reason)
        await self._end(run, path)

    async def _end(self, run: Run, path: str, *, blocked: bool = False) -> NoReturn:
        # Siblings go on meanwhile, and one that won a race cancels this, as it did then.
        progress = -1
        while progress < (progress := len(self.reached)):
            await anyio.sleep(_PATIENCE)
        self.ended_at = self.ended_at or self.ledger.address(path)
        self.blocked |= blocked
        _stop(run, RecordEnded(f"The record ends at {self.ended_at}."))

    def _diverge(self, run: Run, path: str, reason: str) -> NoReturn:
        self.divergence = self.divergence or Diverged(self.ledger.address(path), reason)
        _stop(run, self.divergence)


def _is_part(part: Any, whole: Any) -> bool:
    """Say whether `whole` is `part`, but for further keys in its objects."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_part(each, whole[key]) for key, each in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_part, part, whole))
    return bool(part == whole)


def _stop(run: Run, error: RunweaveError) -> NoReturn:
    run.root.cancellation.cancel(error)  # so that no `except` in the program carries on
    raise error
