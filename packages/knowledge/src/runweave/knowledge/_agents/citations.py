"""Checks an answer's citations against the passages that were retrieved."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from runweave.agent import Policy, Turn
from runweave.model import Message, OutputError, Response
from runweave.tool import Tool

from .._errors import UnsupportedAnswer, require_count
from .._ranking.fts import word_shares
from .._ranking.words import query_terms, terms
from .._values import Hit
from .search_tool import NAME, is_search_tool, retrieved

DONT_KNOW = "I don't know."
"""The answer of an agent whose documents do not hold one."""

_ID = re.compile(r"\b[0-9a-f]{12}\b")
_CITATION = re.compile(r"[\[【［][^\[\]【】［］]*?\b[0-9a-f]{12}\b[^\[\]【】［］]*[\]】］]")
_LIST_NUMBER = re.compile(r"^\s*\d+[.)]\s", re.MULTILINE)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_SMALL = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NUMERALS = dict(zip(_SMALL + _TENS, [*range(1, 20), *range(20, 100, 10)], strict=True))
# A lone "one" is seldom a figure.
_NUMERAL = re.compile(
    rf"\b(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_SMALL[:9])}))?|{'|'.join(_SMALL[1:])})\b"
)
_SENTENCE_END = re.compile(r"[.!?]\s|[。！？\n]")
_SHORTEST_CLAIM = 3  # words; "Yes." and "According to the handbook:" claim nothing
_ADMISSIONS = (terms(DONT_KNOW), terms("I do not know."))

Searches = Iterable[Tool[Any] | str]


@dataclass(frozen=True, slots=True)
class CitedAnswer:
    """An answer, and the passages that it rests on."""

    text: str
    """The answer with each id spelt out, as in `[travel.pdf, page 3]`, or else `DONT_KNOW`."""
    citations: tuple[Hit, ...]
    problem: str | None
    """Why the answer was not accepted, if it was not."""

    @property
    def verified(self) -> bool:
        """Whether it cites passages that were retrieved, and has their numbers and words."""
        return self.problem is None


def check_citations(
    answer: str, passages: Iterable[Hit], *, min_overlap: float = 0.4
) -> CitedAnswer:
    """Check an answer that cites passages by id, as in `130 EUR [3fa9c2e01b7d]`.

    It must cite at least one, and only from `passages`. Those must have each of its numbers, and a
    share `min_overlap` of each sentence's words. This catches invented sources, figures and topics.
    It does not catch a passage that is misread, as by dropping a "not".
    """
    known = {hit.id: hit for hit in passages}
    ids = dict.fromkeys(_ID.findall(" ".join(_CITATION.findall(answer))))
    if not ids:
        return CitedAnswer(DONT_KNOW, (), "it cites no passage")
    if unknown := [id for id in ids if id not in known]:
        return CitedAnswer(DONT_KNOW, (), f"no search gave the passage [{unknown[0]}]")
    cited = tuple(known[id] for id in ids)
    claim = _LIST_NUMBER.sub("", _CITATION.sub("", answer))
    support = "\n".join(f"{hit.citation}\n{hit.text}" for hit in cited)
    figures = "\n".join(f"{hit.section}\n{hit.text}" for hit in cited)
    # A model may spell a citation out, and a file's name or line is no figure.
    for name in (name for hit in cited for name in (hit.citation, hit.path)):
        claim = claim.replace(name, "")
    if _numbers(claim) - _numbers(figures):
        return CitedAnswer(DONT_KNOW, (), "it has a number that its passages do not")
    sentences = [s for s in _SENTENCE_END.split(claim) if len(query_terms(s)) >= _SHORTEST_CLAIM]
    if any(word_shares(part, [support])[0] < min_overlap for part in (claim, *sentences)):
        return CitedAnswer(DONT_KNOW, (), "too few of a sentence's words are in its passages")

    def spelt_out(found: re.Match[str]) -> str:
        return f"[{'; '.join(known[id].citation for id in _ID.findall(found[0]))}]"

    return CitedAnswer(_CITATION.sub(spelt_out, answer), cited, None)


def _numbers(text: str) -> set[str]:
    """Give each number's digits, so that `1,200.00` is `1200` and `sixty` is `60`."""
    found = _NUMBER.findall(unicodedata.normalize("NFKC", text))
    short = (re.sub(r"[.,]00?$|(?<=[.,]\d)0$", "", number) for number in found)
    digits = (re.sub(r"[.,](?=\d{3}\b)", "", number).replace(",", ".") for number in short)
    spelt = (
        sum(_NUMERALS[word] for word in re.split("[- ]", numeral))
        for numeral in _NUMERAL.findall(text.lower())
    )
    return {number.lstrip("0") for number in (*digits, *map(str, spelt))}


def cited_answer(
    transcript: Sequence[Message], *, tools: Searches = (NAME,), min_overlap: float = 0.4
) -> CitedAnswer:
    """Check the last answer in an agent's transcript against what its search `tools` returned."""
    answer = transcript[-1].text if transcript and transcript[-1].role == "assistant" else ""
    passages = retrieved(transcript, [t if isinstance(t, str) else t.name for t in tools])
    return check_citations(_prose(answer), passages, min_overlap=min_overlap)


def _prose(answer: str) -> str:
    """Give the values of a typed answer, without its field names."""
    try:
        values = json.loads(answer)
    except ValueError:
        return answer
    return "\n".join(_values_in(values)) if isinstance(values, dict | list) else answer


def _values_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _values_in(part)
    elif value is not None and not isinstance(value, bool):
        yield f"[{value}]" if _ID.fullmatch(str(value)) else str(value)


class RequireCitations(Policy):
    """Accepts only an answer that passes `cited_answer`, or that is `DONT_KNOW`.

    The model is told what is wrong `retries` times. After that, or in the last turn, the agent
    answers `DONT_KNOW` for it. One with a typed output cannot, and raises `UnsupportedAnswer`.
    `tools` are by default those of the agent's that an index made.
    """

    def __init__(self, *, tools: Searches = (), retries: int = 2, min_overlap: float = 0.4) -> None:
        require_count("retries", retries)
        self._tools, self._retries, self._min_overlap = tuple(tools), retries, min_overlap

    async def review(self, turn: Turn, answer: Response) -> str | None:
        """Send an unsupported answer back with the reason."""
        transcript = [*turn.transcript, answer.message]
        tools = self._tools or [each.name for each in turn.tools if is_search_tool(each)] or [NAME]
        checked = cited_answer(transcript, tools=tools, min_overlap=self._min_overlap)
        if checked.verified or terms(_prose(answer.text)) in _ADMISSIONS:
            turn.note("runweave.uncited", 0)
            return None
        if (refused := turn.notes.get("runweave.uncited", 0)) >= self._retries or turn.is_last:
            turn.note("runweave.uncited", 0)  # for the next question
            try:
                turn.answer_with(DONT_KNOW)
            except OutputError:
                raise UnsupportedAnswer(
                    f"The model's answer was refused {refused + 1} time(s), last because "
                    f"{checked.problem}. Reword the question, or use another model."
                ) from None
            return None
        turn.note("runweave.uncited", refused + 1)
        return (
            f"That answer is refused, because {checked.problem}. Answer in the words of passages "
            "that a search gave, each cited by its id in square brackets. If none holds the "
            f"answer, reply with exactly: {DONT_KNOW}"
        )
