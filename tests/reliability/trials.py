"""Takes a generated program through its crashes, and judges it by the bank's own file.

Time is simulated, so delays and timeouts cost nothing, a hang is seen at once, and a trial in
memory goes the same way every time.
"""

import asyncio
import json
import os
import random
import re
import selectors
import signal
from collections import Counter
from contextlib import asynccontextmanager, suppress
from unittest.mock import patch

from runweave import Inbox, MemoryStore, Recovery, RunweaveError, ToolError, execute
from runweave.core import IdempotencyConflict
from runweave.store_sqlite import SqliteStore
from runweave.testkit import Crash
from tests.reliability.abuse import child, hear
from tests.reliability.interpreter import Interpreter

ID = "job"
HANG = 1800  # simulated seconds for one invocation
STORMY = 4  # gateways and models fail in this many invocations, and then recover
INVOCATIONS = 60


class Loop(asyncio.SelectorEventLoop):
    """Skips to its next timer instead of waiting, unless a database is at work."""

    def __init__(self):
        self.now, self.at_work = 0.0, 0
        selector = selectors.DefaultSelector()
        wait = selector.select

        def skip(timeout):
            if self.at_work and timeout != 0:
                ready, timeout = wait(0.05), 0.001
            else:
                ready = wait(0 if timeout is not None else None)
            self.now += 0 if ready else timeout
            return ready

        selector.select = skip
        super().__init__(selector)
        self.set_exception_handler(lambda *_: None)  # `gather` leaves errors that nobody reads

    def time(self):
        return self.now


class Clock:
    """The running loop's time."""

    sleep = staticmethod(asyncio.sleep)

    def time(self):
        return 1.8e9 + self.monotonic()

    def monotonic(self):
        return asyncio.get_running_loop().time()

    def call_at(self, when, callback):
        return asyncio.get_running_loop().call_at(when, callback).cancel


class Bank:
    """The world outside the store: a file with a line for each thing that really happened."""

    def __init__(self, path, seed):
        self.path, self.seed = path, seed
        path.touch()

    def note(self, kind, *facts):
        with self.path.open("a") as file:
            file.write(json.dumps([kind, *facts]) + "\n")

    def notes(self, kind):
        lines = map(json.loads, self.path.read_text().splitlines())
        return [facts for found, *facts in lines if found == kind]

    def open(self, moment):
        """Begin an invocation, which has delays and mishaps of its own."""
        self.note("invocation")
        number = len(self.notes("invocation"))
        self.chance, self.stormy = random.Random(f"{self.seed}/{number}"), number <= STORMY
        self.moment = moment

    def mishap(self, likelihood):
        return self.stormy and self.chance.random() < likelihood

    async def delay(self):
        await asyncio.sleep(self.chance.choice([0, 0.001, 0.01, 0.05]) * self.chance.random())

    async def quote(self, topic):
        await (asyncio.sleep(60) if topic == "slow" and self.mishap(0.5) else self.delay())
        self.moment()
        return str(self.chance.randrange(10_000))

    async def pay(self, invoice, via, reference=None):
        await self.delay()
        if via == "slow" and self.mishap(0.5):
            await asyncio.sleep(60)
        if self.mishap({"flaky": 0.5, "main": 0.05}.get(via, 0)):
            raise ToolError("Connection refused.", retry="safe")
        if self.mishap(0.02):
            raise ConnectionResetError("The request was lost.")
        self.moment()
        receipt = f"receipt {self.chance.randrange(10_000)}"
        self.note("paid", invoice, via, reference, receipt)
        self.moment()
        await self.delay()
        if self.mishap(0.02):
            raise ConnectionResetError("The reply was lost.")
        return receipt

    def receipt(self, item):
        """Look up the payment that is in doubt, as its operator would."""
        asked = item.details["input"] if item.details["kind"] == "tool" else {}
        gateway = {"wire": "wire", "settle": "steady"}.get(item.subject, asked.get("via", "main"))
        wanted = [asked.get("invoice", asked.get("bill")), gateway]
        for *payment, reference, receipt in self.notes("paid"):
            if payment == wanted and reference in (None, item.address):
                return receipt
        return None


class Process:
    """The store as one process sees it. That dies at its `fuse`-th write, read or payment."""

    def __init__(self, store, fuse=None, real=False):
        self.store, self.fuse, self.real = store, fuse, real
        self.moments = 0

    @property
    def dead(self):
        return self.fuse is not None and self.moments > self.fuse

    def moment(self):
        self.moments += 1
        self._live()

    def _live(self):
        if self.dead and self.real:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.dead:
            raise Crash("The process has died.")

    async def append(self, appends, *, lease=None):
        self.moment()
        await self.__getattr__("append")(appends, lease=lease)
        self.moment()

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self._live()
            async with at_work():
                return await getattr(self.store, name)(*arguments, **options)

        return call if callable(found := getattr(self.store, name)) else found


@asynccontextmanager
async def at_work():
    loop = asyncio.get_running_loop()
    loop.at_work += 1
    try:
        yield
    finally:
        loop.at_work -= 1


async def invoke(program, code, bank, process):
    """Run the program once, and give its outcome or the errors that ended it."""
    bank.open(process.moment)
    app, others = Interpreter(code, bank), asyncio.all_tasks()
    policies = [Recovery(retry_safe=True, retry_models=True)] if program.seed % 4 else []
    try:
        async with asyncio.timeout(HANG) as limit:
            return await execute(
                lambda run: app.run(program.body, run),
                store=process,
                id=ID,
                grant=app.grant,
                policies=policies,
                clock=Clock(),
            )
    except (Exception, asyncio.CancelledError) as error:
        assert process.dead or not limit.expired(), "it hangs"
        return causes(error)
    finally:
        for task in (left := asyncio.all_tasks() - others):  # as the end of a process does
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)


