"""Converts each vendor's error body to a `ProviderError`."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from runweave.core import JsonObject
from runweave.core.extend import dump_json
from runweave.model import PromptTooLong, ProviderError

_REQUEST_IDS = (
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-amzn-requestid",
    "x-goog-request-id",
    "mistral-correlation-id",
)
_FIELDS = {"type": "provider.error_type", "code": "provider.code", "param": "provider.param"}
_TURNED_AWAY = frozenset(
    {"rate_limit_error", "rate_limit_exceeded", "overloaded_error", "server_is_overloaded"}
    | {"service_unavailable_error", "unavailable_error", "UNAVAILABLE"}
    | {"ServiceUnavailableException", "serviceUnavailableException"}
)
_OUT_OF_CREDIT = r"insufficient_quota|billing_|credit_balance|spend_limit|usage_limit"
# Anthropic says so only in words, under the status and type of a bad request.
_OUT_OF_CREDIT_SAID = r"Your credit balance is too low|You have reached your specified .*limits"
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) is too long"
    r"|prompt too long|maximum (context|prompt|model) length|input token count.*(exceeds|up to)"
    r"|exceeds?( the)?( model's)?( available| maximum)? context (window|length|size|limit)"
    r"|(longer|greater) than the (model's )?context length|reduce the length of the messages"
    r"|too many input tokens|range of input length|exceeded model token limit"
    r"|input tokens exceed|`inputs` tokens \+ `max_new_tokens`|exceed max message tokens",
    re.IGNORECASE,
)
_ABOUT_MEDIA = re.compile(
    r"(?<![a-z])((image|video|document|pdf)s?|audio|(mime|media|file).?type|multimodal"
    r"|file.data|fetch content|download(ing)? (the )?file)(?![a-z])",
    re.IGNORECASE,
)
_ADVICE = {
    401: "Check the API key.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and base_url.",
    429: "Wait and call again, or let a Router retry.",
}


def request_id(headers: Mapping[str, str]) -> str | None:
    return next((headers[name] for name in _REQUEST_IDS if headers.get(name)), None)


def vendor_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Read an error body. `status` is None for an error inside a successful response."""
    fields = _fields(body)
    facts: JsonObject = {
        key: str(fields[name])
        for name, key in _FIELDS.items()
        if isinstance(fields.get(name), str | int)
    }
    if isinstance(fields.get("status"), str):  # Google's word for the type
        facts.setdefault("provider.error_type", fields["status"])
    headers = headers or {}
    if kind := headers.get("x-amzn-errortype"):
        facts.setdefault("provider.error_type", kind.partition(":")[0])
    if isinstance(body, dict) and isinstance(body.get("request_id"), str):
        facts["provider.request_id"] = body["request_id"]
    inner = [fields.get("status_code"), fields.get("code")]
    if meant := status or next((n for n in inner if type(n) is int and 400 <= n < 600), 0):
        facts["http.status"] = meant
    if (wait := _retry_after_ms(headers, fields)) is not None:
        facts["retry.after_ms"] = wait
    words = {facts.get("provider.error_type"), facts.get("provider.code")}
    said = _said(fields)
    if lasting := meant == 402 or _out_of_credit(fields, said):
        facts["retry.lasting"] = True
    message = f"The provider answered {status}" if status else "The provider reported an error"
    if said:
        facts["provider.message"] = said
        message += f": {said.rstrip('. ')}"
    too_long = meant in (0, 400, 413, 422, 500) and _TOO_LONG.search(f"{words} {said[:4000]}")
    if too_long:
        advice = "Shorten the prompt, or give the agent a policy such as Summary."
        return PromptTooLong(f"{message}. {advice}", metadata=facts)
    if meant in (400, 413, 415, 422, 500) and not lasting and _ABOUT_MEDIA.search(said):
        facts["model.attachment_refused"] = True
    advice = "Check the account's credit." if lasting else _advice(meant)
    safe = lasting or meant in (429, 529) or (status in (None, 503) and bool(words & _TURNED_AWAY))
    if headers.get("x-should-retry") == "true" and not lasting:
        safe = facts["retry.advised"] = True
    elif headers.get("x-should-retry") == "false" and (meant >= 500 or meant in (408, 409, 429)):
        facts["retry.lasting"] = True  # no other status is retried in any case
    return ProviderError(
        f"{message}. {advice}".strip(), retry="safe" if safe else "unknown", metadata=facts
    )


def _said(fields: JsonObject) -> str:
    said = fields.get("message") or fields.get("Message") or fields.get("detail")
    if isinstance(said, dict):
        said = said.get("detail")
    if isinstance(said, list):  # pydantic's problems, which also quote the request
        problems = [p for p in said if isinstance(p, dict) and isinstance(p.get("loc"), list)]
        return "; ".join(f"{'.'.join(map(str, p['loc']))}: {p.get('msg')}" for p in problems)
    said = said if isinstance(said, str) else ""
    upstream = fields.get("metadata")  # where OpenRouter puts the words of the vendor behind it
    if isinstance(upstream, dict) and (raw := upstream.get("raw")):
        source = upstream.get("provider_name") or "upstream"
        said = f"{said} ({source}: {raw if isinstance(raw, str) else dump_json(raw)})".strip()
    return said


def _out_of_credit(fields: JsonObject, said: str) -> bool:
    details = fields.get("details")
    detail = details.get("error_code") if isinstance(details, dict) else None
    words = f"{fields.get('type')} {fields.get('code')} {detail}"
    return bool(re.search(_OUT_OF_CREDIT, words) or re.match(_OUT_OF_CREDIT_SAID, said))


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
