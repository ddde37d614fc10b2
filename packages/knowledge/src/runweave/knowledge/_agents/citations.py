"""Checks an answer's citations against the passages that were retrieved."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from runweave.agent import Policy, Turn
from runweave.core.extend import require_count
from runweave.model import Message, Response, ToolResult
from runweave.tool import Tool

from .._errors import UnsupportedAnswer
from .._ranking.fts import texts_with, word_shares
from .._ranking.words import query_terms, terms
from .._values import Hit
from .answer_forms import DONT_KNOW, ID, SENTENCE_END, admission, is_admission, is_of_type, prose
from .columns import mixes_columns
from .courtesy import claim_in
from .figures import numbers, with_plain_numbers
from .other_results import OtherResults, exchange, results_in_transcript, results_in_turn
from .rows import mixes_rows
from .search_tool import NAME, is_search_tool, retrieved
from .tables import tables_in

_CITATION = re.compile(r"[\[【［][^\[\]【】［］]*?\b[0-9a-f]{12}\b[^\[\]【】［］]*[\]】］]")
_NOT_IN_A_PLACE = re.compile(rf"[\[\]【】［］]|{ID.pattern}")
_LIST_NUMBER = re.compile(r"^\s*\d+[.)]\s", re.MULTILINE)
_SHORTEST_CLAIM = 3  # words; "Yes." and "According to the handbook:" claim nothing
_REFUSED = "runweave.uncited"

Searches = Iterable[Tool[Any] | str]


@dataclass(frozen=True, slots=True)
class CitedAnswer:
    """An answer, and the passages and tool results that it rests on."""

    text: str
    """The answer with each id spelt out, as in `[travel.pdf, page 3]`, or else `DONT_KNOW`."""
    citations: tuple[Hit, ...]
    problem: str | None
    """Why the answer was not accepted, if it was not."""
    results: tuple[ToolResult, ...] = ()
    """The results of other tools that have words or numbers of it which its passages lack."""

    @property
    def verified(self) -> bool:
        """Whether its numbers and words are in retrieved passages that it cites, or in results."""
        return self.problem is None


def check_citations(
    answer: str, passages: Iterable[Hit], *, min_overlap: float = 0.4
) -> CitedAnswer:
    """Check an answer that cites passages by id, as in `130 EUR [3fa9c2e01b7d]`.

    It must cite at least one, and only from `passages`. Those must have each of its numbers, and a
    share `min_overlap` of each sentence's words, courtesies aside. What it takes from a table must
    stand in one row, and a number in the column that it names. This catches invented sources,
    figures and topics. It does not catch a passage that is misread, as by dropping a "not".
    """
    return _check(answer, passages, min_overlap, OtherResults())


def _check(
    answer: str, passages: Iterable[Hit], min_overlap: float, others: OtherResults, named: str = ""
) -> CitedAnswer:
    """Check an answer that may also rest on `others`. If typed, it is `named` with its fields."""
    known = {hit.id: hit for hit in passages}
    ids = dict.fromkeys(ID.findall(" ".join(_CITATION.findall(answer))))
    if unknown := [id for id in ids if id not in known]:
        return CitedAnswer(DONT_KNOW, (), f"no search gave the passage [{unknown[0]}]")
    cited = tuple(known[id] for id in ids)
    text = _without_citations(answer, cited)
    results = _results_behind(text, cited, others)
    problem = _unsupported(text, cited, min_overlap, others.text)
    if not cited and (problem or not results or is_admission(answer)):
        return CitedAnswer(DONT_KNOW, (), "it cites no passage")
    if problem := problem or _misread(text, _without_citations(named, cited), cited, others.text):
        return CitedAnswer(DONT_KNOW, (), problem)

    def spelt_out(found: re.Match[str]) -> str:
        return f"[{'; '.join(known[id].citation for id in ID.findall(found[0]))}]"

    return CitedAnswer(_CITATION.sub(spelt_out, answer), cited, None, results)


def _without_citations(text: str, cited: Sequence[Hit]) -> str:
    # A model may spell a citation out, and a file's name or line is no figure.
    text = _CITATION.sub("", text)
    for name in (name for hit in cited for name in (hit.citation, hit.path)):
        text = text.replace(name, "")
    return _LIST_NUMBER.sub("", text)


def _claims(text: str) -> list[str]:
    return [claim_in(sentence) for sentence in SENTENCE_END.split(text) if sentence.strip()]


def _results_behind(
    text: str, cited: Sequence[Hit], others: OtherResults
) -> tuple[ToolResult, ...]:
    """Give the results that have words which the passages lack, and a write that is reported."""
    if not others.said:
        return ()
    texts = [*(said for _, said in others.said), "\n".join(hit.text for hit in cited)]
    words = query_terms(with_plain_numbers(text))
    holders = texts_with(words, [*map(with_plain_numbers, texts)]).values()
    used = {at for found in holders if len(others.said) not in found for at in found}
    results = [others.said[at][0] for at in sorted(used)]
    results += [others.last_write] if others.last_write and not cited else []
    return tuple({id(result): result for result in results}.values())


def _unsupported(text: str, cited: Sequence[Hit], min_overlap: float, results: str) -> str | None:
    """Say why passages and other tools' results do not support a text, if they do not."""
    stated = "\n".join(f"{hit.section}\n{hit.text}" for hit in cited)
    if numbers(text) - numbers(stated) - numbers(results):
        return "it has a number that its passages do not"
    support = ["\n".join([*(f"{hit.citation}\n{hit.text}" for hit in cited), results])]
    for number, claim in enumerate(claims := _claims(text), 1):
        is_claim = len(query_terms(claim)) >= _SHORTEST_CLAIM
        if is_claim and word_shares(claim, support)[0] < min_overlap:
            return f"too few of the words of its sentence {number} are in its passages"
    if word_shares(" ".join(claims), support)[0] < min_overlap:
        return "too few of its words are in its passages"
    return None


