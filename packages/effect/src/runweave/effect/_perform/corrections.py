"""Matches a call with what earlier work did, when a `Recomputation` policy is in force.

A key that is used again with other arguments gets revisions: `order-7`, then `order-7~2`. A call
with no key takes over the earlier record, by storing its own path as a new label for it.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace

from runweave.core import Run, Waiting

from .._basics.likeness import differences, means_the_same
from .._basics.record import Call, EffectRecord, ancestors_of, is_within
from .._basics.recovery import Recomputation
from .._basics.traits import is_write, traits_of
from .._inbox.questions import consult
from .._ledger.writer import LedgerWriter
from .._matching.changed import ask_about_correction, choice_about_correction
from .._matching.claims import Claim
from .._replay.recording import Recording


class _Index:
    """The numbers of a ledger's effects: writes by each path above them, model calls by request."""

    def __init__(self) -> None:
        self.writes: defaultdict[str, list[int]] = defaultdict(list)
        self.requests: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._counted = 0

    @classmethod
    def of(cls, ledger: LedgerWriter) -> "_Index":
        index: _Index = ledger.execution.shared.setdefault(cls, cls())
        for record in ledger.effects[index._counted :]:
            if not traits_of(record.kind).may_write:
                index.requests[record.capability, str(record.input)].append(record.number)
            elif is_write(record.kind, record.effect) and not record.resumable:
                for path in (record.path, *ancestors_of(record.path)):
                    index.writes[path].append(record.number)
        index._counted = len(ledger.effects)
        return index


@dataclass(slots=True, eq=False, repr=False)
class Corrector:
    """Points one claim at the record that stands for it, or lets it be a new call."""

    run: Run
    policy: Recomputation
    claim: Claim
    own: LedgerWriter
    ledger: LedgerWriter
    """Where the call's record is kept, which is not `own` for a store-wide key."""
    recover: Callable[[EffectRecord], Awaitable[None]]
    """Settles an earlier attempt that recorded no result, or raises `EffectInDoubt`."""

    async def match(self) -> None:
        """Raises `Waiting` if a person has yet to say whether a changed write is to be made."""
        call = self.claim.call
        if call.key is not None and (call.capability, call.key) in self.ledger.by_key:
            await self._match_revision(call.key)
        elif self.ledger.record_of(call) is not None or self.ledger is not self.own:
            return
        elif not traits_of(call.kind).may_write and self.policy.reuse_replies:
            self._reuse_reply()
        elif traits_of(call.kind).held_back and is_write(call.kind, call.effect):
            await self._match_write()

    async def _match_revision(self, first: str) -> None:
        call, ledger, revisions = self.claim.call, self.ledger, dict[str, Call]()
        key = first
        while (record := ledger.by_key.get((call.capability, key))) is not None:
            revisions[key] = ledger.calls.of(record)
            key = f"{first}~{len(revisions) + 1}"
        equal = [each for each, stored in revisions.items() if means_the_same(stored, call)]
        if resumed := [each for each in equal if revisions[each].path == call.path]:
            call.key = resumed[-1]
            return
        for each, stored in reversed(revisions.items()):
            if each in equal:
                call.key = each
                return
            if await self._has_acted(stored):
                if await self._is_same(stored):
                    call.key, self.claim.same_as = each, stored
                    return
                break
        call.key = key

    def _reuse_reply(self) -> None:
        call = self.claim.call
        numbers = _Index.of(self.own).requests.get((call.capability, str(call.input)), ())
        for stored in self._unused(numbers):
            if stored.record is not None and stored.record.state == "completed":
                return self.own.write_call(call, stored.record)
        return None

    async def _match_write(self) -> None:
        """Find the earlier write with no key that this one may be. This one may have gained one."""
        call, policy, own = self.claim.call, self.policy, self.own
        writes = _Index.of(own).writes if policy.earlier else {}
        numbers = [number for path in policy.earlier for number in writes.get(path, ())]
        granted = {capability.id for capability in self.run.root.grant}
        alike = [
            stored
            for stored in self._unused(numbers)
            if stored.key is None
            and (
                stored.capability == call.capability
                or (stored.capability not in granted and means_the_same(stored, call))  # renamed?
            )
        ]
        alike.reverse()  # of those that are equally near, the latest comes first
        for stored in sorted(alike, key=lambda each: len(differences(each, call))):
            if await self._has_acted(stored):
                assert stored.record is not None
                made = replace(stored, input=stored.record.input, validated=None)
                equal = means_the_same(stored, call) or means_the_same(made, call)
                if (equal and stored.capability == call.capability) or await self._is_same(made):
                    own.write_call(call, stored.record)
                return

    def _unused(self, numbers: Iterable[int]) -> list[Call]:
        records = (self.own.effects[number] for number in numbers)
        free = (r for r in records if r.id not in self.policy.used and not self._is_own(r))
        return [self.own.calls.of(record) for record in free]

    def _is_own(self, record: EffectRecord) -> bool:
        return is_within(record.path, self.policy.path)

    async def _has_acted(self, stored: Call) -> bool:
        if (record := stored.record) is not None and record.state == "started":
            await self.recover(record)
        return self.ledger.may_have_acted(stored)

    async def _is_same(self, stored: Call) -> bool:
        return await is_same(self.run, self.own, stored, self.claim.call)


async def is_same(run: Run, own: LedgerWriter, stored: Call, call: Call) -> bool:
    """Say whether a person takes a stored write for this one. Raises `Waiting` until one has."""
    await own.execution.refresh()
    own.load_replies(own.execution.control)
    if (choice := choice_about_correction(own, stored, call)) is None:
        path = ask_about_correction(own, stored, call)
        if run.policy(Recording) is not None:
            await consult(run, own, path)
        if (choice := choice_about_correction(own, stored, call)) is None:
            raise Waiting([own.questions[path].item])
    return choice == "same"
