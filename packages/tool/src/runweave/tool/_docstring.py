"""Takes the descriptions of parameters out of a docstring, in Google, NumPy or Sphinx style."""

import re

_MARKUP = frozenset(
    {"args", "arguments", "parameters", "params", "param", "parameter", "arg", "argument"}
    | {"type", "optional", "return", "rtype", "raise"}
)
_KEYWORDS = re.compile(r"^Keyword Arg(?:ument)?s:$", re.MULTILINE)  # a heading the parser lacks


def split_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return a docstring without its parameters, and the description of each parameter."""
    if "\n" not in text:
        return text, {}
    from docstring_parser import ParseError, compose, parse

    try:
        parsed = parse(text := _KEYWORDS.sub("Params:", text))
    except ParseError:
        return text, {}
    parameters = [each for each in parsed.params if each.args[0] != "attribute"]
    described = {
        name.strip(): each.description.strip()
        for each in parameters
        for name in each.arg_name.split(",")  # as in NumPy's `x, y : int`
        if each.description and each.description.strip()
    }
    parsed.meta = [each for each in parsed.meta if each not in parameters]
    rest = compose(parsed).strip()
    taken = [f"{each.arg_name} {each.type_name} {each.description}" for each in parameters]
    lost = _words(text) - _words(" ".join([rest, *taken])) - _MARKUP  # the parser skips some prose
    return rest if described and rest and not lost else text, described


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
