"""Time-ordered ids, and addresses that stay the same after a restart."""

import os
import re
import threading
import time
from typing import NewType

from .errors import InvalidInput

RunId = NewType("RunId", str)
"""Names one run. A resumed execution has new runs, and so new ids."""
EventId = NewType("EventId", str)
EffectId = NewType("EffectId", str)
"""Names one effect, through all its attempts."""
InvocationId = NewType("InvocationId", str)
"""Names one attempt at an effect or a model call."""

_lock = threading.Lock()
_last_tick = 0
_head = "00000000-0000"  # the part of an id that is its millisecond
_tails: list[str] = []
_TO_VARIANT = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tails.clear)


def uuid7(millis: int, rest: int) -> str:
    """Lay out a UUIDv7 from a Unix time in milliseconds and 74 further bits."""
    text = f"{millis << 80 | 7 << 76 | (rest >> 62) << 64 | 2 << 62 | rest & (1 << 62) - 1:032x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def new_id() -> str:
    """Give a UUIDv7 that sorts after every earlier one of this process."""
    global _last_tick, _head
    with _lock:
        now = time.time_ns() // 1_000_000 << 12
        tick = now if now > _last_tick else _last_tick + 1
        if not (count := tick & 0xFFF):
            _head = (tick >> 12).to_bytes(6).hex("-", -4)
        _last_tick = tick
        if not _tails:
            _tails.extend(_random_tails(128))
        return f"{_head}-{hex(0x7000 | count)[2:]}-{_tails.pop()}"


def _random_tails(count: int) -> list[str]:
    """Give the last two groups of many ids, which costs little more than those of one."""
    text = bytearray(os.urandom(9 * count).hex(), "ascii")
    text[0::18] = text[0::18].translate(_TO_VARIANT)
    text[4::18], text[17::18] = b"-" * count, b" " * count
    return text.decode().split()


def require_execution_id(id: object) -> None:
    if not isinstance(id, str) or not id.strip() or not id.isprintable() or len(id) > 256:
        raise InvalidInput("An execution id must be printable text of 1 to 256 characters.")


def segment(text: str) -> str:
    """Escape any text for use as one part of an address, so that no two texts collide."""
    if text.isprintable() and "/" not in text and "%" not in text and "~" not in text:
        return text
    return "".join(c if c.isprintable() and c not in "/%~" else f"%{ord(c):06X}" for c in text)


def unsegment(part: str) -> str:
    """Undo `segment`."""
    return re.sub("%(.{6})", lambda found: chr(int(found[1], 16)), part)
