"""Finds the calls that rest on something outside the context that has since changed."""

from collections.abc import Iterator, Mapping

from runweave.core import Run

from .._context.context import Context, graph_of
from .._log.records import Call, Query
from .._reactors.reactor import BoundReactor


def source_reads(
    context: Context, reactors: Mapping[str, BoundReactor]
) -> Iterator[tuple[Call, Query]]:
    """Give each read of a source that is still there, by a call that is still up to date."""
    state, sources = graph_of(context).state, context.resources.sources
    for call in list(state.calls.values()):
        if call.queries and call.slot not in state.dirty and call.reactor in reactors:
            for query in call.queries:
                if query[0] == "source" and hasattr(sources.get(query[1]), "read_has_changed"):
                    yield call, query


async def changed_sources(
    context: Context, reactors: Mapping[str, BoundReactor], run: Run
) -> dict[Call, Query]:
    """Ask the sources again, once for each read, with the grant of the reactor that made it."""
    answers, changed = dict[Query, bool](), dict[Call, Query]()
    for call, query in source_reads(context, reactors):
        if call not in changed and query not in answers:
            source, grant = context.resources.sources[query[1]], reactors[call.reactor].grant
            async with run.child(run.unique("sources"), grant=grant, quiet=True) as asking:
                answers[query] = await source.read_has_changed(*query[2:], asking)
        if answers.get(query):
            changed.setdefault(call, query)
    return changed
