"""Refusing an encrypted store to those who come without its key. This needs no cryptography.

A store is encrypted if it has the stream `KEY_RING`, which is then its first. `EncryptedStore`
hides that stream, so whoever can see it has no key.
"""

from contextvars import ContextVar

from .._values.errors import EncryptionKeyError
from .protocol import Store

KEY_RING = "runweave:keys"
CIPHERTEXT = "#aes"
"""The only member of an encrypted entry or summary."""

has_key: ContextVar[bool] = ContextVar("has_key", default=False)
"""True within the calls of an `EncryptedStore`, whatever other wrappers lie beneath it."""


def missing_key() -> EncryptionKeyError:
    return EncryptionKeyError(
        "The store is encrypted, and no key was given. Set RUNWEAVE_KEY to its key for the "
        "command, or in Python wrap it in EncryptedStore(store, key)."
    )


async def require_key(store: Store, *, now: bool = False) -> None:
    """Raise `EncryptionKeyError` if a store is encrypted, and is being used without its key.

    A store that would raise that itself at its next use is left to do so, unless `now` is set.
    """
    if (now or not getattr(store, "_checks_key", False)) and await store.header(KEY_RING):
        raise missing_key()
