"""Adding cases to a dataset file, and keeping what it holds as it was written."""

import io
import json
import os
from collections.abc import Sequence

from runweave.core import Conflict, InvalidInput

from .._inputs.case import Case
from .._inputs.files import StrPath, accessing, write_atomically
from .errors import InvalidDataset
from .reading import form_of, open_text, parse_cases


def add_cases(path: StrPath, cases: Sequence[Case]) -> None:
    """Add cases to a JSON Lines, JSON or YAML file, which is made if it is missing.

    A case that is there already is left. Raises `Conflict` if its id has other content.
    """
    text, is_utf8 = "", False
    if os.path.exists(path):
        with open_text(path) as file:
            text, is_utf8 = file.read(), file.encoding.lower().startswith("utf-8")
    held = {case.id: case for case in parse_cases(path, io.StringIO(text))}
    new = {case.id: case for case in cases if case.id not in held}
    for case in cases:
        if (held | new)[case.id] != case:
            raise Conflict(f"{path} has another case {case.id!r}. Remove it, or give a new id.")
    if not new:
        return
    longer = _extended(path, text, list(new.values()), has_cases=bool(held))
    try:
        if parse_cases(path, io.StringIO(longer)) != [*held.values(), *new.values()]:
            raise InvalidDataset("It would not read back the same.")
    except InvalidDataset as error:
        raise InvalidInput(f"Nothing was added, as {path} would be invalid. {error}") from None
    if is_utf8 and longer.startswith(text):  # so that two commands at once both add theirs
        with accessing(path), open(path, "ab", buffering=0) as end:
            end.write(longer[len(text) :].encode())
    else:
        write_atomically(path, longer)


def _extended(path: StrPath, text: str, cases: Sequence[Case], *, has_cases: bool) -> str:
    if not text.strip() and os.fspath(path).lower().endswith(".json"):
        text = "[]"
    form, objects = form_of(path, text), [case.to_json() for case in cases]
    if form == "sheet":
        raise InvalidInput(f"{path} is CSV, which suits no recording. Name a .jsonl or .yaml file.")
    if form == "array":
        items = ",\n".join(f"  {_line(each)}" for each in objects)
        before = text.rstrip().removesuffix("]").rstrip().removesuffix(",")
        return f"{before}{',' if has_cases else ''}\n{items}\n]\n"
    text += "\n" if text and not text.endswith("\n") else ""
    if form == "lines":
        return text + "".join(f"{_line(each)}\n" for each in objects)
    from .yaml_form import dump_yaml

    is_list = not has_cases or any(line.startswith("- id:") for line in text.splitlines())
    return text + ("" if is_list else "---\n") + "".join(map(dump_yaml, objects))


def _line(data: object) -> str:
    return json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace").decode()
