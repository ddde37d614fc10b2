"""Fixtures for testing agents offline. pytest loads them once the testkit is installed."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from runweave import testkit
from runweave.core import MemoryStore, Run


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "runweave(grant=, budget=, timeout=, policies=): options of the `run` fixture"
    )


@pytest.fixture
def clock() -> testkit.ManualClock:
    """The clock of `store` and `run`, which moves only by `advance`."""
    return testkit.ManualClock()


@pytest.fixture
def store(clock: testkit.ManualClock) -> MemoryStore:
    """An empty store in memory."""
    return MemoryStore(clock=clock)


@pytest.fixture
def scripted_model() -> testkit.ScriptedModel:
    """A model with nothing queued yet."""
    return testkit.ScriptedModel()


@pytest.fixture
def run_scenario(
    request: pytest.FixtureRequest, store: MemoryStore, clock: testkit.ManualClock
) -> testkit.RunScenario:
    """The `run` fixture together with its journal."""
    marker = request.node.get_closest_marker("runweave")
    return testkit.RunScenario(store=store, clock=clock, **(marker.kwargs if marker else {}))


@pytest.fixture
def run(run_scenario: testkit.RunScenario) -> Run:
    """A root run on `store`, to enter with `async with`. The `runweave` marker sets its options."""
    return run_scenario.run


@pytest.fixture
def cassette() -> Iterator[Callable[..., testkit.Cassette]]:
    """Call it as you would `Cassette`, to get one that is open, and is verified after the test."""
    with ExitStack() as stack:

        def play(*exchanges: testkit.Exchange, **options: Any) -> testkit.Cassette:
            return stack.enter_context(testkit.Cassette(*exchanges, **options))

        yield play


@pytest.fixture
def crash_sweep() -> Callable[..., Awaitable[testkit.SweepReport]]:
    """`runweave.testkit.crash_sweep`."""
    return testkit.crash_sweep
