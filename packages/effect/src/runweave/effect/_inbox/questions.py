"""One question at a known path: storing it, and taking up its answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from runweave.core import Conflict, IdempotencyConflict, InboxItem, InvalidInput, JsonObject, Run
from runweave.core.extend import parsing, send_control

from .._basics.record import Question
from .._ledger.writer import LedgerWriter
from .._replay.recording import Recording

_YES = frozenset({"yes", "y", "approve", "approved", "true"})


@dataclass(frozen=True, slots=True)
class Answer:
    """What a person replied, who they were and when."""

    text: str
    by: str
    time: datetime

    @property
    def approved(self) -> bool:
        """Whether it is yes, y, approve, approved or true, trimmed and in any case."""
        return approves(self.text)

    @classmethod
    def _read(cls, reply: JsonObject) -> "Answer":
        with parsing("A stored answer"):
            return cls(reply["text"], reply["by"], datetime.fromtimestamp(reply["time"], UTC))


def approves(text: str) -> bool:
    return text.strip().lower() in _YES


@dataclass(frozen=True, slots=True)
class Approver:
    """A run policy that answers approvals and questions on the spot, so that the run goes on.

    `decide` gives the text of the answer, or None to leave the item in the inbox. Its answers are
    stored like any other, under the name `by`.
    """

    decide: Callable[[InboxItem], Awaitable[str | None]]
    by: str = "approver"


def is_refused(ledger: LedgerWriter, question: Question) -> bool:
    reply = ledger.replies.get(question.item.id)
    return question.item.kind == "approval" and bool(reply and not Answer._read(reply).approved)


def conflict_over(item: InboxItem, part: str) -> IdempotencyConflict:
    return IdempotencyConflict(
        f"The {item.kind} at {item.address} was about {item.subject!r} with other {part} "
        "than now, and was left as it is. Restore the code or input that asked it, or "
        "start over under another id."
    )


async def answer_at(
    run: Run, ledger: LedgerWriter, path: str, *, is_new: bool = False
) -> Answer | InboxItem:
    """Give the answer to the stored question at a path, or else the item that waits."""
    question = ledger.questions[path]
    item = question.item
    reply = await ledger.reply(item.id, refresh=not is_new) or await consult(run, ledger, path)
    if reply is None:
        return item
    if question.open and ledger.questions.get(path) is question:
        ledger.write({"t": "closed", "path": path})
    return Answer._read(reply)


async def consult(run: Run, ledger: LedgerWriter, path: str) -> JsonObject | None:
    """Put an open question to the run's `Approver`, and give the answer that was stored."""
    item = ledger.questions[path].item
    if (reply := await _decide(run, path, item)) is None:
        return None
    if run.store is None:
        return ledger.replies.setdefault(item.id, reply)
    while (stored := await ledger.reply(item.id)) is None:
        try:
            await send_control(
                run.store, ledger.execution_id, reply, expected=ledger.control_length
            )
        except Conflict:
            continue
    return stored


async def _decide(run: Run, path: str, item: InboxItem) -> JsonObject | None:
    if (recording := run.policy(Recording)) is not None:
        return await recording.reply(run, path, item)
    if (approver := run.policy(Approver)) is None:
        return None
    await run.flush()
    if (text := await approver.decide(item)) is None:
        return None
    if not (isinstance(text, str) and isinstance(approver.by, str)):
        raise InvalidInput("An approver answers with text, such as 'yes', and its `by` is a name.")
    time = run.execution.clock.time()
    return {"t": "answer", "item": item.id, "text": text, "by": approver.by, "time": time}
