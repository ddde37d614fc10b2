"""Asking a person, from inside a run."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from runweave.core import (
    HARMLESS,
    Conflict,
    IdempotencyConflict,
    InboxItem,
    InvalidInput,
    JsonObject,
    Run,
    Waiting,
    copy_json,
    parsing,
    send_control,
)

from ._book import Book
from ._ledger import question_change
from ._recording import Recording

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


async def post(
    run: Run,
    name: str,
    prompt: str,
    *,
    kind: Literal["approval", "question"] = "question",
    subject: str = "general",
    details: Mapping[str, Any] | None = None,
) -> Answer | InboxItem:
    """Put a question in the inbox at `name` below the run's address, unless it is there already.

    Gives its answer if it has one, and otherwise the item that waits. Another question at the same
    place raises `IdempotencyConflict`, since the answer would be to something else.
    """
    if not all(isinstance(text, str) for text in (name, prompt, kind, subject)):
        raise InvalidInput("A question's name, prompt and subject are text. Put data in `details`.")
    if kind not in ("approval", "question"):
        raise InvalidInput(f"A person is asked for an approval or a question, not for {kind!r}.")
    book, path = await Book.of(run.execution), run.below(name)
    asked = {
        "kind": kind,
        "subject": subject,
        "prompt": prompt,
        "details": copy_json(dict(details or {}), "The question's details"),
    }
    if new := path not in book.questions:
        book.write({"t": "asked", "path": path, "time": run.execution.clock.time(), **asked})
        run.execution.flush_soon()
    question = book.questions[path]
    item = question.item
    if part := question_change(item, asked):
        raise IdempotencyConflict(
            f"The {item.kind} at {item.address} was about {item.subject!r} with other {part} "
            "than now, and was left as it is. Restore the code or input that asked it, or "
            "start over under another id."
        )
    reply = await book.reply(item.id, refresh=not new) or await _consult(run, book, path, item)
    if reply is None:
        return item
    if question.open and book.questions.get(path) is question:
        book.write({"t": "closed", "path": path})
    return Answer._read(reply)


async def ask(
    run: Run,
    name: str,
    prompt: str,
    *,
    kind: Literal["approval", "question"] = "question",
    subject: str = "general",
    details: Mapping[str, Any] | None = None,
) -> Answer:
    """Give a person's answer, raising `Waiting` until there is one. See `post`."""
    run.check()
    answer = await post(run, name, prompt, kind=kind, subject=subject, details=details)
    if isinstance(answer, InboxItem):
        raise Waiting([answer])
    return answer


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


async def _consult(run: Run, book: Book, path: str, item: InboxItem) -> JsonObject | None:
    if (reply := await _decide(run, path, item)) is None:
        return None
    if run.store is None:
        return book.replies.setdefault(item.id, reply)
    while (stored := await book.reply(item.id)) is None:
        try:
            await send_control(run.store, book.execution_id, reply, expected=book.control_length)
        except Conflict:
            continue
    return stored


async def withdraw(run: Run, name: str) -> None:
    """Clear the inbox of work at or under `name` that will never be resumed.

    Its open questions go, and so do its interrupted model calls and reads. A write in doubt stays.
    """
    book, path = await Book.of(run.execution), run.below(name)

    def within(other: str) -> bool:
        return other == path or other.startswith(f"{path}/")

    for asked in [asked for asked in book.unanswered if within(asked)]:
        book.write({"t": "withdrawn", "path": asked})
    for record in list(book.started.values()):
        harmless = record.effect in HARMLESS or record.kind == "model" or record.resumable
        if harmless and within(record.path) and record.number not in book.busy:
            book.write({"t": "abandoned", "n": record.number})
