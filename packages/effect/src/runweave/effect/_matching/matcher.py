"""Finds a call's stored record, or gives it a new address. See "Finding a call's record".

Invariant: nothing is awaited between choosing a path and the caller's claiming it.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

import anyio

from runweave.core import IdempotencyConflict, Run
from runweave.core.extend import segment

from .._basics.errors import EffectInDoubt
from .._basics.likeness import in_series, is_alike, means_the_same
from .._basics.record import UNKNOWN_TASK, Call, ancestors_of
from .._basics.traits import is_write, traits_of
from .._ledger.writer import LedgerWriter
from .._replay.recording import Recording
from .caught import Caught
from .changed import Decisions, ask_about
from .claims import Claim, Claims
from .failures import chain_of
from .patience import Patience
from .tasks import Siblings, origin_of


class Matcher:
    _stalled: frozenset[str] = frozenset()  # unclaimed after a short wait
    _overdue: frozenset[str] = frozenset()  # unclaimed after the whole wait

    def __init__(self, ledger: LedgerWriter, claims: Claims) -> None:
        self._ledger, self._claims = ledger, claims
        self._named: dict[tuple[str, str], str] = {}  # by run id, in runs named by their order
        self._trusts_hints = True
        self._conflicts: list[tuple[BaseException, Callable[[], Exception], object]] = []
        self._stored = tuple(ledger.calls.stored.values())

    @cached_property
    def earlier(self) -> list[Call]:
        """The calls that earlier invocations stored."""
        return [self._ledger.calls.describe(stored) for stored in self._stored]

    @cached_property
    def patience(self) -> Patience:
        return Patience()

    @cached_property
    def _decisions(self) -> Decisions:
        return Decisions(self._ledger)

    @cached_property
    def _delay(self) -> float:
        return max((call.delay for call in self.earlier), default=0.0)

    def path_of(self, run: Run, name: str) -> str:
        """Give the path of what a run has named."""
        if (labels := self._ledger.calls.by_label) and (stored := labels.get((run.scope, name))):
            return stored.path
        return (self._named and self._named.get((run.id, name))) or run.below(name)

    def place(self, run: Run, call: Call) -> bool:
        """Give a call its path, unless it could be taken for another call and needs a `search`."""
        claims = self._claims
        if (
            claims.unclaimed
            or claims.interrupted
            or self._conflicts
            or call.key_from_input
            or self._ledger.has_format_1
        ):
            if not self._is_stored(run, call):
                return False
        elif call.name is not None and not call.by_content and run.scope == run.path:
            call.path = self.path_of(run, call.name)
            return True
        else:
            self._is_stored(run, call)
        self._settle_path(run, call)
        return True

    async def search(self, run: Run, claim: Claim, patience: float, caught: Caught) -> None:
        """Give a call its path. Raises `IdempotencyConflict` if it may be a stored call.

        If another task has stopped short of that call to wait, this one raises `Waiting` too.
        """
        try:
            while await self._wait(run, claim, patience, caught):
                if self._is_stored(run, claim.call):
                    break
        except asyncio.CancelledError as error:
            self.interrupted(run, claim.call, error)
            raise
        self._settle_path(run, claim.call)

    def _settle_path(self, run: Run, call: Call) -> None:
        call.path = call.path or self._new_path(run, call)
        if call.by_content and call.name is not None:
            self._named[run.id, call.name] = call.path

    def interrupted(self, run: Run, call: Call, error: asyncio.CancelledError) -> None:
        """Stop a fallback from writing if this call was cancelled before its record was found."""

        def conflict() -> IdempotencyConflict:
            if not call.path and (candidates := list(self._candidates(run, call))):
                return ask_about(self._ledger, call, candidates)
            return IdempotencyConflict(
                f"{call.subject!r} was cancelled while the resumed run looked for its record, so "
                "nothing is written in its place. Allow it a longer timeout, and run again."
            )

        self._conflicts.append((error, conflict, None))

    def _is_stored(self, run: Run, call: Call) -> bool:
        """Set the call's path if its label, or an exact match that needs no wait, gives one."""
        ledger, claims = self._ledger, self._claims
        if ledger.has_format_1 and self._fallbacks(run, call):
            return False
        if call.name is not None:
            path = self.path_of(run, call.name)
            known = ledger.calls.at(path)
            labelled = path in ledger.questions if known is None else not known.by_content
            if run.scope != run.path and not labelled and call.key is None:
                call.by_content = True
                call.path = self._named.get((run.id, call.name), "")
            elif known or labelled or path in claims.held or self._has_key(call):
                call.path = path
        elif call.key is not None:
            stored = ledger.calls.by_label.get(call.label or ())
            own = run.below(_keyed_place(call))
            if stored or own in ledger.questions or own in claims.held or self._has_key(call):
                call.path = stored.path if stored else own
        if call.by_content and not call.path:
            call.path = self._equal_record(call, strict=self._trusts_hints) or ""
        return bool(call.path)

    def _has_key(self, call: Call) -> bool:
        if call.key is None:
            return False
        if (record := self._ledger.by_key.get((call.capability, call.key))) is not None:
            self._claims.notice(self._ledger.calls.of(record).path)
        return record is not None

    def _equal_record(self, call: Call, *, strict: bool) -> str | None:
        """Choose among the records with equal content, preferring those of the calling task."""
        task, claims = asyncio.current_task(), self._claims
        retries = claims.retry_of(call) if claims.released else []
        stored = self._equals(call)
        preferred = (
            *(claim.call for claim in retries if claim.task is task),
            *(each for each in stored if each.task in (call.task, UNKNOWN_TASK)),
            *(each for each in stored if origin_of(each) == origin_of(call)),
            *(claim.call for claim in retries),
            *(() if strict and call.task is not None else stored),
        )
        return preferred[0].path if preferred else None

    def _equals(self, call: Call) -> list[Call]:
        """Give the unclaimed records with a call's content. A write that did nothing is none."""
        claims, writes = self._claims, is_write(call.kind, call.effect)
        equal = claims.equal_to(call, call.name) if claims.unclaimed else []
        return [each for each in equal if not writes or claims.had_effect(each)]

    async def _wait(self, run: Run, claim: Claim, patience: float, caught: Caught) -> bool:
        """Deal with a call that has no record of its own yet. Say whether to look again."""
        call, claims = claim.call, self._claims
        if call.by_content and (equal := self._equals(call)):
            # It seems to be another task's, which gets a moment to come for it.
            with anyio.move_on_after(patience / 10) as moment:
                await self._claimed(equal[0], patience)
            if moment.cancelled_caught or not patience:
                self._trusts_hints = False
            return True
        held_back = traits_of(call.kind).held_back and is_write(call.kind, call.effect)
        adopted = not self._fallbacks(run, call) and self._adopt(call)
        if adopted or not held_back or run.policy(Recording) is not None:
            return False
        self._refuse_in_place_of_another(call)
        if not claims.unclaimed and not call.key_from_input:
            return False
        if self._take_as_same(run, claim):
            return False
        siblings = Siblings() if self._stalled else None
        for stored in self._candidates(run, call):
            if siblings and stored.path in self._stalled and siblings.own(stored, call):
                continue
            alone = stored.task is None and call.task is None and stored.scope == call.scope
            if alone or stored.path in self._overdue or stored.path not in claims.unclaimed:
                waiting = None if alone or stored.task is None else caught.of_another_task()
                conflict = waiting or ask_about(self._ledger, call, [*self._candidates(run, call)])
                self._conflicts.append((conflict, partial(copy, conflict), asyncio.current_task()))
                raise conflict
            if stored.path not in self._stalled:
                if not await self._claimed(stored, patience / 10):
                    self._stalled |= {each.path for each in self._candidates(run, call)}
            elif not await self._claimed(stored, patience * 0.9 + self._delay):
                self._overdue |= {stored.path}
            return True
        return False

    async def _claimed(self, stored: Call, seconds: float) -> bool:
        """Wait until the program has come to a stored call, or to one that holds it."""
        unclaimed = self._claims.unclaimed
        paths = [path for path in (stored.path, *ancestors_of(stored.path)) if path in unclaimed]
        return await self.patience.until(
            lambda: not all(path in unclaimed for path in paths), stored.path, seconds
        )

    def _candidates(self, run: Run, call: Call) -> Iterator[Call]:
        if fallbacks := self._fallbacks(run, call):
            yield from fallbacks
            return
        rekeyed = self._under_another_key(call)
        if rekeyed is not None and in_series(rekeyed.key or "", call.key or ""):
            rekeyed = None
        others = (each for each in self._claims.candidates(call, run) if each is not rekeyed)
        for stored in chain([rekeyed] if rekeyed else [], others):
            if not self._decisions.says_new(stored, call):
                yield stored

    def _fallbacks(self, run: Run, call: Call) -> list[Call]:
        """Give the unclaimed writes that followed this call's refusal in format 1.

        That format did not store whether the program made them in the call's place.
        """
        ledger = self._ledger
        if not ledger.has_format_1 or run._checkpointed or run.policy(Recording) is not None:
            return []
        later = self._claims.writes_after_refusal(call)
        return [each for each in later if not self._decisions.says_new(each, call)]

    def _under_another_key(self, call: Call) -> Call | None:
        """Give the write with these arguments, if the rule that makes their key has changed."""
        if not call.key_from_input:
            return None
        found = (self._earlier_writes.get((call.capability, text)) for text in call.inputs())
        return next((each for each in found if each and each.key != call.key), None)

    @cached_property
    def _earlier_writes(self) -> dict[tuple[str, str], Call]:
        """The writes of earlier invocations, by capability and input."""
        writes = filter(self._ledger.may_have_acted, self.earlier)
        return {(call.capability, text): call for call in writes for text in call.inputs()}

    def _adopt(self, call: Call) -> bool:
        """Let a call take its record if it has gained a label, or is from format 1."""
        claims = self._claims
        if call.kind == "question":
            return False
        if call.by_content:
            old = (each for each in claims.in_scope(call.scope) if each.task == UNKNOWN_TASK)
            fits = (e for e in old if e.capability == call.capability and means_the_same(e, call))
            stored = next(fits, None) if call.arguments is not None else None
        else:
            stored = next(iter(claims.equal_to(call, None)), None) if claims.unclaimed else None
            keyless = self._under_another_key(call)
            if stored is None and keyless is not None and keyless.key is None:
                self._ledger.write_call(replace(call, path=keyless.path, name=None), keyless.record)
        if stored is not None:
            self._take(call, stored)
        return stored is not None

    def _take_as_same(self, run: Run, claim: Claim) -> bool:
        if not self._ledger.changes:
            return False
        for stored in reversed(list(self._candidates(run, claim.call))):
            if self._decisions.says_same(stored, claim.call):
                claim.same_as = stored
                self._take(claim.call, stored)
                return True
        return False

    def _take(self, call: Call, stored: Call) -> None:
        call.path, call.key_execution = stored.path, stored.key_execution
        if (call.label, call.capability) != (stored.label, stored.capability):
            self._claims.notice(stored.path)
            renamed = replace(call, input=stored.input, validated=stored.validated)
            self._ledger.write_call(renamed, stored.record)

    def _refuse_in_place_of_another(self, call: Call) -> None:
        """Stop a new write that seems to stand in for one that may have happened."""
        if not (self._conflicts or self._claims.interrupted):
            return
        handled, task = list(chain_of(sys.exception())), asyncio.current_task()
        for error, conflict, stopped in self._conflicts:
            if any(error is each for each in handled) or (stopped is task and call.by_content):
                raise conflict()
        for claim in self._claims.interrupted.values() if call.by_content or call.key else ():
            earlier = claim.call
            if earlier.capability != call.capability:
                continue
            unlabelled = earlier.by_content and call.by_content and earlier.scope == call.scope
            retries = (unlabelled or claim.task is task) and is_alike(earlier, call)
            if retries or any(claim.error is each for each in handled):
                self._raise_if_in_doubt(earlier)

    def _raise_if_in_doubt(self, call: Call) -> None:
        if (record := self._ledger.record_of(call)) is not None and record.state == "started":
            raise EffectInDoubt(self._ledger.doubt(record))
        if call.path in self._ledger.open_keys:
            raise IdempotencyConflict(
                f"{call.subject!r} may have happened under a store-wide key, so it is not tried "
                "under another. Settle it in the inbox, and run again."
            )

    def _new_path(self, run: Run, call: Call) -> str:
        if not call.by_content:
            return run.below(_keyed_place(call) if call.name is None else call.name)
        ledger, held = self._ledger, self._claims.held
        for idle in self._claims.equal_to(call, call.name) if self._claims.unclaimed else ():
            return idle.path
        if (recording := run.policy(Recording)) and (path := recording.path_for(call, held)):
            return path
        name = call.name or traits_of(call.kind).address or call.subject
        path = run.below(call.name or run.unique(name))
        while path in ledger.calls or path in held or path in ledger.questions:
            path = run.below(run.unique(name))
        return path


def _keyed_place(call: Call) -> str:
    return f"{segment(call.subject)}/{segment(call.key or '')}"
