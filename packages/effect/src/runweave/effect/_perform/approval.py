"""Getting a person's approval for one attempt at an effect."""

from typing import Any

from runweave.core import InboxItem, InvalidInput, JsonObject, Run, RunweaveError, Waiting
from runweave.core.extend import canonical_json

from .._basics.errors import ApprovalDenied
from .._basics.likeness import means_the_same
from .._basics.record import Call, Question, question_change
from .._basics.request import EffectRequest
from .._inbox.questions import Answer, answer_at, conflict_over, is_refused
from .._ledger.writer import LedgerWriter
from .._matching.claims import Claim
from .._matching.invocation import Invocation

_CENTURY = 100 * 365 * 86_400


async def require_approval(
    run: Run, ledger: LedgerWriter, request: EffectRequest, claim: Claim
) -> EffectRequest:
    """Give the request that may be attempted, with any edit. Raises `Waiting` or `ApprovalDenied`.

    A refusal or an edit holds even if the rule no longer asks for an approval.
    """
    call, name = claim.call, request.capability.name
    reply = None
    if (question := ledger.questions.get(call.path)) is not None:
        reply = await ledger.reply(question.item.id)
    refused = question is not None and is_refused(ledger, question)
    if not (request.approval or refused or "edit" in (reply or ())):
        return request
    asked, stored = _question(request, claim), ledger.calls.at(call.path)
    if question is not None and not _is_about(question, asked, stored, claim):
        if question.item.kind != "approval" or (stored and ledger.may_have_acted(stored)):
            raise conflict_over(question.item, question_change(question.item, asked) or "details")
        asked["prompt"] += " The call has changed since this was last asked."
        question = stored = None
    is_new = question is None or not (refused or _still_holds(ledger, question, asked))
    if is_new and stored is None:
        ledger.write_call(call)
    while True:
        if is_new:
            ledger.write_question(call.path, asked | _terms(run, request))
        answer = await answer_at(run, ledger, call.path, is_new=is_new)
        if isinstance(answer, InboxItem):
            raise Waiting([answer])
        if not answer.approved:
            why = "Nobody approved {!r} in time" if answer.expired else "A person refused {!r}"
            raise ApprovalDenied(f"{why.format(name)}, so it did not run.", reply=answer.text)
        run.check()
        try:
            return _edited(request, answer.edit) if answer.edit else request
        except RunweaveError as error:
            problem = error.message.removesuffix(" Correct them and call it again.")
            prompt = f"Allow {name}? The edit by {answer.by} was not valid, and nothing ran."
            asked["prompt"], is_new = f"{prompt} {problem}", True


async def find_approval(run: Run, name: str, *, unused: bool = False) -> Answer | None:
    """Give the answer to the approval of the call at `name` below the run's address, if it has one.

    With `unused`, give it only if no attempt at that call can have acted.
    """
    invocation = await Invocation.of(run)
    ledger, path = invocation.ledger, invocation.matcher.path_of(run, name)
    question, call = ledger.questions.get(path), ledger.calls.at(path)
    if question is None or question.item.kind != "approval":
        return None
    if unused and (call is None or call.record is not None or call.key_execution is not None):
        return None
    reply = await ledger.reply(question.item.id, refresh=False)
    return None if reply is None else Answer._read(reply)


def _edited(request: EffectRequest, changes: JsonObject) -> EffectRequest:
    if request.editor is None:
        raise InvalidInput("Its arguments can no longer be edited.")
    edited = request.editor.edited(changes)
    if edited.key != request.key:  # the call's record is found by its key
        raise InvalidInput("It changes the call's idempotency key. Refuse the call instead.")
    return edited


def _terms(run: Run, request: EffectRequest) -> JsonObject:
    """Give what is stored with an approval, and is no part of what it asks."""
    terms: JsonObject = {} if request.editor is None else {"schema": request.editor.schema}
    if request.approval_expires is not None:
        terms["expires"] = run.execution.clock.time() + min(request.approval_expires, _CENTURY)
    return terms


def _question(request: EffectRequest, claim: Claim) -> JsonObject:
    capability, input = request.capability, claim.call.input
    if (stored := claim.same_as) is not None:
        input = stored.input if stored.validated is None else stored.validated
    elif request.arguments is not None:
        input = request.arguments.validated()
    return {
        "kind": "approval",
        "subject": capability.name,
        "prompt": f"Allow {capability.name}?",
        "details": {"capability": capability.id, "version": capability.version, "input": input},
    }


def _is_about(question: Question, asked: JsonObject, stored: Call | None, claim: Claim) -> bool:
    """Say whether a stored approval was for this call, whatever its defaults were then."""
    details = question.item.details
    if question.item.kind != "approval" or claim.same_as is not None:
        return claim.same_as is not None
    if stored is None:  # format 1 stored a call only once it had started
        call = claim.call
        stored = Call(
            call.kind, details.get("capability", ""), call.effect, details.get("input"), ""
        )
    return (
        stored.capability == claim.call.capability
        and details.get("version") == asked["details"]["version"]
        and means_the_same(stored, claim.call)
    )


def _still_holds(ledger: LedgerWriter, question: Question, asked: JsonObject) -> bool:
    if question.spent or ledger.is_cancelled(question):
        return False
    return not question.validated or _input(question.item.details) == _input(asked["details"])


def _input(details: dict[str, Any]) -> str:
    return canonical_json(details.get("input"))
