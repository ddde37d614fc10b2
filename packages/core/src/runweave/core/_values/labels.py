"""What an account's name and a run's labels may be."""

from collections.abc import Mapping

from .errors import InvalidInput

_MOST_LABELS, _LONGEST = 32, 256
_RULE = f"printable text of 1 to {_LONGEST} characters, with no space at either end"


def require_account_name(name: str) -> str:
    if not _is_plain(name):
        raise InvalidInput(f"An account's name must be {_RULE}.")
    return name


def require_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    """Check labels and give a copy. A message never quotes a value, which may be personal."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or len(labels) > _MOST_LABELS:
        raise InvalidInput(
            f"Labels are a mapping of up to {_MOST_LABELS} keys, such as {{'customer': '42'}}."
        )
    for key, value in labels.items():
        if not _is_plain(key) or "=" in key:
            raise InvalidInput(f"A label's key must be {_RULE}, and without '='.")
        if not _is_plain(value):
            advice = "" if isinstance(value, str) else " Convert it with str()."
            raise InvalidInput(f"The value of the label {key!r} must be {_RULE}.{advice}")
    return dict(labels)


def _is_plain(text: object) -> bool:
    return (
        isinstance(text, str)
        and 0 < len(text) <= _LONGEST
        and text.isprintable()
        and text == text.strip()
    )
