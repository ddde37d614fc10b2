"""Sends journal events to the runtime's tracers, after redacting them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from runweave.core import Event, Journal

_log = logging.getLogger("runweave.context")
_CONTENT = ("input", "output", "message")


class Tracers:
    """Forwards each event to several journals. Content is redacted, and ids are not."""

    def __init__(self, journals: Sequence[Journal], redactor: Any) -> None:
        self._journals = journals
        self._redactor = redactor

    def append(self, event: Event) -> None:
        if self._redactor is not None:
            event = self._redacted(event)
        for journal in self._journals:
            journal.append(event)

    def _redacted(self, event: Event) -> Event:
        whole = event.family == "domain"
        data = {k: self._clean(v) if whole or k in _CONTENT else v for k, v in event.data.items()}
        cause = event.cause and self._redacted(event.cause)
        return replace(event, data=MappingProxyType(data), cause=cause)

    def _clean(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._clean(key): self._clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._clean(item) for item in value]
        try:
            return self._redactor.redact(value) if isinstance(value, str) else value
        except Exception as error:
            _log.error("The redactor raised %s, so a text was withheld.", type(error).__name__)
            return "[withheld]"
