"""Names the encoding of a text file."""

_UNICODE = ["ascii", "utf-8", "utf-8-sig"]
_UNICODE += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
# With more candidates, a Western file that has few accents is often taken for MS-DOS or Mac text.
_LEGACY = [f"cp{page}" for page in (*range(1250, 1257), 932, 949)]
_LEGACY += ["koi8-r", "gb18030", "big5hkscs"]


def detect_encoding(data: bytes, given: str | None) -> str:
    """Name the encoding of `data`. Only evident Unicode outranks `given`."""
    import chardet  # slow to import

    name = chardet.detect(
        data,
        max_bytes=len(data) or 1,
        include_encodings=_UNICODE if given else _UNICODE + _LEGACY,
        no_match_encoding=None,
        compat_names=False,
        prefer_superset=False,
    )["encoding"]
    return (given or "utf-8") if name is None or name == "ascii" else name.removesuffix("-sig")
