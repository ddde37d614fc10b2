"""How a reader says where a file went wrong."""

from runweave.core import InvalidInput
from runweave.core.extend import Fact


class InvalidDataset(InvalidInput):
    """A line of a dataset file is not a case. `line` counts from 1, blank lines included."""

    line = Fact[int]("dataset.line")


class Position:
    """The line that a reader has reached, which any `InvalidInput` that it raises is about."""

    line = 1
