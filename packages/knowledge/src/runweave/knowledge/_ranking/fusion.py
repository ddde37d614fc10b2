"""Joins rankings. Those with no common scale are fused by reciprocal rank."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

Ranking = Sequence[tuple[int, float]]
"""Rows and their scores, best first."""

DEPTH = 100
_K = 60
_PHRASE_SHARE = 0.15  # what Metzler and Croft's sequential dependence model gives to neighbours


def with_phrases(words: Ranking, phrases: Ranking) -> Ranking:
    """Move up the rows in which the query's words stand together. Both scores are BM25's."""
    together = dict(phrases)
    mixed = (
        (row, (1 - _PHRASE_SHARE) * score + _PHRASE_SHARE * together.get(row, 0))
        for row, score in words
    )
    return sorted(mixed, key=lambda scored: -scored[1])


def fuse(rankings: Sequence[Ranking]) -> dict[int, float]:
    """Score each row, with 1 for a row that leads every ranking. Equal scores share a rank."""
    scores: dict[int, float] = defaultdict(float)
    filled = [ranking for ranking in rankings if ranking]
    for ranking in filled:
        ranks: dict[float, int] = {}
        for place, (row, score) in enumerate(ranking, 1):
            scores[row] += (_K + 1) / (_K + ranks.setdefault(score, place)) / len(filled)
    return scores


def exact_first(scores: Mapping[int, float], exact: Collection[int]) -> Mapping[int, float]:
    """Put the rows that have the query's code, such as E4711, before all that do not.

    A code that very many rows have tells nothing, and changes nothing.
    """
    if not 0 < len(exact) < DEPTH:
        return scores
    return {row: (scores.get(row, 0) + (row in exact)) / 2 for row in {*scores, *exact}}
