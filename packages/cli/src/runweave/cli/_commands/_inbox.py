"""`runweave inbox`, `answer` and `resolve`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from runweave import ops
from runweave.core import InboxItem, Store
from runweave.effect import Inbox
from runweave.ops import extend

from .._terminal._errors import UsageError, invalid_as_usage
from .._terminal._inbox_items import describe, headline, lead_up, results_needed
from .._terminal._output import one_line, say, say_json
from .._terminal._words import moment, times_between
from ._shared._command import DEFAULT_STORE, JsonFlag, StoreFlag, Switch, command, open_store
from ._shared._labels import AccountFilter, LabelFilter, ProgramFilter, parse_labels
from ._shared._replies import json_argument

_EDIT = """'{"amount": 20}'"""


@command("inbox", example="runweave inbox --store runs.db")
async def inbox(
    id: str | None = None,
    /,
    *,
    label: LabelFilter = (),
    account: AccountFilter = None,
    program: ProgramFilter = None,
    status: ops.RunStatus | None = None,
    newer_than: str | None = None,
    older_than: str | None = None,
    store: StoreFlag = DEFAULT_STORE,
    json: JsonFlag = False,
) -> None:
    """List all that waits for a person: approvals, questions and effects in doubt.

    Args:
        id: Show this item alone, in full and with what led up to it.
        status: Only of runs with this status.
        newer_than: Only items that arose within this age, such as 90m, 12h or 30d.
        older_than: Only items that have waited longer than this.
    """
    labels = parse_labels(label, account)
    after, before = times_between(newer_than, older_than)
    is_filtered = any((labels, account, program, status, after, before))
    if id is not None and is_filtered:
        raise UsageError("Give an item's id or filters, not both.")
    items, story, results = list[InboxItem](), list[str](), dict[str, str]()
    unused = store == DEFAULT_STORE and id is None and not Path(store).exists()
    if not unused:
        async with open_store(store) as opened:
            if id:
                items = [await Inbox(opened).get(id)]
                story = list(lead_up(await ops.brief(opened, items[0])))
            else:
                await extend.require_account(opened, account)
                page = await ops.list_inbox(
                    opened,
                    labels=labels,
                    account=account,
                    program=program,
                    status=status,
                    created_after=after,
                    created_before=before,
                )
                items = page.items
            results = {} if json else await results_needed(opened, items)
    if json:
        say_json([item.to_json() for item in items])
        return
    if not items and is_filtered:
        say("No item matches.")
    elif not items:
        say(f"Nothing waits: there is no store at {store} yet." if unused else "Nothing waits.")
    for number, item in enumerate(items):
        say("\n" * bool(number) + headline(item), style="bold")
        say("\n".join(describe(item, store, results, full=id is not None)))
    if story:
        say("\n" + "\n".join(story))


@command("answer", example="runweave answer ticket-77:3f9a1c02de yes")
async def answer(
    id: str,
    text: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    edit: Annotated[str | None, Parameter(metavar="JSON")] = None,
    note: str | None = None,
    store: StoreFlag = DEFAULT_STORE,
) -> None:
    """Answer an approval or a question. A worker takes it up, or else the run's next invocation.

    Args:
        id: The item's id, from `runweave inbox`.
        text: The answer. Only yes, y, approve, approved or true approves; other text refuses.
        edit: With yes, the arguments to change, as in '{"amount": 20}'.
        note: A remark to keep with the answer. No model sees it.
    """
    changes = None if edit is None else json_argument(edit, "--edit takes", _EDIT)
    if edit is not None and not isinstance(changes, dict):
        raise UsageError(f"--edit takes the arguments by name, such as {_EDIT}.")
    async with open_store(store) as opened:
        with invalid_as_usage("See `runweave resolve --help`." if edit is None else ""):
            receipt = await ops.answer(opened, id, text, edit=changes, note=note)
        action = receipt.decision.action
        verb, how = ("approved", " with your edit") if action == "edited" else (action, "")
        await _say_receipt(opened, store, receipt, f"{verb.capitalize()} {one_line(id)}{how}.")


async def _say_receipt(opened: Store, store: str, receipt: ops.Receipt, done: str) -> None:
    decision, successor = receipt.decision, receipt.successor
    if not receipt.is_new:
        done += f" It had been, by {one_line(decision.by)} at {moment(decision.time)}."
    if successor is None:
        return say(f"{done} {await extend.what_comes_next(opened, decision.item.execution_id)}")
    if not receipt.is_new:
        done = f"Already {decision.action}, by {one_line(decision.by)}, so nothing was stored."
    say(f"{done} A new one waits.\n\n{headline(successor)}")
    return say("\n".join(describe(successor, store, await results_needed(opened, [successor]))))


@command("resolve", example="runweave resolve ticket-77:3f9a1c02de --completed --output true")
async def resolve(
    id: str,
    /,
    *,
    completed: Switch = False,
    not_executed: Switch = False,
    failed: Switch = False,
    output: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    note: str | None = None,
    store: StoreFlag = DEFAULT_STORE,
) -> None:
    """Say what became of an effect that started but recorded no result.

    Args:
        id: The item's id, from `runweave inbox`.
        completed: It happened, and will not be repeated.
        not_executed: It did not happen, and will be tried again.
        failed: It failed, and will not be tried again.
        output: With --completed, the effect's result as text or JSON. Without it, the program
            gets no result.
        note: A remark to keep with the settlement.
    """
    if completed + not_executed + failed != 1:
        raise UsageError("Give exactly one of --completed, --not-executed and --failed.")
    if output is not None and output.lstrip().startswith(("{", "[", '"')):
        json_argument(output, "--output takes text or")
    outcome: Literal["completed", "not_executed", "failed"]
    outcome = "completed" if completed else "failed" if failed else "not_executed"
    async with open_store(store) as opened:
        with invalid_as_usage():
            result = await extend.read_result(opened, id, output or "")
            receipt = await ops.resolve(opened, id, outcome, output=result, note=note)
        await _say_receipt(opened, store, receipt, f"Resolved {one_line(id)}.")
