"""Turns text into the terms that are indexed, in the same way for every database.

Terms hold only letters, marks and digits, so no query can be taken for a database's own syntax.
Stemming is left to the database.
"""

import re
import unicodedata
from functools import cache
from itertools import pairwise

MAX_QUERY_TERMS = 256
_MAX_PHRASES = 32
_LONGEST_TERM = 100

_HAN = "\u3400-\u9fff\U00020000-\U000323af"
# Thai, Lao, Burmese, Khmer, kana and Hangul. In these a space does not mark each word.
_UNSPACED = f"{_HAN}\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc\uac00-\ud7af"
# Accents, the optional vowel marks of Hebrew and Arabic, and soft hyphens.
_OPTIONAL = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u0640\u00ad]")
_ASCII_WORD = re.compile("[a-z0-9]+")
_COMPOUND = re.compile(r"(?<![a-z0-9])[a-z0-9]+(?:[-_./][a-z0-9]+)+")
_DIGIT = re.compile("[0-9]")
# The usual stop words, less those that turn a meaning round, as "not" and "off" do.
_COMMON = frozenset(
    """a about above after again against all also am an and any are as at be because been before
    being below between both but by can could did do does doing during each few for from further get
    had has have having he her here hers him his how i if in into is it its itself just many may me
    might more most much must my now of on once only or other our over own s same shall she should
    so some such than that the their them themselves then there these they this those through to too
    under until us very was we were what when where which while who whom why will with would you
    your""".split()  # noqa: SIM905
)


@cache
def _word() -> re.Pattern[str]:
    marks = "".join(c for c in map(chr, range(0x300, 0x3000)) if unicodedata.category(c)[0] == "M")
    return re.compile(f"([{_UNSPACED}]+)|((?:(?![{_UNSPACED}])(?:[^\\W_]|[{marks}]))+)")


def terms(text: str) -> list[str]:
    """Give a text's words, without case or accents. `AB-12` gives `ab`, `12` and `ab12`."""
    if text.isascii():
        found: list[str] = _ASCII_WORD.findall(text := text.lower())
    else:
        bare = _OPTIONAL.sub("", unicodedata.normalize("NFKD", text).casefold())
        text, found = unicodedata.normalize("NFC", bare), []
        for unspaced, word in _word().findall(text):
            found += _pairs(unspaced) if unspaced else [word]
    if _DIGIT.search(text):
        codes = (code for code in _COMPOUND.findall(text) if is_code(code))
        found += ["".join(_ASCII_WORD.findall(code)) for code in codes]
    return [term[:_LONGEST_TERM] for term in found]


def _pairs(run: str) -> list[str]:
    """Give each two neighbouring characters, and each Han character, which may be a word alone."""
    return [*map("".join, pairwise(run)), *re.findall(f"[{_HAN}]", run)] or [run]


def query_terms(query: str) -> list[str]:
    """Give the distinct terms to look for: without English's commonest, unless that is all."""
    found = list(dict.fromkeys(terms(query)))
    acronyms = set() if query.isupper() else set(re.findall(r"\b[A-Z]{2,}\b", query))
    telling = [term for term in found if term not in _COMMON or term.upper() in acronyms]
    return (telling or found)[:MAX_QUERY_TERMS]


def query_phrases(query: str) -> list[str]:
    """Give each two of a query's terms that stand side by side, with a space between."""
    wanted = set(query_terms(query))
    pairs = (pair for pair in pairwise(terms(query)) if wanted.issuperset(pair))
    return list(dict.fromkeys(map(" ".join, pairs)))[:_MAX_PHRASES]


def is_code(term: str) -> bool:
    """Say whether a term names one thing, as `e4711` and `204711` do, unlike `2nd` or `2031`."""
    if not re.search("[a-z]", term):
        return bool(re.fullmatch(r"[0-9]{5,}|[0-9/_-]{6,}", term))
    ordinal = re.fullmatch(r"\d+(st|nd|rd|th|s)", term)
    return bool(_DIGIT.search(term)) and len(term) > 3 and not ordinal


def has_code(query: str) -> bool:
    """Say whether a query has a code in it, which a search by meaning would blur."""
    return any(map(is_code, query_terms(query)))
