"""The few formulas behind reports and gates. Each gives the same bits on every machine."""

import math
from collections.abc import Sequence

_Z = 1.959963984540054  # the normal quantile that leaves 2.5% in each tail


def mean(values: Sequence[float]) -> float:
    """Return the average, whatever the order of the values, and 0 for none."""
    return math.fsum(values) / len(values) if values else 0.0


def wilson(p: float, n: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of a share `p` seen in `n` independent cases."""
    if n == 0:
        return 0.0, 1.0
    pull = _Z * _Z / n
    centre = (p + pull / 2) / (1 + pull)
    half = _Z * math.sqrt(p * (1 - p) / n + pull / (4 * n)) / (1 + pull)
    return max(centre - half, 0.0) if p > 0 else 0.0, min(centre + half, 1.0) if p < 1 else 1.0


def cases_needed(bound: float) -> int:
    """Return the fewest perfect cases whose interval lies above `bound`, which is under 1."""
    return math.ceil(_Z * _Z * bound / (1 - bound))


def nearest_rank(ordered: Sequence[float], percent: int) -> float:
    return ordered[-(-percent * len(ordered) // 100) - 1]


def sign_test(better: int, worse: int) -> float:
    """Return the chance of a split this uneven, either way, if each change were a coin toss."""
    n, k = better + worse, min(better, worse)
    if n - 2 * k <= 1:
        return 1.0
    term, tail = math.comb(n, k) / (1 << n), 0.0
    for i in range(k, -1, -1):
        tail += term
        term = term * i / (n - i + 1)
    return 2 * tail
