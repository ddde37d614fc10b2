"""Asking a person whether a new call is a stored one, when the record cannot tell."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from runweave.core import IdempotencyConflict, InboxItem, JsonObject, digest
from runweave.core.extend import canonical_json, parsing

from .._basics.likeness import differences, is_fresh
from .._basics.record import Call, ancestors_of, is_within, subject_of
from .._ledger.state import CHANGED_CALL
from .._ledger.writer import LedgerWriter

CHOICES = ("same", "new")
_LOST_OUTPUT = "it happened, but the program read no output and now asks for an equal call"


def ask_about(ledger: LedgerWriter, asked: Call, candidates: Sequence[Call]) -> IdempotencyConflict:
    """Put the question in the inbox unless it is there, and give the error that stops the call."""
    stored = min(reversed(candidates), key=lambda each: _distance(each, asked))
    differs = list(differences(stored, asked))
    was, now, address = _name(stored), _name(asked), ledger.address(stored.path)
    path = f"{stored.path}/~changed-{digest([asked.capability, differs])[:6]}"
    how = f"other arguments ({', '.join(differs)})" if differs else "the same arguments"
    if not differs and was == now:
        how += " under another key or name, or in another place"
    prompt = (
        f"The program asks for {now} with {how}, and has not asked again for {was} at "
        f"{address}. Answer 'same' to use that record, or 'new' to make the call as well."
    )
    id = _post(ledger, path, prompt, stored, asked, candidates).id
    advice = " An argument that is made anew each time, such as an id, should come from a tool."
    return IdempotencyConflict(
        f"{address} recorded {was}, which the program has not asked for again. It now asks for "
        f"{now} with {how}, which may be the same work, so that did not run. Restore the code or "
        f"input, or answer {id!r} with 'same' or 'new'.{advice if differs else ''}",
        metadata={"conflict.question": id},
    )


def ask_about_correction(ledger: LedgerWriter, stored: Call, asked: Call) -> str:
    """Ask whether a write is to be made again, corrected or as it was, and give the path."""
    path = f"{asked.path}~correction/{_correction(stored, asked)}"
    changes = "; ".join(
        f"{name} was {_brief(was)} and is now {_brief(now)}"
        for name, (was, now) in islice(differences(stored, asked).items(), 5)
    )
    if not changes:
        is_renamed = stored.capability != asked.capability
        changes = f"is now {_name(asked)}" if is_renamed else _LOST_OUTPUT
    prompt = (
        f"{_name(stored)} was called before, and {changes}. Answer "
        "'same' to keep the earlier result, or 'new' to make the new call as well."
    )
    _post(ledger, path, prompt, stored, asked, ())
    return path


def choice_about_correction(ledger: LedgerWriter, stored: Call, asked: Call) -> str | None:
    """Give what a person chose for this write and these arguments, whichever call asked."""
    ending = _correction(stored, asked)
    for path, question in ledger.changes.items():
        if path.endswith(ending) and (reply := ledger.replies.get(question.item.id)) is not None:
            if question.open:
                ledger.write({"t": "closed", "path": path})
            return choice_in(reply.get("text", ""))
    return None


def _correction(stored: Call, asked: Call) -> str:
    assert stored.record is not None
    # An effect's number, unlike its id, is the same in a replay.
    about = [stored.record.number, asked.capability, asked.key, asked.input]
    return f"~changed-{digest(about)[:16]}"


def _brief(value: Any) -> str:
    return text if len(text := canonical_json(value)) <= 60 else f"{text[:60]}..."


def _post(
    ledger: LedgerWriter,
    path: str,
    prompt: str,
    stored: Call,
    asked: Call,
    unclaimed: Sequence[Call],
) -> InboxItem:
    if (question := ledger.questions.get(path)) is None:
        wrote = [_describe(call) for call in islice(ledger.writes_below(stored.path), 20)]
        details = {
            "choices": list(CHOICES),
            "was": _describe(stored) | {"path": stored.path, "wrote": wrote},
            "now": _describe(asked),
            "differs": list(differences(stored, asked)),
            "unclaimed": [each.path for each in unclaimed],
        }
        asking = {"kind": "question", "subject": CHANGED_CALL, "prompt": prompt, "details": details}
        question = ledger.write_question(path, asking)
    return question.item


def withdraw_about(ledger: LedgerWriter, path: str) -> None:
    """Withdraw the open questions about a stored call that the program has asked for after all."""
    for at, question in list(ledger.changes.items()):
        if at.startswith(f"{path}/~") and question.open and question.item.id not in ledger.replies:
            ledger.write({"t": "withdrawn", "path": at})


class Decisions:
    """What people have answered to those questions."""

    def __init__(self, ledger: LedgerWriter) -> None:
        self._ledger = ledger

    def says_new(self, stored: Call, asked: Call) -> bool:
        """Say whether an answer of `new` covers these two calls.

        It holds for all that was then unclaimed, and differs at least as much as what was shown,
        and for the calls inside an agent or workflow that was then unclaimed, if `asked` is
        outside it.
        """
        above = {path for path in ancestors_of(stored.path) if not is_within(asked.scope, path)}
        return any(
            not above.isdisjoint(item.details["unclaimed"])
            or (
                stored.path in item.details["unclaimed"]
                and differences(stored, asked).keys() >= set(item.details["differs"])
            )
            for item in self._answered("new")
        )

    def says_same(self, stored: Call, asked: Call) -> bool:
        """Say whether an answer of `same` covers these two calls.

        One about ids and times alone holds for all calls that differ in the same arguments.
        """
        for item in self._answered("same"):
            with parsing(f"The question {item.id!r}"):
                was, now, names = (item.details[part] for part in ("was", "now", "differs"))
                named = (was["capability"], now["capability"])  # once taken, it has the new name
                if stored.capability not in named or asked.capability != now["capability"]:
                    continue
                differs = differences(stored, asked)
                only_fresh = all(is_fresh(value) for pair in differs.values() for value in pair)
                if differs.keys() <= set(names) and (stored.path == was["path"] or only_fresh):
                    return True
        return False

    def _answered(self, choice: str) -> Iterator[InboxItem]:
        ledger = self._ledger
        for path, question in ledger.changes.items():
            reply = ledger.replies.get(question.item.id)
            if reply is not None and question.item.details["unclaimed"]:  # else it is a correction
                if question.open:
                    ledger.write({"t": "closed", "path": path})
                if choice_in(reply.get("text", "")) == choice:
                    yield question.item


def choice_in(text: str) -> str | None:
    return choice if (choice := text.strip().lower()) in CHOICES else None


def _distance(stored: Call, asked: Call) -> tuple[Any, ...]:
    differs = differences(stored, asked).values()
    return (
        stored.capability != asked.capability,
        sum(not is_fresh(p) for p in differs),
        len(differs),
    )


def _name(call: Call) -> str:
    return "a question" if call.kind == "question" else repr(subject_of(call.capability))


def _describe(call: Call) -> JsonObject:
    return {"capability": call.capability, "name": call.name, "key": call.key, "input": call.input}
