import asyncio
import itertools

import anyio
import pytest

from runweave import needs
from runweave.core import InvalidInput
from runweave.testkit import SweepFailed, crash_sweep
from tests.testkit.test_sweep import writer

pytestmark = pytest.mark.contract("E46")


async def gathered(work, names):
    await asyncio.gather(*map(work, names))


async def grouped(work, names):
    async with asyncio.TaskGroup() as group:
        for name in names:
            group.create_task(work(name))


async def in_anyio(work, names):
    async with anyio.create_task_group() as group:
        for name in names:
            group.start_soon(work, name)


def payroll(done, label, together=gathered, arrivals=None):
    """Pays three people, each under the label that `label(who, place of arrival)` gives."""
    pay = writer(done, "pay")

    @needs(pay)
    async def main(run):
        places = itertools.count()

        async def one(who):
            await asyncio.sleep(0)
            if arrivals is not None:
                arrivals.append(who)
            await pay.run({"what": who}, run=run, **label(who, next(places)))

        await together(one, "abc")

    return main


def by_person(who, place):
    return {"key": who}


@pytest.mark.parametrize("together", [gathered, grouped, in_anyio])
@pytest.mark.parametrize("label", ["key", "name"])
async def test_it_catches_labels_that_are_counted_in_order_of_arrival(label, together):
    program = payroll([], lambda who, place: {label: f"payment-{place}"}, together)
    assert (await crash_sweep(program, orders=0)).reordered == 0

    with pytest.raises(SweepFailed, match=r"write \d+ .* tasks in reverse order, ") as caught:
        await crash_sweep(program)
    assert caught.value.order == 1


async def test_a_sound_program_passes_in_orders_that_are_the_same_in_every_sweep():
    done, first, second = [], [], []
    for arrivals in (first, second):
        report = await crash_sweep(payroll(done, by_person, gathered, arrivals), actions=done)

    assert report.reordered == 2 * (report.completed + report.in_doubt) == 4 * report.writes
    assert first == second
    assert "cbacba" in "".join(first)


async def test_tasks_still_begin_in_the_order_in_which_they_were_made():
    pay = writer(done := [], "pay")

    @needs(pay)
    async def main(run):
        places = itertools.count()

        async def one(who):
            await pay.run({"what": who}, run=run, key=f"payment-{next(places)}")

        await gathered(one, "abc")

    assert (await crash_sweep(main, actions=done)).reordered


async def test_a_result_may_depend_on_the_order():
    pay = writer(done := [], "pay")

    @needs(pay)
    async def main(run):
        ended = []

        async def one(who):
            await pay.run({"what": who}, run=run, key=who)
            await asyncio.sleep(0)
            return who

        async def note(who):
            await asyncio.sleep(0)
            ended.append(who)

        await gathered(one, "abc")
        await gathered(note, "abc")
        return ended

    assert (await crash_sweep(main, actions=done)).reordered


async def test_it_catches_a_prize_that_goes_to_another_winner_as_well():
    pay = writer(done := [], "pay")

    @needs(pay)
    async def main(run):
        arrived = []

        async def enter(place):
            await asyncio.sleep(0)
            arrived.append(place)

        await gathered(enter, "12")
        await pay.run({"what": arrived[0]}, run=run, key=arrived[0])

    with pytest.raises(SweepFailed, match=r"reverse order, it did 3 things, and at most 2"):
        await crash_sweep(main, actions=done)


async def test_a_program_with_one_task_gets_no_further_trials():
    async def in_turn(work, names):
        for name in names:
            await work(name)

    assert (await crash_sweep(payroll([], by_person, in_turn))).reordered == 0


async def test_sweeps_share_a_loop_and_leave_its_task_factory_as_it_was():
    def factory(loop, coroutine, **options):
        return asyncio.Task(coroutine, loop=loop, **options)

    loop = asyncio.get_running_loop()
    loop.set_task_factory(factory)
    reports = await asyncio.gather(*(crash_sweep(payroll([], by_person), orders=n) for n in (1, 3)))

    assert reports[1].reordered == 3 * reports[0].reordered > 0
    assert loop.get_task_factory() is factory
    loop.set_task_factory(None)


async def test_a_negative_number_of_orders_is_refused():
    with pytest.raises(InvalidInput, match="`orders`"):
        await crash_sweep(payroll([], by_person), orders=-1)