def _misread(text: str, named: str, cited: Sequence[Hit], results: str) -> str | None:
    """Say how a text misreads a table of the passages, if it does."""
    tables = [*tables_in(cited)]
    if any(mixes_rows(_claims(text), table) for table in tables):
        return "it joins what a table has in different rows"
    lines = [line for hit in cited for line in hit.text.split("\n")]
    for table in tables:
        own = [numbers(" ".join(row)) for row in table.rows]
        elsewhere = numbers(results).union(*(n for n in map(numbers, lines) if n not in own))
        if mixes_columns(_claims(named or text), table, elsewhere):
            return "it takes a number from another column of a table than the one that it names"
    return None


def _is_small_talk(text: str) -> bool:
    sentences = SENTENCE_END.split(text)
    return not numbers(text) and not any(terms(claim_in(sentence)) for sentence in sentences)


def _needs_no_passage(turn: Turn, text: str, others: OtherResults) -> bool:
    """Say whether a text reports on a write, in any words, or returns a greeting."""
    if _CITATION.search(text) or not text.strip():
        return False
    if others.last_write:
        return numbers(_LIST_NUMBER.sub("", text)) <= numbers(others.text)
    return _is_small_talk(text) and _is_small_talk(exchange(turn.transcript)[0].text)


def _with_places(text: str, cited: Iterable[Hit]) -> str:
    """Put each cited passage's file and place before its id, which checks and `why` still need."""
    places = {hit.id: _NOT_IN_A_PLACE.sub("", hit.citation) for hit in cited}

    def placed(found: re.Match[str]) -> str:
        return f"[{'; '.join(f'{places[id]} #{id}' for id in ID.findall(found[0]))}]"

    return _CITATION.sub(placed, text)


def cited_answer(
    transcript: Sequence[Message],
    *,
    tools: Searches = (NAME,),
    writes: Iterable[Tool[Any] | str] = (),
    min_overlap: float = 0.4,
) -> CitedAnswer:
    """Check the last answer in an agent's transcript against what its search `tools` returned.

    The results of its other tools support it too, with no citation, but not a delegate's answer.
    So do the arguments that it gave the tools in `writes` since the user last spoke.
    """
    answer = transcript[-1].text if transcript and transcript[-1].role == "assistant" else ""
    others = results_in_transcript(transcript, names := _names(tools), _names(writes))
    passages = retrieved(transcript, names)
    return _check(prose(answer), passages, min_overlap, others, prose(answer, named=True))


def _names(tools: Searches) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in tools]


class RequireCitations(Policy):
    """Accepts only an answer that passages or other tools' results support, or `DONT_KNOW`.

    Passages are checked as by `cited_answer`, and a text then cites them as `[FILE, PLACE #ID]`.
    Other tools' results need no citation. Right after a write, only an uncited answer's numbers
    are checked, and a greeting may be returned.

    The model is told what is wrong `retries` times. After that, or in the last turn, the agent
    answers `DONT_KNOW` for it. A typed output is then None if it may be, or else has None, an empty
    list or `DONT_KNOW` in each field. A type that allows neither raises `UnsupportedAnswer`.
    `tools` are by default those of the agent's that an index made.
    """

    def __init__(self, *, tools: Searches = (), retries: int = 2, min_overlap: float = 0.4) -> None:
        require_count("`retries`", retries)
        self._tools, self._retries, self._min_overlap = tuple(tools), retries, min_overlap

    async def review(self, turn: Turn, answer: Response) -> str | None:
        """Send an unsupported answer back with the reason."""
        tools = self._tools or [each.name for each in turn.tools if is_search_tool(each)] or [NAME]
        text, others = prose(answer.text), results_in_turn(turn, names := _names(tools))
        passages, named = retrieved(turn.transcript, names), prose(answer.text, named=True)
        checked = _check(text, passages, self._min_overlap, others, named)
        admits, refused = is_admission(answer.text), turn.notes.get(_REFUSED, 0)
        is_last = refused >= self._retries or turn.is_last
        is_exempt = is_of_type(turn, answer.text) and (
            admits or _needs_no_passage(turn, text, others)
        )
        if checked.verified or is_exempt:
            turn.note(_REFUSED, 0)  # for the next question
            if checked.citations and text == answer.text and is_of_type(turn, text):
                turn.answer_with(_with_places(text, checked.citations))
            return None
        if (admits or is_last) and (instead := admission(turn, answer.text)) is not None:
            turn.note(_REFUSED, 0)
            turn.answer_with(instead)
            return None
        if is_last:
            turn.note(_REFUSED, 0)
            raise UnsupportedAnswer(
                f"The model's answer was refused {refused + 1} time(s), last because "
                f"{checked.problem}, and the output's type cannot say that it does not know. "
                "Allow None, as in `output=Answer | None`."
            )
        turn.note(_REFUSED, refused + 1)
        unknown = (
            f"reply with exactly: {DONT_KNOW}"
            if is_of_type(turn, DONT_KNOW)
            else f'reply in the required form, with null or "{DONT_KNOW}" for each value.'
        )
        also = ", or in those of another tool's result" if others.text else ""
        return (
            f"That answer is refused, because {checked.problem}. Answer in the words of passages "
            f"that a search gave, each cited by its id in square brackets{also}. If none holds the "
            f"answer, {unknown}"
        )
