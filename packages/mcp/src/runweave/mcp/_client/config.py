"""Reading the server lists that people keep for their editors."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runweave.core import InvalidInput

from .http import Http
from .stdio import Stdio

_MAX_BYTES = 16 << 20
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")
_EDITOR_FOLDERS = frozenset({".vscode", ".cursor", ".gemini", ".roo"})


class _NoSuchServer(InvalidInput, KeyError):
    pass


def read_config(path: str | os.PathLike[str]) -> Mapping[str, Stdio | Http]:
    """Read the `mcpServers` of a JSON file, or VS Code's `servers`, leaving out disabled ones.

    Comments and trailing commas are allowed, up to 16 MiB. An entry is checked, and its `${NAME}`
    and `${NAME:-default}` are filled from the environment, only when it is looked up, so one that
    cannot be used spoils no other. Faults raise `InvalidInput`. Nothing is started.
    """
    match _parse(path := Path(path)):
        case (
            {"mcpServers": dict(entries)}
            | {"servers": dict(entries)}
            | {"mcp": {"servers": dict(entries)}}
        ):
            return _Servers(path, {name: e for name, e in entries.items() if not _disabled(e)})
    raise InvalidInput(f'{path} lists no MCP servers. Give it an object "mcpServers".')


def _parse(path: Path) -> Any:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > _MAX_BYTES:
        raise InvalidInput(f"{path} is larger than 16 MiB. Move the servers to a smaller file.")
    try:
        text = data.decode(json.detect_encoding(data))
        return json.loads(_LAST_COMMA.sub(_blank, _COMMENT.sub(_blank, text)))
    except UnicodeError:
        raise InvalidInput(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"{path} is not JSON: {error.msg} ({where}). Mend it.") from None
    except (RecursionError, ValueError):
        raise InvalidInput(f"{path} is nested too deep, or has too long a number.") from None


def _blank(match: re.Match[str]) -> str:
    """Keep a string, and replace other matches with spaces so that error positions stay right."""
    return match[0] if match[1] is None else re.sub(r"[^\n]", " ", match[0])


def _disabled(entry: Any) -> bool:
    return isinstance(entry, dict) and (
        entry.get("disabled") in (True, "true") or entry.get("enabled") in (False, "false")
    )


class _Servers(Mapping[str, Stdio | Http]):
    def __init__(self, path: Path, entries: dict[str, Any]) -> None:
        self._path, self._entries = path, entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Stdio | Http:
        if name not in self._entries:
            listed = ", ".join(map(repr, self._entries)) or "none"
            raise _NoSuchServer(f"{self._path} has no enabled server {name!r}. It has {listed}.")
        try:
            return self._target(self._entries[name])
        except InvalidInput as error:
            raise InvalidInput(f"The server {name!r} in {self._path}: {error}") from None

    def _target(self, entry: Any) -> Stdio | Http:
        match entry:
            case {"type": "sse"} | {"transport": "sse"}:
                raise InvalidInput("It uses the old SSE transport. Give its Streamable HTTP URL.")
            case {"envFile": str()}:
                raise InvalidInput('"envFile" is not read. Name the variables under "env".')
            case {"command": str(command)} if command.strip():
                if not isinstance(args := entry.get("args") or [], list):
                    raise InvalidInput('Write "args" as a list of strings.')
                return Stdio(
                    os.path.expanduser(self._text(command, "command")),
                    [self._text(arg, "args") for arg in args],
                    env=self._table(entry, "env"),
                    cwd=os.path.expanduser(self._text(entry.get("cwd") or "", "cwd")) or None,
                )
            case {"url": str(url)} | {"serverUrl": str(url)} | {"httpUrl": str(url)}:
                return Http(self._text(url, "url"), headers=self._table(entry, "headers"))
        raise InvalidInput('Give it a "command" or a "url", as a string.')

    def _table(self, entry: dict[str, Any], key: str) -> dict[str, str]:
        if not isinstance(table := entry.get(key) or {}, dict):
            raise InvalidInput(f'Write "{key}" as an object of strings.')
        return {name: self._text(value, key) for name, value in table.items() if value is not None}

    def _text(self, value: Any, key: str) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str):
            raise InvalidInput(f'Write each value of "{key}" as a string.')
        return _VARIABLE.sub(self._fill, value)

    def _fill(self, match: re.Match[str]) -> str:
        name, default = match[1], match[2]
        if name == "workspaceFolder":
            folder = self._path.expanduser().absolute().parent
            return str(folder.parent if folder.name in _EDITOR_FOLDERS else folder)
        if name == "userHome":
            return str(Path.home())
        if name.startswith("input:"):
            raise InvalidInput(f"Only an editor can ask for {match[0]}. Use ${{VARIABLE}} instead.")
        value = os.environ.get(name) if default is None else os.environ.get(name) or default
        if value is None:
            raise InvalidInput(f"It needs the environment variable {name}. Set it.")
        return value
