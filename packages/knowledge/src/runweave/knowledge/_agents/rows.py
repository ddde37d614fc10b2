"""Notices an answer that joins what a table has in different rows.

The cells that an answer mentions are taken in its order, and cut into statements: a new one starts
where a column comes up again. Each statement must fit one row. Cells of one column that follow each
other are a list, as in "Paris and Rome allow 180 and 150", whose members are paired off.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from .._ranking.fts import texts_with
from .._ranking.words import query_terms, terms
from .figures import with_plain_numbers
from .tables import Rows, Table, is_figure

_ENOUGH_WORDS = 3  # of a long cell, for it to count as mentioned


class _Mention(NamedTuple):
    sentence: int
    column: int
    rows: frozenset[int]
    """The rows that it could be from."""


def mixes_rows(sentences: Sequence[str], table: Table) -> bool:
    """Say whether the sentences put together cells that no row of a table or list has together."""
    mentions = _mentions(sentences, table)
    return not _fit(_without_subject(mentions) if _is_about_one_thing(table.rows) else mentions)


def rows_named(sentences: Sequence[str], table: Table) -> list[set[int]]:
    """Give for each sentence the rows whose first cell it mentions, or else the last such."""
    named: list[set[int]] = [set() for _ in sentences]
    for mention in _mentions(sentences, table):
        if mention.column == 0:
            named[mention.sentence] |= mention.rows
    for at in range(1, len(named)):
        named[at] = named[at] or named[at - 1]
    return named


def _mentions(sentences: Sequence[str], table: Table) -> list[_Mention]:
    """List the cells that the sentences mention, by the words that tell rows apart."""
    rows, around = table.rows, with_plain_numbers(" ".join([table.title, *table.header]))
    places = [(n, column) for n, row in enumerate(rows) for column in range(len(row))]
    cells = [with_plain_numbers(rows[n][column]) for n, column in places]
    said = [telling_words(with_plain_numbers(sentence)) for sentence in sentences]
    holders = texts_with({word for words in said for word in words}, [*cells, around])
    mentions: list[_Mention] = []
    for number, words in enumerate(said):
        for word in words:
            found = frozenset(places[at][0] for at in holders[word] - {len(cells)})
            if len(cells) in holders[word] or len(found) in (0, len(rows)):
                continue
            shares = {at: sum(at in holders[other] for other in {*words}) for at in holders[word]}
            best = max(sorted(shares), key=lambda at: shares[at] / len(query_terms(cells[at])))
            needed = min(len(query_terms(cells[best])) / 2, _ENOUGH_WORDS)
            if word[0].isdigit() or shares[best] >= needed:
                mention = _Mention(number, places[best][1], found)
                if mentions and mentions[-1][:2] == mention[:2] and mentions[-1].rows & found:
                    mention = mention._replace(rows=mentions.pop().rows & found)  # the same cell
                mentions.append(mention)
    return mentions


def telling_words(sentence: str) -> list[str]:
    """Give a sentence's words in order, without the commonest."""
    telling = set(query_terms(sentence))
    return [word for word in terms(sentence) if word in telling]


def _is_about_one_thing(rows: Rows) -> bool:
    """Say whether a table lists properties, such as a name and a weight, and not things."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    kinds = {is_figure(row[-1]) for row in filled if row}
    return all(len(row) <= 2 for row in filled) and len(kinds) > 1


def _without_subject(mentions: list[_Mention]) -> list[_Mention]:
    """Leave out values that only say what is meant, as in "the X200's weight is 3 kg"."""
    names = [mention.rows for mention in mentions if mention.column == 0]
    paired = [m for m in mentions if m.column == 0 or any(m.rows & rows for rows in names)]
    values = [mention.rows for mention in paired if mention.column]
    return paired if all(any(name & rows for rows in values) for name in names) else mentions


def _fit(mentions: Sequence[_Mention]) -> bool:
    lists = [list(run) for _, run in groupby(mentions, lambda mention: mention[:2])]
    if all(map(_is_one_row, _statements(lists))):
        return True
    # In "180 in Paris, and Rome has 150", what looks like a list is none.
    apart = list(_statements([[mention] for mention in mentions]))
    return all(len(statement) > 1 and _is_one_row(statement) for statement in apart)


def _statements(lists: Sequence[list[_Mention]]) -> Iterator[list[list[_Mention]]]:
    """Cut before a column that comes up again, and before a sentence that has several columns."""
    statement: list[list[_Mention]] = []
    for _, group in groupby(lists, lambda members: members[0].sentence):
        for at, members in enumerate(sentence := list(group)):
            columns = {earlier[0].column for earlier in statement}
            if statement and (members[0].column in columns or (not at and len(sentence) > 1)):
                yield statement
                statement = []
            statement.append(members)
    if statement:
        yield statement


def _is_one_row(statement: Sequence[list[_Mention]]) -> bool:
    """Say whether the lists' first members share a row, and so on. A lone one goes with each."""
    return all(
        frozenset.intersection(*(members[min(n, len(members) - 1)].rows for members in statement))
        for n in range(max(map(len, statement)))
    )
