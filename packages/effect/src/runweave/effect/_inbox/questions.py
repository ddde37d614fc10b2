"""One question at a known path: storing it, and taking up its answer."""

from collections.abc import Awaitable, Callable
from dataclasses import field
from datetime import UTC, datetime

from runweave.core import IdempotencyConflict, InboxItem, InvalidInput, JsonObject, Run
from runweave.core.extend import copy_json, frozen, parsing

from .._basics.record import Question
from .._ledger.writer import LedgerWriter
from .._replay.dry_run import DryRun
from .._replay.recording import Recording, is_replaying

_YES = frozenset({"yes", "y", "approve", "approved", "true"})


@frozen
class Answer:
    """What a person replied, who they were and when."""

    text: str
    by: str
    time: datetime
    note: str | None = None
    """A remark that is kept with the answer. No model sees it."""
    edit: JsonObject | None = field(default=None, repr=False, hash=False)
    """The arguments that they changed as they approved."""
    expired: bool = False
    """Whether it is the refusal that is stored when an approval expires."""

    @property
    def approved(self) -> bool:
        """Whether it is yes, y, approve, approved or true, trimmed and in any case."""
        return approves(self.text)

    @classmethod
    def _read(cls, reply: JsonObject) -> "Answer":
        with parsing("A stored answer"):
            time, edit = datetime.fromtimestamp(reply["time"], UTC), copy_json(reply.get("edit"))
            return cls(
                reply["text"], reply["by"], time, reply.get("note"), edit, "expired" in reply
            )


def approves(text: str) -> bool:
    return text.strip().lower() in _YES


@frozen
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
    if question.open and (dry := run.policy(DryRun)) is not None:
        dry.reached.add(path)
        return item
    reply = await ledger.reply(item.id, refresh=not is_new) or await consult(run, ledger, path)
    if reply is None:
        return item
    if question.open and ledger.questions.get(path) is question:
        ledger.write({"t": "closed", "path": path})
    return Answer._read(reply)


async def consult(run: Run, ledger: LedgerWriter, path: str) -> JsonObject | None:
    """Put an open question to the run's `Approver`, and give the answer that was stored."""
    item = ledger.questions[path].item
    if is_replaying(run):
        reply = await _decide(run, path, item)
    else:  # an approver may take its time
        reply = await ledger.expire(item) or await _decide(run, path, item)
        reply = await ledger.expire(item) or reply
    return None if reply is None else await ledger.store_reply(reply)


async def _decide(run: Run, path: str, item: InboxItem) -> JsonObject | None:
    if (recording := run.policy(Recording)) is not None:
        return await recording.reply(run, path, item)
    if (approver := run.policy(Approver)) is None or run.policy(DryRun) is not None:
        return None
    await run.flush()
    if (text := await approver.decide(item)) is None:
        return None
    if not (isinstance(text, str) and isinstance(approver.by, str)):
        raise InvalidInput("An approver answers with text, such as 'yes', and its `by` is a name.")
    time = run.execution.clock.time()
    return {"t": "answer", "item": item.id, "text": text, "by": approver.by, "time": time}
