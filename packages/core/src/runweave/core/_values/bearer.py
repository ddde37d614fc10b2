"""Bearer tokens, for the packages that serve HTTP."""

import hashlib
import hmac
from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")


def bearer_token(authorization: str) -> str:
    """Give the token of an `Authorization` header, which is empty under any other scheme."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def token_lookup(owners: Mapping[str, T]) -> Callable[[str], T | None]:
    """Make a function from a token to its owner, which compares with each in constant time."""
    known = {_hashed(token): owner for token, owner in owners.items()}

    def owner_of(token: str) -> T | None:
        given = _hashed(token)
        found = [owner for each, owner in known.items() if hmac.compare_digest(given, each)]
        return found[0] if found else None

    return owner_of


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
