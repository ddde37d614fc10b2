"""Ordinary programs, drawn at random as data. `interpreter.py` runs them.

A program is a tree of parts, and its leaves pay invoices. Every one of them is right as written:
whatever the timing, and whichever gateways refuse, it pays each invoice as often as `owed` says.
"""

import itertools
import random
import string
from collections import Counter
from dataclasses import dataclass, replace

PAYMENTS = {
    "pay": "one write",
    "loop": "several writes in turn",
    "twins": "two equal writes, in turn or at once",
    "quoted": "a read whose result is the write's amount",
    "chained": "a write whose receipt goes into the next",
    "ranked": "writes that go by the order in which reads end",
    "fallback": "another gateway if the first refuses",
    "other_tool": "another tool if the first refuses",
    "retry": "up to three attempts",
    "slow_read": "a default amount if a read outlasts `wait_for`",
    "slow_write": "another tool if the first hangs, before it acts, past `wait_for`",
    "approved": "a write that needs approval",
    "asked": "a question whose answer goes into the write",
    "asking_tool": "a tool that asks and then writes",
    "nested_tool": "a tool that calls a read and a write",
    "agent": "an agent that pays in each turn",
    "retried_agent": "up to three attempts at an agent",
    "delegation": "an agent that hands the work to another",
    "workflow": "a step, then a step and an agent in parallel",
}
GROUPS = ["sequence", "child", "gather", "gather_all", "task_group", "as_completed"]
GROUPS += ["semaphore", "queue"]
_INVOICES = {"loop": 3, "chained": 2, "ranked": 3, "agent": 2, "retried_agent": 2, "workflow": 3}
_FALLBACKS = {"fallback", "other_tool", "slow_read", "slow_write"}

EDITS = {
    "key added": {"key": "{}"},
    "key reworded": {"key": "invoice-{}"},
    "tool renamed": {"tool": "pay_invoice", "tool_id": "tool:pay_invoice"},
    "tool renamed, id kept": {"tool": "pay_invoice"},
    "agent renamed": {"agent": "cashier"},
    "workflow renamed": {"workflow": "payout"},
    "fresh id": {"fresh_ids": True},
}


@dataclass(frozen=True)
class Payment:
    how: str
    invoices: tuple[str, ...]
    labelled: bool = False
    """Whether its calls have names, and its agents and workflows ids."""


@dataclass(frozen=True)
class Group:
    how: str
    parts: tuple["Payment | Group", ...]


@dataclass(frozen=True)
class Code:
    """What an edit can change."""

    key: str | None = None
    tool: str = "pay"
    tool_id: str = "tool:pay"
    agent: str = "clerk"
    workflow: str = "billing"
    fresh_ids: bool = False


@dataclass(frozen=True)
class Program:
    seed: int
    body: Payment | Group
    code: Code = Code()
    edit: str | None = None
    """What is changed after the first crash."""

    @property
    def edited(self):
        return replace(self.code, **EDITS[self.edit]) if self.edit else self.code

    @property
    def steady(self):
        """Whether it asks for the same calls each time, so that nobody need match them by hand."""
        return not (self.edit or self.code.fresh_ids or self.has_lookalikes)

    @property
    def has_lookalikes(self):
        """Whether tasks that nothing tells apart make equal reads, and pay by what they get.

        Those are a queue's workers, and the tasks that `wait_for` makes before Python 3.12.
        """
        ways = Counter(payment.how for payment in payments(self.body))
        return ways["slow_read"] > 1 or (ways["quoted"] > 1 and "'queue'" in repr(self.body))

    @property
    def owed(self):
        return Counter(
            invoice
            for payment in payments(self.body)
            for invoice in payment.invoices * (2 if payment.how == "twins" else 1)
        )


def payments(part):
    return [part] if isinstance(part, Payment) else [p for q in part.parts for p in payments(q)]


def generate(seed, *, labelled=False):
    """Give the same program for the same seed. One in four is edited.

    One in five has some labels, and a few have fresh ids from the start. A `labelled` one has keys,
    names and ids everywhere, is never edited, and never goes on from a failure by another way.
    """
    chance = random.Random(seed)
    names = map("".join, itertools.product(string.ascii_lowercase, repeat=2))
    invoices = chance.choice([names, (f"A-{number}" for number in itertools.count(1))])
    labels = 1 if labelled else chance.choices([0, 0.5, 1], weights=[8, 1, 1])[0]
    ways = [how for how in [*PAYMENTS, "pay", "pay"] if not (labelled and how in _FALLBACKS)]

    def part(depth):
        if depth == 2 or (depth == 1 and chance.random() < 0.7):
            how = chance.choice(ways)
            own = tuple(itertools.islice(invoices, _INVOICES.get(how, 1)))
            return Payment(how, own, chance.random() < labels)
        size = chance.randint(2, 4 - depth)
        return Group(chance.choice(GROUPS), tuple(part(depth + 1) for _ in range(size)))

    body = part(0)
    edit = chance.choice([*EDITS]) if chance.random() < 0.25 and not labelled else None
    keyed = edit == "key reworded" or (labels == 1 and edit != "key added")
    fresh = not (edit or labels) and chance.random() < 0.1
    return Program(seed, body, Code(key="{}" if keyed else None, fresh_ids=fresh), edit)
