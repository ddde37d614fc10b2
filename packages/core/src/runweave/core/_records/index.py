"""Finds executions by label or account, with the listing of headers that every store has.

An execution has one empty stream for its account and one for each label:

    name   index:HASH:ID
    kind   run-index:HASH, or key-index:HASH for the execution of a store-wide key
    root   ID

So they are stored in its commits, and copied and deleted with it. Only the hash stands in names
and headers. The text is in the summary of `run:ID`. A stream with no root is listed likewise, as
`stream-index:HASH` with its name for ID.
"""

from collections.abc import Container, Iterator, Mapping

from .._storage.checksums import Chain
from .._storage.protocol import Append, Header
from .._values.json import JsonObject, digest


def index_kinds(of: str, account: str | None, labels: Mapping[str, str]) -> list[str]:
    """Give the kinds under which executions of the kind `of` with these marks are listed."""
    terms = [["label", key, value] for key, value in labels.items()]
    terms += [] if account is None else [["account", account]]
    return [f"{of}-index:{digest(term)[:32]}" for term in terms]


def index_appends(
    id: str, kinds: list[str], stored: Container[str] = (), *, summary: JsonObject | None = None
) -> Iterator[Append]:
    """Give the writes that list an execution under `kinds`, but for streams that are `stored`."""
    for kind in kinds:
        if (stream := f"index:{kind.partition(':')[2]}:{id}") not in stored:
            Chain(stream).seal(append := Append(stream, 0, kind=kind, root=id, summary=summary))
            yield append


def is_index(header: Header) -> bool:
    """Say whether a stream only lists its root under a label or an account."""
    return header.stream.startswith("index:") and "-index:" in (header.kind or "")
