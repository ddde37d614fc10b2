"""Reading JSON that came from outside, and writing files whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from runweave.core import InvalidInput, InvalidPayload, JsonObject, NotFound, StorageError
from runweave.core.extend import Fact

StrPath = str | os.PathLike[str]

SCHEMA_VERSIONS = {"report": 2, "trial": 2, "dataset": 1, "verdict": 1}
MAX_ARTIFACT_BYTES = 1 << 30


def _object(pairs: list[tuple[str, Any]]) -> JsonObject:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise InvalidInput("An object has the same key twice. Keep one.")
    return found


def _constant(name: str) -> None:
    raise InvalidInput(f"{name} is not JSON. Write null or a string.")


DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)


class InvalidJson(InvalidInput):
    """Text is not JSON. `line` is where, if that is known."""

    line = Fact[int | None]("json.line")


@contextmanager
def decoding(advice: str) -> Iterator[None]:
    """Convert what `DECODER` raises into `InvalidInput`, which quotes none of the text."""
    line = None
    try:
        yield
        return
    except InvalidInput:
        raise
    except json.JSONDecodeError as error:
        problem = f"It is not JSON from column {error.colno} ({error.msg.removesuffix(' at')})."
        line = error.lineno
    except RecursionError:
        problem = "It is nested more than 128 deep."
    except ValueError:
        problem = "It holds a number with too many digits."
    raise InvalidJson(f"{problem} {advice}", metadata={"json.line": line})


def parse_object(text: str) -> JsonObject:
    """Decode one JSON object, or raise `InvalidInput`."""
    with decoding(advice := "Write one JSON object on one line."):
        value = DECODER.decode(text)
    if not isinstance(value, dict):
        raise InvalidInput(f"It is JSON, but not an object. {advice}")
    return value


@contextmanager
def accessing(path: StrPath) -> Iterator[None]:
    """Convert an `OSError` into an error that names the file."""
    try:
        yield
    except FileNotFoundError as error:
        raise NotFound(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise StorageError(f"{path} cannot be used: {error.strerror}. Check the path.") from error


def invalid_artifact(path: StrPath, fact: str) -> InvalidPayload:
    return InvalidPayload(
        f"{path} is an invalid artifact: {fact}. Restore it, or delete it and make it again."
    )


def read_artifact(path: StrPath, kind: str) -> JsonObject:
    """Read a file that this package wrote, checking its kind and schema version."""
    with accessing(path), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_ARTIFACT_BYTES:
            raise invalid_artifact(path, "it is larger than 1 GiB")
        content = file.read(MAX_ARTIFACT_BYTES)
    try:
        data = parse_object(content.decode(json.detect_encoding(content)))
    except ValueError:
        raise invalid_artifact(path, "it is not one JSON object") from None
    if data.get("kind") != f"runweave.eval.{kind}":
        raise invalid_artifact(path, f"it is not a {kind}")
    newest = SCHEMA_VERSIONS[kind]
    if type(version := data.get("schema_version")) is int and version > newest:
        raise InvalidPayload(
            f"{path} has schema version {version}, and this release reads up to schema version "
            f"{newest}. Upgrade runweave-eval."
        )
    if type(version) is not int or version < 1:
        raise invalid_artifact(path, "its schema version is unknown")
    return data


def artifact(kind: str, /, **fields: Any) -> JsonObject:
    """Return the JSON that `read_artifact` accepts."""
    return {"kind": f"runweave.eval.{kind}", "schema_version": SCHEMA_VERSIONS[kind], **fields}


def _open_stream(path: StrPath) -> BinaryIO | None:
    """Open what must not be replaced: a pipe, a device, or the file that `/dev/stdout` leads to."""
    if descriptor := {"/dev/stdout": 1, "/dev/stderr": 2}.get(os.fspath(path)):
        return open(descriptor, "wb", closefd=False)
    return open(path, "wb") if os.path.exists(path) and not os.path.isfile(path) else None


def write_atomically(path: StrPath, text: str, *, replace: bool = True) -> bool:
    """Write a file that no reader sees half of. Without `replace`, say whether it was new."""
    with accessing(path):
        if replace and (stream := _open_stream(path)):
            with stream:
                stream.write(text.encode())
            return True
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            (os.replace if replace else os.link)(draft, target)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
    return True
