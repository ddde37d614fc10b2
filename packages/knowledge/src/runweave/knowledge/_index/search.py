"""Fuses the rankings of one query into hits, and reranks them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from runweave.model import ProtocolError

from .._databases.protocol import Database
from .._ranking.fusion import DEPTH, exact_first, fuse
from .._ranking.vectors import Vectors
from .._ranking.words import is_code, query_terms
from .._values import Hit, Labels
from .scan import in_context

RERANKED = 30


class Reranker(Protocol):
    """Judges how well each text answers a query, more closely than a search can afford to."""

    async def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return one score for each text, in order, and higher for a better one."""


async def find(
    db: Database, query: str, vector: "Vectors | None", labels: Labels, limit: int
) -> list[Hit]:
    terms, depth = query_terms(query), max(limit, DEPTH)
    rankings = [await db.by_words(terms, labels, depth)] if terms else []
    if vector is not None:
        rankings.append(await db.by_vector(vector, labels, depth))
    codes = [term for term in terms if is_code(term)]
    exact = dict(await db.by_words(codes, labels, DEPTH)) if codes else {}
    scores = exact_first(fuse(rankings), exact)
    if not scores:
        return []
    lowest = sorted(scores.values(), reverse=True)[:limit][-1]
    found = await db.hits([row for row, score in scores.items() if score >= lowest])
    # Rows and labels are read in turn, and a sync may have relabelled a file between the two.
    allowed = (row for row, hit in found.items() if labels.items() <= hit.labels.items())
    order = sorted(allowed, key=lambda row: (-scores[row], found[row].path, row))
    return [replace(found[row], score=round(scores[row], 6)) for row in order[:limit]]


async def rerank(reranker: Reranker, query: str, hits: list[Hit]) -> list[Hit]:
    scores = await reranker.rerank(query, [in_context(hit) for hit in hits])
    if len(scores) != len(hits) or not all(map(math.isfinite, scores)):
        raise ProtocolError(f"The reranker must give a number for each of {len(hits)} texts.")
    scored = (replace(hit, score=float(score)) for hit, score in zip(hits, scores, strict=True))
    return sorted(scored, key=lambda hit: -hit.score)
