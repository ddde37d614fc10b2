"""Vendors' errors, in any of their shapes, as `ProviderError`."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from runweave.core import JsonObject
from runweave.model import ProviderError

_REQUEST_IDS = (
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-amzn-requestid",
    "x-goog-request-id",
    "mistral-correlation-id",
)
_FIELDS = {"type": "provider.error_type", "code": "provider.code", "param": "provider.param"}
_TURNED_AWAY = frozenset({"overloaded_error", "rate_limit_error", "rate_limit_exceeded"})
_OUT_OF_CREDIT = frozenset({"insufficient_quota", "billing_error", "billing_hard_limit_reached"})
_ADVICE = {
    401: "Check the API key.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and base_url.",
    429: "Wait and call again, or let a Router retry.",
}
_LONGEST_TEXT = 2000


def request_id(headers: Mapping[str, str]) -> str | None:
    return next((headers[name] for name in _REQUEST_IDS if headers.get(name)), None)


def vendor_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Read an error body. `status` is None for an error inside a successful response."""
    fields = _fields(body)
    facts: JsonObject = {
        key: str(fields[name])[:_LONGEST_TEXT]
        for name, key in _FIELDS.items()
        if isinstance(fields.get(name), str | int)
    }
    if isinstance(fields.get("status"), str):  # Google's word for the type
        facts.setdefault("provider.error_type", fields["status"][:_LONGEST_TEXT])
    if isinstance(body, dict) and isinstance(body.get("request_id"), str):
        facts["provider.request_id"] = body["request_id"][:_LONGEST_TEXT]
    inner = [fields.get("status_code"), fields.get("code")]
    if meant := status or next((n for n in inner if type(n) is int and 400 <= n < 600), 0):
        facts["http.status"] = meant
    if (wait := _retry_after_ms(headers or {}, fields)) is not None:
        facts["retry.after_ms"] = wait
    words = {facts.get("provider.error_type"), facts.get("provider.code")}
    if lasting := meant == 402 or bool(words & _OUT_OF_CREDIT):
        facts["retry.lasting"] = True
    message = f"The provider answered {status}" if status else "The provider reported an error"
    said = fields.get("message") or fields.get("detail")
    if isinstance(said, str):
        facts["provider.message"] = said = said[:_LONGEST_TEXT]
        message += f": {said.rstrip('. ')}"
    advice = "Check the account's credit." if lasting else _advice(meant)
    safe = meant in (429, 529) or (status is None and bool(words & _TURNED_AWAY))
    return ProviderError(
        f"{message}. {advice}".strip(), retry="safe" if safe else "unknown", metadata=facts
    )


def _advice(status: int) -> str:
    if 300 <= status < 400:
        return "Redirects are not followed: give the final address as base_url."
    return "Call again later." if status >= 500 else _ADVICE.get(status, "")


def _fields(body: Any) -> JsonObject:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _retry_after_ms(headers: Mapping[str, str], fields: JsonObject) -> int | None:
    waits = [(headers.get("retry-after-ms"), 1), (headers.get("retry-after"), 1000)]
    if isinstance(details := fields.get("details"), list):  # Google's RetryInfo, such as "37s"
        waits += [(str(d.get("retryDelay"))[:-1], 1000) for d in details if isinstance(d, dict)]
    for text, scale in waits:
        with suppress(ValueError, OverflowError):
            if text and float(text) >= 0:
                return round(float(text) * scale)
    with suppress(ValueError, OverflowError):
        when = parsedate_to_datetime(headers.get("retry-after", ""))
        moment = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
        return max(0, round((moment - time.time()) * 1000))
    return None
