"""The formats of text that a JSON Schema can name, read as a tool's validation reads them."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Annotated, Any
from uuid import UUID


@cache
def formats() -> dict[str, tuple[Any, str]]:
    """Give each format's type, and what fits it in words."""
    from pydantic import AnyUrl, IPvAnyAddress
    from pydantic.types import UuidVersion

    return {
        "decimal": (Decimal, 'a number such as "30.50"'),
        "date": (date, 'a date such as "2030-01-31"'),
        "date-time": (datetime, 'a date and time such as "2030-01-31T09:30:00Z"'),
        "time": (time, 'a time such as "09:30"'),
        "duration": (timedelta, 'a duration such as "PT90M"'),
        "uri": (AnyUrl, 'a URL such as "https://example.com"'),
        "ipv4": (IPv4Address, 'an address such as "192.0.2.1"'),
        "ipv6": (IPv6Address, 'an address such as "2001:db8::1"'),
        "ipvanyaddress": (IPvAnyAddress, 'an address such as "192.0.2.1"'),
        "ipv4network": (IPv4Network, 'a network such as "192.0.2.0/24"'),
        "ipv6network": (IPv6Network, 'a network such as "2001:db8::/32"'),
        "uuid": (UUID, 'a UUID such as "3f2b8c1e-5d4a-4b6f-9a7c-0e1d2c3b4a59"'),
    } | {
        f"uuid{n}": (Annotated[UUID, UuidVersion(n)], f"a UUID of version {n}")
        for n in (1, 3, 4, 5, 6, 7, 8)
    }


def read_as(format: str, text: str) -> Any:
    """Give the value that text stands for, or raise `ValueError`. Any text fits other formats."""
    from pydantic import TypeAdapter

    known = formats().get(format)
    return text if known is None else TypeAdapter(known[0]).validate_python(text)
