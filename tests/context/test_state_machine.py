"""After any edits, saves, crashes and merges, the incremental result equals a run from scratch."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from pydantic import BaseModel

from runweave.context import (
    AbsentConsume,
    Consume,
    Context,
    JoinConsume,
    MergeConflict,
    Runtime,
    SessionStore,
    context_hash,
    create_reactor,
    produce,
)
from runweave.core import Budget, MemoryStore
from runweave.testkit import Crash, CrashingStore


class Spend(BaseModel):
    shop: str
    amount: int


class Cap(BaseModel):
    amount: int


class Excess(BaseModel):
    shop: str
    by: int


class Shop(BaseModel):
    name: str


class Grade(BaseModel):
    severe: bool
    twins: int


class Sum(BaseModel):
    total: int


@produce(Excess, also_creates=Shop, derived=True)
async def check(call):
    spend, cap = call.trigger.data, call.context.get("cap")
    await asyncio.sleep(0)
    call.changes.create_once(Shop(name=spend.shop), f"shop:{spend.shop}")
    if (by := spend.amount - (cap.data.amount if cap else 2)) > 0:
        call.changes.create(Excess(shop=spend.shop, by=by)).link("at", f"shop:{spend.shop}")


@produce(Grade, derived=True)
def grade(call):
    twins = len(call.context.relations(call.trigger, "at"))
    twins += len(call.context.incoming(f"shop:{call.trigger.data.shop}", "at"))
    return Grade(severe=call.trigger.data.by > 2, twins=twins)


@produce(Sum, derived=True)
def total(call):
    if call.inputs:
        call.changes.create(Sum(total=sum(grade.data.twins for grade in call.inputs)), "total")


@produce(Sum, derived=True)
def by_shop(call):
    return Sum(total=sum(a.data.by for a in call.inputs if a.is_a(Excess)))


def shop(artifact):
    return artifact.data.name if artifact.is_a(Shop) else artifact.data.shop


REACTORS = [
    create_reactor("check", consumes=[Consume(Spend)], produces=[check]),
    create_reactor("grade", consumes=[Consume(Excess, lambda a: a.data.by > 1)], produces=[grade]),
    create_reactor(
        "total", consumes=[Consume.by_field(Grade, "severe", True, debounce=True)], produces=[total]
    ),
    create_reactor("by_shop", consumes=[JoinConsume(Shop, Excess, key=shop)], produces=[by_shop]),
    create_reactor("clean", consumes=[AbsentConsume(Shop, Excess, key=shop)], produces=[by_shop]),
]

ids = st.sampled_from(["a", "b", "c", "d"])
spends = st.builds(Spend, shop=st.sampled_from(["x", "y"]), amount=st.integers(0, 7))
edits = st.tuples(ids, st.none() | spends) | st.tuples(
    st.just("cap"), st.none() | st.builds(Cap, amount=st.integers(0, 4))
)


def edit(context, id, data):
    if data is None:
        context.delete(id)
    elif context.get(id):
        context.update(id, data)
    else:
        context.create(data, id)


def inputs(context):
    return {a.id: a.data for a in context.list_artifacts() if a.is_a((Spend, Cap))}


def observed(context):
    stale = [artifact.id for artifact in context.stale_artifacts()]
    versions = context_hash(context, versions=True)
    return versions, list(context.snapshot().items()), stale, context.pending_events()


class Audit(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.store = MemoryStore()
        self.expected = {}
        self.past = {0: {}}
        self.reopen()

    def teardown(self):
        try:
            self.run(1)
        finally:
            self.runner.close()

    def reopen(self, store=None):
        self.session = self.runner.run(SessionStore(store or self.store).open("s"))
        self.context = self.session.context

    def runtime(self, **options):
        return Runtime(self.context, REACTORS, session=self.session, **options)

    @rule(changes=st.lists(edits, min_size=1, max_size=3))
    def change(self, changes):
        for id, data in changes:
            edit(self.context, id, data)
            self.expected = {k: v for k, v in (self.expected | {id: data}).items() if v}
            self.past[self.context.version] = self.expected

    @rule(concurrency=st.sampled_from([1, 4]))
    def run(self, concurrency):
        assert (
            self.runner.run(self.runtime(max_concurrency=concurrency).run()).status == "completed"
        )
        scratch = Context()
        for id, data in sorted(self.expected.items()):
            scratch.create(data, id)
        self.runner.run(Runtime(scratch, REACTORS).run())
        assert self.context.snapshot() == scratch.snapshot()
        assert set(self.context.relations()) == set(scratch.relations())
        assert context_hash(self.context) == context_hash(scratch)
        assert not self.context.has_stale()

    @rule()
    def step(self):
        self.runner.run(self.runtime().step())

    @rule(runs=st.integers(0, 3))
    def run_out_of_budget(self, runs):
        budget = Budget(counters={"runweave.reactor_runs": runs})
        self.runner.run(self.runtime().run(budget=budget))

    @rule()
    def save_and_load(self):
        before = observed(self.context)
        self.runner.run(self.session.save())
        self.reopen()
        assert observed(self.context) == before
        assert observed(Context.from_dict(json.loads(json.dumps(self.context.to_dict())))) == before

    @rule(at=st.integers(1, 8), when=st.sampled_from(["before", "after"]))
    def crash(self, at, when):
        self.runner.run(self.session.save())
        self.reopen(CrashingStore(self.store, at=at, when=when))
        with suppress(Crash):
            self.runner.run(self.runtime().run())
        self.reopen()

    @rule(commits=st.integers(0, 3), versions=st.none() | st.integers(1, 2))
    def compact(self, commits, versions):
        before = observed(self.context)
        self.context.compact(keep_commits=commits, keep_versions=versions)
        assert observed(self.context) == before

    @rule(back=st.integers(0, 5))
    def checkout(self, back):
        version = self.context.version - min(back, len(self.context.history()))
        before = observed(self.context)
        assert observed(self.context.checkout(version)) == before
        self.past = {v: state for v, state in self.past.items() if v <= version}
        self.expected = self.past[max(self.past)]

    @rule(
        ours=st.lists(edits, max_size=2), theirs=st.lists(edits, max_size=3), run=st.integers(0, 3)
    )
    def branch_and_merge(self, ours, theirs, run):
        branch, base = self.context.branch(), self.expected
        self.change(ours)
        for id, data in theirs:
            if id not in dict(ours):
                edit(branch, id, data)
        if run & 1:
            self.runner.run(Runtime(branch, REACTORS).run())
        if run & 2:
            self.runner.run(self.runtime().run())
        branch = Context.from_dict(branch.to_dict())
        try:
            self.context.merge(branch)
        except MergeConflict as conflict:  # only results can collide: each side edits its own ids
            ids = {divergence.id for divergence in conflict.conflicts}
            assert not ids & {"a", "b", "c", "d", "cap"}
            self.context.merge(
                branch, resolutions={i: (a := branch.get(i)) and a.data for i in ids}
            )
        theirs = inputs(branch)
        changed = {id: theirs.get(id) for id in base | theirs if base.get(id) != theirs.get(id)}
        self.expected = {k: v for k, v in (self.expected | changed).items() if v}
        self.past[self.context.version] = self.expected

    @invariant()
    def no_input_is_lost(self):
        assert inputs(self.context) == self.expected


@pytest.mark.contract("C27", "C32")
def test_a_call_that_one_side_retired_and_the_other_made_again_is_settled_after_a_merge():
    audit = Audit()
    audit.change([("b", Spend(shop="x", amount=7))])
    audit.branch_and_merge([], [("b", Spend(shop="x", amount=2))], run=2)
    audit.branch_and_merge([("a", Spend(shop="x", amount=3))], [], run=3)
    audit.teardown()


def explore(examples):
    options = {"deadline": None, "derandomize": True, "suppress_health_check": list(HealthCheck)}
    options["phases"] = [Phase.generate]  # shrinking a failure would take minutes
    run_state_machine_as_test(
        Audit, settings=settings(max_examples=examples, stateful_step_count=20, **options)
    )


@pytest.mark.contract("C22", "C23", "C27", "C32", "C34", "C76", "X48")
def test_incremental_results_equal_a_run_from_scratch():
    explore(25)


@pytest.mark.slow
def test_they_stay_equal_over_many_more_histories():
    explore(300)
