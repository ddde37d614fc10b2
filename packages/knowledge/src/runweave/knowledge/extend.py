"""The index's reading and ranking, for a source that searches without an index."""

from ._documents.encoding import detect_encoding
from ._documents.folder import is_hidden, walk
from ._documents.passages import spans
from ._documents.reading import FORMATTED, Reader
from ._documents.text import read_html
from ._index.spending import charge_embedding
from ._ranking.fts import rank_texts
from ._ranking.vectors import embed, nearest

__all__ = [
    "FORMATTED",
    "Reader",
    "charge_embedding",
    "detect_encoding",
    "embed",
    "is_hidden",
    "nearest",
    "rank_texts",
    "read_html",
    "spans",
    "walk",
]
