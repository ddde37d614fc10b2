"""Keeps a context's questions in sync with its execution's inbox."""

from collections.abc import Iterable

from runweave.core import Conflict, InboxItem, JsonObject, NotFound, Run
from runweave.core.extend import segment
from runweave.effect import Inbox, post, withdraw

from .._context.context import Context, graph_of
from .._log.graph import fingerprint
from .._log.records import Step
from .checkpoint import CallCheckpoint


async def sync_questions(context: Context, run: Run, unfinished: CallCheckpoint) -> list[InboxItem]:
    """Post open questions to the inbox, apply their answers, and return those still open."""
    state, waiting, names = graph_of(context).state, list[InboxItem](), set[str]()
    for question in list(state.questions.values()):
        mark = fingerprint(question.value)[-8:]
        name = f"~question/{segment(question.id)}/{question.number}-{mark}"
        if name not in unfinished.posted:
            unfinished.write({"posted": name})
        data = question.last.plain()
        reply = await post(run, name, data["question"], subject=data["kind"], details=data["notes"])
        if isinstance(reply, InboxItem):
            waiting.append(reply)
            names.add(name)
        elif state.live(question.id) is question:
            context.answer(question.id, reply.text, by=reply.by)
    for name in sorted(unfinished.posted - names):
        await withdraw(run, name)
        unfinished.write({"unposted": name})
    return waiting


async def deliver_answers(context: Context, run: Run) -> bool:
    """Send answers from `Context.answer` to the inbox. Return True if there were any."""
    views = graph_of(context).state.notes.get("inbox", {})
    answered = {id: data for id, (_, data) in views.items() if data.get("answered")}
    for id, data in answered.items():
        if run.store is not None and id.rpartition(":")[0] == run.execution.id:
            try:
                await Inbox(run.store).answer(id, data["resolution"], by=data["resolved_by"])
            except NotFound:
                continue  # it was withdrawn meanwhile
            except Conflict:
                _show(context, {other: view for other, view in views.items() if other != id})
                raise
    if answered:
        views = graph_of(context).state.notes["inbox"]
        _show(context, {id: view for id, view in views.items() if id not in answered})
    return bool(answered)


def show_inbox_items(context: Context, items: Iterable[InboxItem]) -> None:
    """Show what waiting calls have asked among the context's pending questions."""
    old, views = graph_of(context).state.notes.get("inbox", {}), dict[str, object]()
    for item in items:
        if item.kind == "approval":
            notes = {"tool": item.subject, "arguments": item.details.get("input")}
            data = {"question": item.prompt, "kind": "approve", "notes": notes}
        elif item.kind == "question":
            data = {"question": item.prompt, "kind": item.subject, "notes": item.details}
        else:
            continue
        views[item.id] = old.get(item.id) or [item.created.timestamp(), data]
    _show(context, views)


def _show(context: Context, views: JsonObject) -> None:
    state = graph_of(context).state
    if views != state.notes.get("inbox", {}):
        state.apply(Step(notes={"inbox": views}))
