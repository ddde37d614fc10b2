"""Writes to an execution's ledger. Each entry takes effect in memory, and waits for a commit."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

from runweave.core import Conflict, InboxItem, JsonObject, Wait
from runweave.core.extend import Execution, Log, send_control

from .._basics.record import Call, EffectRecord, Question, WaitRecord
from .state import CHANGED_CALL, KIND, Ledger, records_of, stream_of


class LedgerWriter(Ledger):
    def __init__(self, execution: Execution, log: Log) -> None:
        super().__init__(execution.id)
        self.execution = execution
        self.busy: set[int] = set()
        """The effects that a task of this process is working on."""
        self.attempted: dict[int, int | None] = {}
        """The effects whose handlers this process entered, each with the commit of its ending."""
        self.pending: dict[str, WaitRecord] = {}
        """By path, the waits that this invocation has come to, and still needs to end."""
        self._log = log

    @classmethod
    async def read(cls, execution: Execution) -> Self:
        log, entries = await execution.log(stream_of(execution.id), kind=KIND)
        ledger = cls(execution, log)
        if entries:
            ledger.load(records_of(entries))
        ledger.load_replies(execution.control)
        return ledger

    def take_over(self) -> None:
        """Mark as in doubt every effect that an earlier process started and did not finish."""
        for record in list(self.started.values()):
            self.mark_in_doubt(record)

    def write(self, entry: JsonObject, *, aside: bool = False) -> None:
        self.apply(entry)
        if self.execution.store is None:
            return
        if entry["t"] in ("started", "completed"):
            self._log.append_row(entry, like=self.effects[entry.get("n", -1)].capability)
        else:
            self._log.append(entry, aside=aside)
        self._log.status = self.status

    def write_call(self, call: Call, record: EffectRecord | None = None) -> None:
        """Store a call that no `started` entry describes, or that takes another's `record`."""
        entry: JsonObject = {
            "t": "called",
            "path": call.path,
            "kind": call.kind,
            "effect": call.effect,
        }
        entry |= {"capability": call.capability, "input": call.input, "call": call.to_json()}
        more = {"key": call.key, "execution": call.key_execution, "n": record and record.number}
        self.write(entry | {name: value for name, value in more.items() if value is not None})

    def write_question(self, path: str, asked: JsonObject) -> Question:
        """Store a question with its `kind`, `subject`, `prompt` and `details`."""
        self.load_replies(self.execution.control)
        time = self.execution.clock.time()
        entry = {"t": "asked", "path": path, "time": time, "cancels": self.cancels, **asked}
        self.write(entry, aside=asked["subject"] == CHANGED_CALL)
        self.execution.flush_soon()
        return self.questions[path]

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.execution.clock.time(), UTC)

    def is_over(self, wait: Wait) -> bool:
        """Say whether a wait's deadline has passed, or a signal is there for it."""
        self.load_replies(self.execution.control)
        return bool((wait.until and wait.until <= self.now()) or self.signals.next_for(wait))

    async def store_reply(self, reply: JsonObject) -> JsonObject:
        """Store a reply unless its item has one, and give the one that counts."""
        if (store := self.execution.store) is None:
            return self.replies.setdefault(reply["item"], reply)
        while (stored := await self.reply(reply["item"])) is None:
            with suppress(Conflict):
                await send_control(store, self.execution_id, reply, expected=self.control_length)
        return stored

    async def expire(self, item: InboxItem) -> JsonObject | None:
        """Refuse an approval whose time is up, unless an answer is stored first. Give the reply."""
        if item.expires is None or self.now() < item.expires:
            return None
        refusal = {"t": "answer", "item": item.id, "text": "expired", "by": "runweave"}
        return await self.store_reply(refusal | {"expired": True, "time": item.expires.timestamp()})

    def mark_in_doubt(self, record: EffectRecord, note: str | None = None) -> None:
        """Mark a started effect as having no owner, so that the inbox lists it at once."""
        if record.state == "started" and not record.doubted and not record.resumable:
            self.write({"t": "doubted", "n": record.number, "note": note})

    async def reply(self, item_id: str, *, refresh: bool = True) -> JsonObject | None:
        """Give the answer or settlement for an inbox item, if there is one."""
        self.load_replies(self.execution.control)
        if refresh and item_id not in self.replies:
            await self.execution.refresh()
            self.load_replies(self.execution.control)
        return self.replies.get(item_id)
