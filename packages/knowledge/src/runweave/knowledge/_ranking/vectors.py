"""Embedding texts, and ranking by the cosine of their vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from runweave.model import Embedder, ProtocolError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "NDArray[np.float32]"


async def embed(embedder: Embedder, texts: Sequence[str], *, query: bool = False) -> Vectors:
    """Give a row of length 1 for each text. A query goes to `embed_queries`, if there is one."""
    import numpy as np  # slow to import

    method = getattr(embedder, "embed_queries", embedder.embed) if query else embedder.embed
    if len(given := await method(list(texts))) != len(texts):
        raise ProtocolError(f"The embedder gave {len(given)} vectors for {len(texts)} texts.")
    if len({len(vector) for vector in given}) != 1 or not len(given[0]):
        raise ProtocolError("The embedder's vectors are empty, or differ in length.")
    if not np.isfinite(vectors := np.array(given, "<f4")).all():
        raise ProtocolError("The embedder gave a vector with NaN or infinity in it.")
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    unit: Vectors = vectors / np.where(lengths > 0, lengths, np.float32(1))
    return unit


def nearest(
    vectors: Vectors, wanted: Vectors, limit: int, among: "NDArray[np.intp] | None" = None
) -> list[tuple[int, float]]:
    """Give the index and cosine of the nearest rows, best first, of all or of those `among`."""
    import numpy as np

    if among is None:
        scores = vectors @ wanted
    elif len(among) * 8 < len(vectors):  # copying rows costs more than multiplying them
        scores = vectors[among] @ wanted
    else:
        scores = (vectors @ wanted)[among]
    top = np.argpartition(-scores, limit)[:limit] if limit < len(scores) else np.arange(len(scores))
    top = top[np.argsort(-scores[top], kind="stable")]
    rows = top if among is None else among[top]
    return list(zip(rows.tolist(), scores[top].tolist(), strict=True))
