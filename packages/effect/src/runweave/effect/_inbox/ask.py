"""Asking a person, from inside a run."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from runweave.core import InboxItem, InvalidInput, JsonObject, Run, Waiting
from runweave.core.extend import copy_json

from .._basics.record import Call, is_within, question_change
from .._basics.traits import is_write
from .._ledger.entries import wording
from .._matching.claims import Claim
from .._matching.invocation import Invocation
from .questions import Answer, answer_at, conflict_over, is_refused


async def post(
    run: Run,
    name: str | None,
    prompt: str,
    *,
    kind: Literal["approval", "question"] = "question",
    subject: str = "general",
    details: Mapping[str, Any] | None = None,
) -> Answer | InboxItem:
    """Put a question in the inbox at `name` below the run's address, unless it is there already.

    Gives its answer if it has one, and otherwise the item that waits. Another question at the same
    place raises `IdempotencyConflict`, since the answer would be to something else. With no name,
    a question is recognised by its wording.
    """
    call, asked = _describe(run, name, prompt, kind, subject, details)
    invocation = await Invocation.of(run)
    return await invocation.make(run, call, partial(_post, run, invocation, asked))


def _describe(
    run: Run,
    name: str | None,
    prompt: str,
    kind: str,
    subject: str,
    details: Mapping[str, Any] | None,
) -> tuple[Call, JsonObject]:
    if not all(isinstance(text, str) for text in ("" if name is None else name, prompt, subject)):
        raise InvalidInput("A question's name, prompt and subject are text. Put data in `details`.")
    if kind not in ("approval", "question"):
        raise InvalidInput(f"A person is asked for an approval or a question, not for {kind!r}.")
    asked = {
        "kind": kind,
        "subject": subject,
        "prompt": prompt,
        "details": copy_json(dict(details or {}), "The question's details"),
    }
    call = Call("question", "question", "unknown", wording(asked), run.scope, name)
    call.by_content = name is None
    return call, asked


async def _post(
    run: Run, invocation: Invocation, asked: JsonObject, claim: Claim
) -> Answer | InboxItem:
    ledger, call = invocation.ledger, claim.call
    invocation.failures.store_handled(to_write=False)
    question = ledger.questions.get(call.path)
    if question and claim.same_as is None and (part := question_change(question.item, asked)):
        raise conflict_over(question.item, part)
    ledger.load_replies(ledger.execution.control)
    withdrawn = question and question.open and ledger.is_cancelled(question)
    if is_new := question is None or bool(withdrawn and not is_refused(ledger, question)):
        if call.by_content and call.path not in ledger.calls:
            ledger.write_call(call)
        ledger.write_question(call.path, asked)
    return await answer_at(run, ledger, call.path, is_new=is_new)


async def ask(
    run: Run,
    name: str | None,
    prompt: str,
    *,
    kind: Literal["approval", "question"] = "question",
    subject: str = "general",
    details: Mapping[str, Any] | None = None,
) -> Answer:
    """Give a person's answer, raising `Waiting` until there is one. See `post`."""
    run.check()
    call, asked = _describe(run, name, prompt, kind, subject, details)
    invocation = await Invocation.of(run)

    async def answered(claim: Claim) -> Answer:
        if isinstance(answer := await _post(run, invocation, asked, claim), InboxItem):
            raise Waiting([answer])
        return answer

    return await invocation.make(run, call, answered)


async def withdraw(run: Run, name: str) -> None:
    """Clear the inbox of work at or under `name` that will never be resumed.

    Its open questions and waits go, with its interrupted model calls and reads. A write in doubt
    stays.
    """
    invocation = await Invocation.of(run)
    ledger, path = invocation.ledger, invocation.matcher.path_of(run, name)
    for asked in [asked for asked in ledger.unanswered if is_within(asked, path)]:
        ledger.write({"t": "withdrawn", "path": asked})
    ledger.pending = {at: wait for at, wait in ledger.pending.items() if not is_within(at, path)}
    for record in list(ledger.started.values()):
        harmless = record.resumable or not is_write(record.kind, record.effect)
        if harmless and is_within(record.path, path) and record.number not in ledger.busy:
            ledger.write({"t": "abandoned", "n": record.number})


async def answers_of(run: Run) -> list[tuple[InboxItem, Answer | None]]:
    """Give the execution's approvals and questions so far, each with its answer if it has one."""
    ledger = (await Invocation.of(run)).ledger
    items = [question.item for question in (*ledger.replaced, *ledger.questions.values())]
    return [(i, Answer._read(r) if (r := ledger.replies.get(i.id)) else None) for i in items]
