"""Getting a person's approval for one attempt at an effect."""

from typing import Any

from runweave.core import InboxItem, JsonObject, Run, Waiting
from runweave.core.extend import canonical_json

from .._basics.errors import ApprovalDenied
from .._basics.likeness import means_the_same
from .._basics.record import Call, Question, question_change
from .._basics.request import EffectRequest
from .._inbox.questions import answer_at, conflict_over, is_refused
from .._ledger.writer import LedgerWriter
from .._matching.claims import Claim


async def require_approval(
    run: Run, ledger: LedgerWriter, request: EffectRequest, claim: Claim
) -> None:
    """Return once the call may be attempted. Raises `Waiting` or `ApprovalDenied` otherwise.

    A refusal holds even if the rule no longer asks for an approval.
    """
    call, name = claim.call, request.capability.name
    if (question := ledger.questions.get(call.path)) is not None:
        await ledger.reply(question.item.id)
    refused = question is not None and is_refused(ledger, question)
    if not (request.approval or refused):
        return
    asked = _question(request, claim)
    if question is not None and not _is_about(question, asked, ledger.calls.get(call.path), claim):
        raise conflict_over(question.item, question_change(question.item, asked) or "details")
    if is_new := question is None or not (refused or _still_holds(ledger, question, asked)):
        if call.path not in ledger.calls:
            ledger.write_call(call)
        ledger.write_question(call.path, asked)
    answer = await answer_at(run, ledger, call.path, is_new=is_new)
    if isinstance(answer, InboxItem):
        raise Waiting([answer])
    if not answer.approved:
        raise ApprovalDenied(f"A person refused {name!r}, so it did not run.", reply=answer.text)
    run.check()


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
