"""Whatever is edited, approved or interrupted while calls wait, each payment is made once."""

import asyncio
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from runweave.context import Consume, Runtime, SessionStore
from runweave.core import MemoryStore
from runweave.effect import Inbox, Recovery
from runweave.testkit import Crash, CrashingStore
from tests.context.models import LOOK, SEND, Item, Memo, Result, reactor, send


class Payments(RuleBasedStateMachine):
    """Each item is priced, and its price is paid in the currency of a memo once approved."""

    def __init__(self):
        super().__init__()
        self.wait = (runner := asyncio.Runner()).run
        self.runner, self.store = runner, MemoryStore()
        self.paid, self.approved = [], set()
        self.reactors = [
            reactor("price", self.price, derived=True, capabilities=[LOOK]),
            reactor("pay", self.pay, Consume(Result), Memo, derived=True, capabilities=[SEND]),
        ]
        self.reopen(self.store)

    async def price(self, call):
        await send(call.run, [], call.trigger.data.n, LOOK)
        call.changes.create(Result(n=call.trigger.data.n // 2), f"price:{call.trigger.id}")

    async def pay(self, call):
        currency = call.context.get("currency")
        bill = f"{call.trigger.id}={call.trigger.data.n}{currency.data.text if currency else ''}"
        await send(call.run, self.paid, bill, key=bill, approval=True)
        call.changes.create(Memo(text=bill), f"paid:{call.trigger.id}")

    def reopen(self, store):
        self.session = self.wait(SessionStore(store).open("s"))
        self.context = self.session.context

    def owed(self):
        unit = memo.data.text if (memo := self.context.get("currency")) else ""
        return {f"price:{a.id}={a.data.n // 2}{unit}" for a in self.context.list_artifacts(Item)}

    def turn(self, concurrency=1):
        runtime = Runtime(
            self.context, self.reactors, session=self.session, max_concurrency=concurrency
        )
        return self.wait(runtime.run(policies=[Recovery(retry_safe=True)]))

    @rule(id=st.sampled_from("ab"), n=st.none() | st.integers(0, 4))
    def edit(self, id, n):
        items = {a.id: a.data for a in self.context.list_artifacts(Item) if a.id != id}
        self.context.replace_all(Item, items if n is None else items | {id: Item(n=n)})

    @rule(unit=st.sampled_from(["$", "£"]))
    def change_currency(self, unit):
        self.context.create(Memo(text=unit), "currency").update(Memo(text=unit))

    @rule(concurrency=st.sampled_from([1, 3]))
    def run(self, concurrency):
        before, outcome = len(self.paid), self.turn(concurrency)
        assert set(self.paid[before:]) <= self.owed()
        listed = [item for item in self.wait(Inbox(self.store).items()) if item.kind == "approval"]
        assert {item.details["input"] for item in listed} <= self.owed()
        assert {item.id for item in listed} == {i.id for i in outcome.inbox if i.kind == "approval"}

    @rule(count=st.integers(1, 2))
    def answer(self, count):
        for item in self.wait((inbox := Inbox(self.store)).items())[:count]:
            if item.kind == "approval":
                self.approved.add(item.details["input"])
                self.wait(inbox.answer(item.id, "yes"))
            else:
                sent = item.details["input"] in self.paid
                self.wait(inbox.resolve(item.id, "completed" if sent else "not_executed"))

    @rule(at=st.integers(1, 8), when=st.sampled_from(["before", "after"]))
    def crash(self, at, when):
        self.wait(self.session.save())
        self.reopen(CrashingStore(self.store, at=at, when=when))
        with suppress(Crash):
            self.turn()
        self.reopen(self.store)

    @rule()
    def compact(self):
        self.context.compact(keep_commits=0, keep_versions=1)

    @invariant()
    def every_payment_was_approved_and_made_once(self):
        assert len(set(self.paid)) == len(self.paid)
        assert set(self.paid) <= self.approved

    def teardown(self):
        with self.runner:
            for _ in range(4):
                self.run(1)
                self.answer(None)
            assert (self.turn().status, self.wait(Inbox(self.store).items())) == ("completed", [])
            receipts = (a for a in self.context.list_artifacts(Memo) if a.id != "currency")
            assert {receipt.data.text for receipt in receipts} == self.owed() <= set(self.paid)
            self.every_payment_was_approved_and_made_once()


@pytest.mark.contract("C88", "C89", "C90")
@pytest.mark.parametrize("examples", [15, pytest.param(200, marks=pytest.mark.slow)])
def test_only_what_is_owed_now_is_asked_about_and_paid(examples):
    options = {"deadline": None, "derandomize": True, "suppress_health_check": list(HealthCheck)}
    options["phases"] = [Phase.generate]
    run_state_machine_as_test(
        Payments, settings=settings(max_examples=examples, stateful_step_count=25, **options)
    )