def causes(error):
    inner = error.exceptions if isinstance(error, ExceptionGroup) else [error.__cause__]
    return [error, *(cause for each in inner if each for cause in causes(each))]


async def operate(program, code, bank, process):
    """Run it again and again, answering its inbox truthfully, until it ends, stops or dies."""
    inbox = Inbox(Process(process.store))
    for _ in range(INVOCATIONS):
        ending = await invoke(program, code, bank, process)
        if process.dead:
            return "died"
        items = await inbox.items(ID)
        errors = ending if isinstance(ending, list) else []
        bank.note("ended", repr(errors or ending.status))
        if errors and not any(isinstance(error, RunweaveError) for error in errors):
            return f"raised: {errors}"
        stops = [error for error in errors if isinstance(error, IdempotencyConflict)]
        stops += [error for error in errors if "Resume it with the old workflow" in str(error)]
        matches = [item.prompt for item in items if asks_for_a_match(item)]
        if (stops and not matches) or (matches and program.steady):
            return f"stopped: {[*stops, *matches][0]}"
        for item in items:
            bank.note("replied", item.kind, item.address, await reply(inbox, item, program, bank))
        if not errors and ending.status == "completed":
            return "completed"
    return f"never finished: {ending}"


def asks_for_a_match(item):
    return item.subject == "changed_call"


async def reply(inbox, item, program, bank):
    """Deal with an item from what it shows and what the bank knows, and give the reply."""
    if item.kind == "in_doubt":
        if receipt := bank.receipt(item):
            await inbox.resolve(item.id, "completed", output=receipt, by="operator")
        else:
            await inbox.resolve(item.id, "not_executed", by="operator")
        return receipt
    answer = "yes"
    if asks_for_a_match(item):  # two calls are the same work if both name the same invoices
        inputs = [item.details[call]["input"] for call in ("was", "now")]
        named = Counter(re.findall(r'[^\s"]+', json.dumps(inputs)))
        same = not item.details["differs"] or any(named[each] > 1 for each in program.owed)
        answer = "same" if same else "new"
    await inbox.answer(item.id, answer, by="operator")
    return answer


def simulate(work):
    loop = Loop()
    with asyncio.Runner(loop_factory=lambda: loop) as runner, patch("time.monotonic", loop.time):
        return runner.run(work)


def lives(program, folder):
    """Give each process's code and fuse: one to three that die, and then one that does not."""

    async def rehearse():
        process = Process(MemoryStore(clock=Clock()))
        with suppress(AssertionError):  # the trial meets it again
            await operate(program, program.code, Bank(folder / "rehearsal", program.seed), process)
        return process.moments

    chance, moments = random.Random(f"crashes/{program.seed}"), simulate(rehearse())
    later = [chance.randrange(moments // 2) for _ in range(chance.choice([0, 0, 1, 2]))]
    first = (program.code, chance.randrange(moments))
    return [first, *((program.edited, fuse) for fuse in [*later, None])]


def in_memory(program, bank, lives):
    async def work():
        store = MemoryStore(clock=Clock())
        for code, fuse in lives:
            ending = await operate(program, code, bank, Process(store, fuse))
            bank.note("process", ending)
            await asyncio.sleep(60)  # its lease lapses

    simulate(work())


def with_kills(program, bank, lives):
    for code, fuse in lives:
        with child(_live_on_disk, program, code, bank, fuse) as (process, pipe):
            ending = hear(pipe)
            process.join()
            assert process.exitcode == (0 if ending else -signal.SIGKILL), "see its stderr"
            bank.note("process", ending or "died")


def _live_on_disk(pipe, program, code, bank, fuse):
    async def work():
        loop = asyncio.get_running_loop()
        async with at_work(), SqliteStore(bank.path.with_name("runs.db")) as store:
            loop.at_work -= 1
            try:
                return await operate(program, code, bank, Process(store, fuse, real=True))
            finally:
                loop.at_work += 1

    pipe.send(simulate(work()))


def trial(program, folder, how=in_memory):
    """Give counts of what happened, or raise `AssertionError` with the promise that was broken."""
    bank = Bank(folder / "bank", program.seed)
    how(program, bank, lives(program, folder))

    endings = [ending for [ending] in bank.notes("process")]
    paid = Counter(invoice for invoice, *_ in bank.notes("paid"))
    assert not paid - program.owed, f"paid twice: {[*(paid - program.owed)]}"
    stops = [ending for ending in endings if ending not in ("died", "completed")]
    assert program.edit or not stops, f"unchanged, it {stops[0]}"
    if endings[-1] == "completed":
        assert paid == program.owed, f"unpaid: {[*(program.owed - paid)]}"
    else:
        says_how = any(word in endings[-1].lower() for word in ("restore", "answer", "resume it"))
        assert endings[-1].startswith("stopped") and says_how, f"edited, it {endings[-1]}"
    ending = "completed" if endings[-1] == "completed" else "stopped"
    return Counter(
        {
            f"{'edited' if program.edit else 'unchanged'} and {ending}": 1,
            "crashes": endings.count("died"),
            "payments": paid.total(),
            "calls matched by hand": sum(r[-1] in ("same", "new") for r in bank.notes("replied")),
            "doubts settled": sum(kind == "in_doubt" for kind, *_ in bank.notes("replied")),
        }
    )
