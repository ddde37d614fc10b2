"""Copying an execution as it was just before one of its effects or questions.

Every stream is cut at the commit that stored the point. No handler runs before its commit is
durable, so whatever began in that commit had not acted yet, and is left out, with its charge.
"""

from dataclasses import dataclass

from runweave.core import InvalidInput, JsonObject, NotFound, Store, Usage
from runweave.core.extend import Control, History, parsing
from runweave.core.store import Append

from .._basics.record import EffectRecord
from .._basics.traits import is_write
from .._ledger.state import KIND, Ledger, late_id, read_records, stream_of

_NOT_FORKED = ("job",)  # a request to run the original must not also run the copy
# What an attempt was charged, for entries from before they said so themselves.
_USUAL_CHARGES = {"model": {"turns": 1}, "tool": {"tool_calls": 1}}


@dataclass(frozen=True, slots=True)
class Fork:
    """A copy of an execution. Running the program under `id` continues it."""

    id: str
    at: str
    """The address in the original of the first thing that the copy has yet to do."""
    undone: tuple[EffectRecord, ...]
    """The original's writes from there on. The copy knows nothing of them, and may repeat them."""


async def fork(store: Store, id: str, *, at: str, to: str) -> Fork:
    """Copy an execution to the id `to`, as it was just before `at`. The original is only read.

    `at` is the address of a turn, call, step, question or wait, or a unique end of it, such as
    `turn-3`. A call with only a key is at `NAME/KEY`, and an agent or workflow stands for the first
    point in it. The copy has the usage, results and answers that preceded it, and asks anew for all
    other approvals. Raises `NotFound` for an unknown point, and `Conflict` if `to` is taken.
    """
    original, copy, stream = Ledger(id), Ledger(to), stream_of(id)
    original.load(entries := await read_records(store, id))
    original.load_replies((await Control.read(store, id)).entries)
    history = await History.read(store, id)  # last, so that it has the commit of every entry
    point = _point(original, entries, at)
    with parsing(f"The execution {id!r}"):
        commit = point["at"]
        copy.load(kept := _before(entries, commit))
        answers, refunds = _answers(original, copy), _refunds(original, entries, commit)
    effects = Append(stream_of(to), 0, kept, kind=KIND, root=to, status=copy.status)
    replaced = {stream: effects, stream_of(late_id(id)): None}
    await history.fork(
        to, commit, answers=answers, refunds=refunds, replaced=replaced, skip_kinds=_NOT_FORKED
    )
    known = {record.number for record in copy.effects if record.state != "abandoned"}
    undone = tuple(r for r in original.effects if r.number not in known and _wrote(r))
    return Fork(to, original.address(point["path"]), undone)


def _wrote(record: EffectRecord) -> bool:
    acts = is_write(record.kind, record.effect) and not record.resumable
    return acts and record.state in ("started", "completed")


def _point(ledger: Ledger, entries: list[JsonObject], at: str) -> JsonObject:
    firsts: dict[str, JsonObject] = {}
    places = {record.id: ledger.calls.of(record).path for record in ledger.effects}
    for entry in entries:
        if entry["t"] in ("started", "asked", "waiting") and "path" in entry:
            path = places[entry["id"]] if entry["t"] == "started" else entry["path"]
            firsts.setdefault(path, entry | {"path": path})
    within: dict[str, JsonObject] = {}
    for path, entry in firsts.items():
        while path := path.rpartition("/")[0]:
            within.setdefault(path, entry)
    points = within | firsts
    found = (
        [path for path in points if at in (path, ledger.address(path))]
        or [path for path in firsts if path.endswith(f"/{at}")]
        or [path for path in within if path.endswith(f"/{at}")]
    )
    if len(found) == 1:
        return points[found[0]]
    choices = found or list(firsts)
    named = ", ".join(choices[:12]) + (f" and {len(choices) - 12:,} more" if choices[12:] else "")
    if found:
        raise InvalidInput(f"{at!r} fits several points. Name one of: {named}.")
    advice = f"Name one of: {named}." if choices else "It has no effect or question yet."
    raise NotFound(f"{ledger.execution_id!r} has no point {at!r}. {advice}")


def _before(entries: list[JsonObject], commit: int) -> list[JsonObject]:
    """Give the entries up to a commit, less all that began in it."""
    kept = [entry for entry in entries if entry["at"] < commit]
    begun = sum("id" in entry for entry in kept)
    asked = {entry["path"] for entry in kept if entry["t"] in ("asked", "waiting")}
    called = {entry["path"] for entry in kept if entry["t"] == "called"}
    retried = set()
    for entry in (entry for entry in entries if entry["at"] == commit):
        if entry["t"] == "started":
            retried.add(entry.get("n"))
        elif entry["t"] in ("asked", "waiting"):
            asked.discard(entry["path"])
        elif entry["t"] == "called":
            if "execution" not in entry and entry.get("n", -1) < begun:
                called.add(entry["path"])
                kept.append(entry)
        elif entry["t"] in ("raised", "stands", "retried", "ended"):
            kept += [entry] if entry["t"] != "ended" or entry["path"] in called else []
        elif entry["path"] in asked if "path" in entry else entry["n"] < begun:
            kept += [] if entry.get("n", -1) in retried else [entry]
    return kept


def _answers(original: Ledger, copy: Ledger) -> list[JsonObject]:
    """Give the answers that had been taken up, under the copy's item ids."""
    taken = (question.item.id for question in copy.questions.values() if not question.open)
    return [
        original.replies[f"{original.execution_id}:{id.rpartition(':')[2]}"] | {"item": id}
        for id in taken
    ]


def _refunds(ledger: Ledger, entries: list[JsonObject], commit: int) -> dict[str, Usage]:
    """Give, by path, what was charged for the attempts that began in a commit."""
    by_id = {record.id: record for record in ledger.effects}
    refunds: dict[str, Usage] = {}
    for entry in entries:
        if entry["at"] == commit and entry["t"] == "started":
            record = by_id[entry["id"]] if "id" in entry else ledger.effects[entry["n"]]
            free = record.resumable and "id" not in entry
            charge = entry.get("charge", {} if free else _USUAL_CHARGES.get(record.kind, {}))
            path = ledger.calls.of(record).path
            refunds[path] = refunds.get(path, Usage()) + Usage.from_json(charge)
    return refunds
