"""Makes plain data of database rows and of NumPy, pandas, Polars and Arrow, importing none."""

import math
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from copy import copy
from dataclasses import is_dataclass
from typing import Any, get_args

from .._values.json import MAX_DEPTH
from .json_form import SCALARS, Path, bytes_as_text, fields_of, refusal
from .schema import SchemaNode

_LIBRARIES = frozenset({"numpy", "pandas", "polars", "pyarrow"})
_OWN_TYPES = frozenset({"is-instance", "function-before", "function-wrap", "function-plain"})
_TAKES_NAN = frozenset({"float", "complex", "any"}) | _OWN_TYPES
_ROWS = frozenset({"sqlite3.Row", "asyncpg.Record", "sqlalchemy.Row"})
_ANY = SchemaNode.of()


def _library_of(kind: Any) -> str | None:
    for base in getattr(kind, "__mro__", [kind]):
        if (name := str(getattr(base, "__module__", "")).partition(".")[0]) in _LIBRARIES:
            return name
    return None


def table_type_in(annotation: Any) -> Any:
    """Give the first of those libraries' types that an annotation names, or None."""
    if _library_of(annotation):
        return annotation
    return next(filter(None, map(table_type_in, get_args(annotation))), None)


def simplified(value: Any, place: SchemaNode = _ANY, path: Path = ()) -> Any:
    """Give numbers for their numbers, lists for arrays, rows for frames and None for a gap.

    Under `Any`, bytes become text too. What a type of the author's own takes is left to it.
    """
    if (kind := type(value)) in SCALARS:
        return value
    if kind is float:  # NaN is how pandas marks a missing text or date too
        is_gap = math.isnan(value) and "nullable" in place.kinds and not place.kinds & _TAKES_NAN
        return None if is_gap else value
    if len(path) > MAX_DEPTH:
        raise refusal(path[:1], value, f"is nested more than {MAX_DEPTH} deep", "Flatten it.")
    if kind is dict or (place.untyped and isinstance(value, Mapping)):
        return {_key(k): simplified(part, place[k], (*path, k)) for k, part in value.items()}
    if kind in (list, tuple):
        return kind(simplified(part, place[i], (*path, i)) for i, part in enumerate(value))
    if place.untyped and isinstance(value, bytes | bytearray | memoryview):
        return bytes_as_text(bytes(value))
    if is_dataclass(kind):  # whose fields nothing has validated
        return _with_simple_fields(value, place, path)
    if place.kinds & _OWN_TYPES:
        return value
    if place.untyped and isinstance(value, KeysView | ValuesView | ItemsView | range):
        return simplified(list(value), place, path)
    if f"{kind.__module__.partition('.')[0]}.{kind.__name__}" in _ROWS:
        return simplified(_from_row(value, place, path), place, path)
    if (library := _library_of(kind)) is None:
        return value
    convert = {"numpy": _from_numpy, "pandas": _from_pandas}.get(library, _from_columns)
    plain = convert(value, path)
    return value if type(plain) is kind else simplified(plain, place, path)


def simplified_or_refused(value: Any) -> Any:
    """Serve as pydantic's `fallback`, which reaches what lies inside a model or dataclass."""
    if (plain := simplified(value)) is value:
        raise TypeError("It has no JSON form.")
    return plain


def _with_simple_fields(record: Any, place: SchemaNode, path: Path) -> Any:
    made = record
    for name, part in (fields_of(record) or {}).items():
        if _library_of(type(part)) or type(part) in (dict, list, tuple) or is_dataclass(type(part)):
            made = copy(record) if made is record else made
            object.__setattr__(made, name, simplified(part, place[name], (*path, name)))
    return made


def _from_row(row: Any, place: SchemaNode, path: Path) -> Any:
    if not (place.untyped or place.records or "dict" in place.kinds):
        return tuple(row)
    names = list(row._fields if hasattr(row, "_fields") else row.keys())
    if len(set(names)) < len(names):
        raise refusal(path, row, "has two columns of one name", "Rename one.")
    return dict(zip(names, row, strict=True))


def _key(key: Any) -> Any:
    if type(key) is str or not _library_of(type(key)):
        return key
    plain = simplified(key)
    return str(plain) if _library_of(type(plain)) else plain


def _from_numpy(value: Any, path: Path) -> Any:
    if not hasattr(value, "tolist"):
        return str(value) if hasattr(value, "itemsize") else value  # a column's dtype
    if value.dtype.kind in "mM" and value.dtype.name.endswith("[ns]"):  # which would give integers
        value = value.astype(value.dtype.name.replace("[ns]", "[us]"))
    if value.dtype.names and value.ndim <= 1:
        rows = [dict(zip(value.dtype.names, row, strict=True)) for row in value.reshape(-1)]
        return rows if value.ndim else rows[0]
    return value.tolist()


def _from_pandas(value: Any, path: Path) -> Any:
    if (name := type(value).__name__) in ("NAType", "NaTType"):
        return None
    if name in ("Period", "Interval"):
        return str(value)
    if hasattr(type(value), "iterrows"):
        return _rows(value, path)
    if hasattr(type(value), "to_dict") and _has_labels(value.index):
        return value.to_dict() if value.index.is_unique else _rows(value.to_frame(), path)
    return _by_method(value, "tolist")


def _has_labels(index: Any) -> bool:
    return index.name is not None or index.dtype.kind != "i"


def _rows(frame: Any, path: Path) -> Any:
    if _has_labels(frame.index):
        repeated = frame.index.name in frame.columns and frame.index.name is not None
        drop = repeated and list(frame[frame.index.name]) == list(frame.index)
        frame = frame.reset_index(drop=drop, allow_duplicates=True)
    if not frame.columns.is_unique:
        raise refusal(path, frame, "has two columns of one name", "Rename one.")
    return frame.to_dict("records")


def _from_columns(value: Any, path: Path) -> Any:
    return _by_method(value, "to_dicts", "to_list", "to_pylist", "as_py")


def _by_method(value: Any, *names: str) -> Any:
    name = next((name for name in names if hasattr(type(value), name)), None)
    return value if name is None else getattr(value, name)()
