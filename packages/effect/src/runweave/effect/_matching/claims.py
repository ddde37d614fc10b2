"""Which stored calls this invocation has asked for again, and which it has not. No I/O."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from runweave.core import Run
from runweave.core.extend import Checkpoint, Execution

from .._basics.likeness import may_be_the_same, means_the_same, without_fresh_values
from .._basics.record import UNKNOWN_TASK, Call, ancestors_of, is_within
from .._basics.traits import is_write
from .._ledger.calls import Stored
from .._ledger.state import Ledger

Index = defaultdict[Hashable, dict[str, Call]]


@dataclass(slots=True, eq=False, repr=False)
class Claim:
    """A call that this invocation has made, with its path."""

    call: Call
    task: "asyncio.Task[Any] | None" = None
    """The task in which it failed, once it is released."""
    state: Literal["active", "done", "released"] = "active"
    """A released call did not finish, and leaves its address to its retry."""
    ask: int = 0
    """How often this invocation had asked for the call before."""
    same_as: Call | None = None
    """The stored call that a person said it is, though the two differ."""
    error: BaseException | None = None


_DONE = Claim(Call("", "", "unknown", None, ""), state="done")


class Claims:
    """The calls of one invocation, and indexes of the stored calls that are still unclaimed."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.held: dict[str, Claim] = {}
        self.asks: dict[str, int] = {}
        """By path, the `ask` of the latest claim."""
        self.released: dict[str, Claim] = {}
        self.interrupted: dict[str, Claim] = {}
        """The released calls, and those with only a key that did not finish either."""
        self.unclaimed: dict[str, Stored] = dict(ledger.calls.stored)
        self._by_owner: defaultdict[str, list[str]] = defaultdict(list)
        self._index: Index | None = None  # an agent that only reads its record never needs one

    def claim(self, claim: Claim) -> None:
        """Let a call hold its path, unless another that is under way does."""
        path = claim.call.path
        if (other := self.held.get(path)) is None:
            self._by_owner[owner_of(claim.call.scope)].append(path)
        elif other.state == "active":
            return
        self.held[path] = claim
        if self.interrupted:
            self.released.pop(path, None)
            self.interrupted.pop(path, None)
        if self.unclaimed:
            self.notice(path)

    def finish(self, claim: Claim) -> None:
        """Of a call that has returned, keep only that its path is taken. Arguments may be big."""
        call, claim.state = claim.call, "done"
        if self.held.get(call.path) is claim and call.kind != "child":
            self.held[call.path] = _DONE

    def notice(self, path: str) -> None:
        """Note that the program knows of the stored call at a path."""
        if (stored := self.unclaimed.pop(path, None)) is not None and self._index is not None:
            for key in self._keys(self.ledger.calls.describe(stored)):
                self._index[key].pop(path, None)

    def release(self, claim: Claim, error: BaseException) -> None:
        claim.state, claim.error = "released", error
        if claim.call.by_content:
            self.released[claim.call.path] = claim
        if claim.call.by_content or claim.call.name is None:
            self.interrupted[claim.call.path] = claim

    def reenter(self, path: str) -> list[str]:
        """Unclaim the calls of a run that starts again from its top, and give their paths."""
        paths = self._by_owner.pop(path, [])
        if active := [each for each in paths if self.held[each].state == "active"]:
            self._by_owner[path] = active
        ended = [each for each in paths if self.held[each].state != "active"]
        for each in ended:
            del self.held[each]
            self.asks.pop(each, None)
            self.released.pop(each, None)
            self.interrupted.pop(each, None)
            if (call := self.ledger.calls.at(each)) is not None:
                self.offer(call)
        return ended

    def offer(self, call: Call) -> None:
        """Add a stored call to the unclaimed ones."""
        self.unclaimed[call.path] = call
        if self._index is not None:
            for key in self._keys(call):
                self._index[key][call.path] = call

    def rescope(self, path: str, scope: str) -> None:
        """Move the calls that format 1 stored under an order-named run to that run's scope."""
        for call in self._unclaimed_calls() if self.ledger.has_format_1 else ():
            named = not call.by_content and call.key is None
            if call.scope == path and (named or call.task == UNKNOWN_TASK):
                self.notice(call.path)
                call.scope, call.by_content, call.task = scope, True, UNKNOWN_TASK
                self.offer(call)

    def equal_to(self, asked: Call, name: str | None) -> list[Call]:
        """Give the unclaimed calls with no label that have this content and name, oldest first."""
        where = "content", asked.scope, name, asked.capability
        found = {c.path: c for text in asked.inputs() for c in self._lookup(*where, text)}
        return list(found.values())

    def in_scope(self, scope: str) -> Iterable[Call]:
        """Give the unclaimed calls with no label that a run made."""
        return self._lookup("scope", scope) if self.unclaimed else ()

    def retry_of(self, asked: Call) -> list[Claim]:
        """Give the released claims of which this call could be the retry."""
        where, inputs = (asked.scope, asked.name, asked.capability), set(asked.inputs())
        return [
            claim
            for claim in self.released.values()
            if where == (claim.call.scope, claim.call.name, claim.call.capability)
            and not inputs.isdisjoint(claim.call.inputs())
        ]

    def candidates(self, asked: Call, run: Run) -> Iterator[Call]:
        """Give the unclaimed calls that did something and may be `asked`, newest first."""
        if not self.unclaimed:
            return
        seen, execution = set(), run.execution
        granted = {capability.id for capability in run.root.grant}
        for key in (("scope", asked.scope), ("key", asked.key), *self._input_keys(asked)):
            for stored in reversed(self._lookup(*key)):
                if (
                    stored.path not in seen
                    and self.had_effect(stored)
                    and may_be_the_same(stored, asked, granted, execution.was_unfinished)
                    and not self._is_hidden(stored, asked, execution)
                ):
                    seen.add(stored.path)
                    yield stored

    def writes_after_refusal(self, asked: Call) -> list[Call]:
        """Give the unclaimed writes made since this one last ended having done nothing."""
        ledger = self.ledger
        later: list[Call] = []
        records = ledger.effects if is_write(asked.kind, asked.effect) else []
        for stored in map(ledger.calls.of, reversed(records)):
            same = stored.capability == asked.capability and stored.key == asked.key
            if same and stored.scope == asked.scope and means_the_same(stored, asked):
                refused = stored.record is not None and stored.record.state == "abandoned"
                known = stored.waits or stored.path in ledger.failures
                return later if refused and not known else []
            if stored.path in self.unclaimed and ledger.may_have_acted(stored):
                later.append(stored)
        return []

    def had_effect(self, call: Call) -> bool:
        """Say whether a call wrote or asked, or the program went on from its failure."""
        ledger, path = self.ledger, call.path
        if call.kind not in ("child", "question") and not is_write(call.kind, call.effect):
            return False
        record = call.record
        return (
            (record is not None and record.state != "abandoned" and not record.resumable)
            or (call.kind == "child" and call.by_content)
            or ledger.may_have_acted(call)
            or path in ledger.active
            or path in ledger.questions
            or bool(ledger.failures.get(path))
        )

    def _is_hidden(self, stored: Call, asked: Call, execution: Execution) -> bool:
        """Say whether a stored call lies inside other work, which answers for it."""
        owner = owner_of(asked.scope)
        for above in sorted(ancestors_of(stored.path), key=len):
            if Checkpoint.is_open(execution, above) and owner != owner_of(stored.scope):
                return True
            if (call := self.ledger.calls.at(above)) is None:
                continue
            if self._may_have_given_up_its_work(call, owner):
                return False
            answers = not (call.by_content and above in self.unclaimed)
            if answers and not is_within(owner, above):
                return True
        return False

    def _may_have_given_up_its_work(self, child: Call, owner: str) -> bool:
        """Say whether a stored agent's or workflow's calls may now be made by the run `owner`.

        They may have moved to the run above it, or into work with another name and input.
        """
        if child.kind != "child" or child.path not in self.unclaimed:
            return False
        held = (claim.call.capability for claim in self.held.values())
        return owner == owner_of(child.scope) or (child.by_content and child.capability not in held)

    def _unclaimed_calls(self) -> list[Call]:
        return [self.ledger.calls.describe(stored) for stored in self.unclaimed.values()]

    def _lookup(self, *key: Hashable) -> list[Call]:
        if self._index is None:
            self._index = defaultdict(dict)
            for call in self._unclaimed_calls():
                self.offer(call)
        return list(self._index.get(key, {}).values())

    def _keys(self, call: Call) -> Iterable[tuple[Hashable, ...]]:
        if call.by_content:
            yield "scope", call.scope
            for text in call.inputs():
                yield "content", call.scope, call.name, call.capability, text
        if call.kind == "child" or is_write(call.kind, call.effect):
            yield from self._input_keys(call)
            if call.key is not None:
                yield "key", call.key

    def _input_keys(self, call: Call) -> Iterator[tuple[Hashable, ...]]:
        yield "input", without_fresh_values(call.input)
        if call.validated is not None:
            yield "input", without_fresh_values(call.validated)


def owner_of(scope: str) -> str:
    """Give the path of the nearest run at or above a scope that is not named by its order."""
    if "~" not in scope:
        return scope
    head, numbered, _ = f"{scope}/".partition("~/")
    return head.rpartition("/")[0] if numbered else scope
