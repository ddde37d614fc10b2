"""Resources and prompts: functions that a server offers, each under a capability of its own."""

import inspect
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints, overload

import anyio

from mcp import types
from mcp.shared.path_security import contains_path_traversal, is_absolute_path
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate
from runweave.core import Capability, InvalidInput
from runweave.model import Message

from .._protocol.content import (
    MAX_RESOURCE,
    InvalidContent,
    check_prompt,
    from_part,
    role_of,
    sendable,
    size,
)

Completer = Sequence[str] | Callable[[str, Mapping[str, str]], Awaitable[Iterable[str]]]
Function = Callable[..., Any]


class _Offer:
    name: str
    description: str | None
    capability: Capability
    function: Function
    """The bare function, for unit tests."""

    def _define(
        self,
        function: Function,
        name: str | None,
        description: str | None,
        arguments: Iterable[str],
        complete: Mapping[str, Completer] | None,
    ) -> None:
        self.function, self.name = function, function.__name__ if name is None else name
        self.description = description or inspect.getdoc(function)
        self._names, self._completers = frozenset(arguments), dict(complete or {})
        if unknown := self._completers.keys() - self._names:
            raise InvalidInput(f"{self.name!r} has no argument {min(unknown)!r} to complete.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        """What a server's run must hold to offer it, so that it can go in a grant."""
        return (self.capability,)


class Resource(_Offer):
    """Something that clients may read, at one URI or all that fit a template. See `resource`."""

    def __init__(
        self,
        uri: str,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        media_type: str | None = None,
        complete: Mapping[str, Completer] | None = None,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*:\S+", uri):
            raise InvalidInput(f"{uri!r} is not an absolute URI. Write it as in 'notes://today'.")
        try:
            self._template = UriTemplate.parse(uri) if "{" in uri or "}" in uri else None
        except InvalidUriTemplate as error:
            raise InvalidInput(f"The template {uri!r} is invalid: {error}. Mend it.") from None
        names = self._template.variable_names if self._template else []
        optional = self._template.query_variable_names if self._template else frozenset()
        try:
            for given in (names, set(names) - optional):
                inspect.signature(function).bind(**dict.fromkeys(given))
        except TypeError as error:
            raise InvalidInput(
                f"The function for {uri!r} must take its variables, with a default for each in "
                f"the query: {error}."
            ) from None
        self._define(function, name, description, names, complete)
        self.uri, self.media_type = uri, media_type
        self.capability = Capability(uri, kind="resource", effect="read_only")


class Prompt(_Offer):
    """Messages that clients may ask for by name, with string arguments. See `prompt`."""

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        complete: Mapping[str, Completer] | None = None,
    ) -> None:
        if not callable(function):
            raise InvalidInput("A prompt is made of a function. Name it with @prompt(name='tidy').")
        parameters = inspect.signature(function).parameters
        self._define(function, name, description, parameters, complete)
        hints = get_type_hints(function, include_extras=True)
        self._arguments = [_argument(self.name, p, hints.get(n)) for n, p in parameters.items()]
        self.capability = Capability(self.name, kind="prompt", effect="pure")


def _argument(owner: str, parameter: inspect.Parameter, hint: Any) -> types.PromptArgument:
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    if not named or kind not in (str, str | None):
        raise InvalidInput(f"Make {parameter.name!r} of the prompt {owner!r} a plain `str`.")
    return types.PromptArgument(
        name=parameter.name,
        description=next((note for note in notes if isinstance(note, str)), None),
        required=parameter.default is parameter.empty,
    )


def resource(
    uri: str,
    *,
    name: str | None = None,
    description: str | None = None,
    media_type: str | None = None,
    complete: Mapping[str, Completer] | None = None,
) -> Callable[[Function], Resource]:
    """Make a resource of a function that gives text, bytes, or None if there is no such thing.

    The variables of an RFC 6570 template are its arguments. One that climbs out with `..`, is an
    absolute path or holds a NUL matches nothing. `complete` gives, for each variable, a list of
    choices or an async function of the text so far and the other arguments.
    """
    if not isinstance(uri, str):
        raise InvalidInput("A resource needs its URI, as in @resource('notes://today').")
    options = {"name": name, "description": description, "media_type": media_type}
    return lambda function: Resource(uri, function, complete=complete, **options)


@overload
def prompt(function: Function, /) -> Prompt: ...
@overload
def prompt(
    *,
    name: str | None = None,
    description: str | None = None,
    complete: Mapping[str, Completer] | None = None,
) -> Callable[[Function], Prompt]: ...
def prompt(function: Function | None = None, /, **options: Any) -> Any:
    """Make a prompt of a function that gives a user's text, a `Message` or a list of them.

    Its parameters are strings, described by `Annotated[str, "..."]`. See `resource` for
    `complete`.
    """
    return partial(Prompt, **options) if function is None else Prompt(function, **options)


def describe(offer: Resource | Prompt) -> types.Resource | types.ResourceTemplate | types.Prompt:
    name, text = offer.name, offer.description
    if isinstance(offer, Prompt):
        return types.Prompt(name=name, description=text, arguments=offer._arguments)
    uri, kind = offer.uri, offer.media_type
    if is_template(offer):
        return types.ResourceTemplate(uri_template=uri, name=name, description=text, mime_type=kind)
    return types.Resource(uri=uri, name=name, description=text, mime_type=kind)


def is_template(offer: Resource) -> bool:
    return offer._template is not None


def match(offer: Resource, uri: str) -> Mapping[str, Any] | None:
    """Return the arguments with which a resource answers for a URI, or None if it does not."""
    if offer._template is None:
        return {} if uri == offer.uri else None
    found = offer._template.match(uri)
    values = [v if isinstance(v, str) else "/".join(v) for v in (found or {}).values()]
    unsafe = any("\0" in v or contains_path_traversal(v) or is_absolute_path(v) for v in values)
    return None if unsafe else found


async def read(
    offer: Resource, uri: str, arguments: Mapping[str, Any]
) -> types.ReadResourceResult | None:
    if (data := await _invoke(offer.function, arguments)) is None:
        return None
    if not isinstance(data, str | bytes) or size(data) > MAX_RESOURCE:
        raise InvalidContent("is not text or bytes of at most 4 MiB")
    if isinstance(data, bytes):
        blob, kind = b64encode(data).decode(), offer.media_type
        return types.ReadResourceResult(
            contents=[types.BlobResourceContents(uri=uri, blob=blob, mime_type=kind)]
        )
    text = sendable(data)
    return types.ReadResourceResult(
        contents=[types.TextResourceContents(uri=uri, text=text, mime_type=offer.media_type)]
    )


def argument_problem(offer: Prompt, given: Mapping[str, str]) -> str | None:
    if missing := [a.name for a in offer._arguments if a.required and a.name not in given]:
        return f"The prompt {offer.name!r} needs {', '.join(missing)}."
    if given.keys() - offer._names:
        return f"The prompt {offer.name!r} takes only: {', '.join(sorted(offer._names))}."
    return None


async def render(offer: Prompt, arguments: Mapping[str, str]) -> types.GetPromptResult:
    made = await _invoke(offer.function, arguments) or []
    items = [made] if isinstance(made, str | Message) else made
    said = [Message.user(item) if isinstance(item, str) else item for item in items]
    messages = [
        types.PromptMessage(role=role_of(message), content=from_part(part))
        for message in said
        for part in message.content
    ]
    check_prompt(messages)
    return types.GetPromptResult(description=offer.description, messages=messages)


async def suggest(
    offer: Resource | Prompt, argument: str, value: str, others: Mapping[str, str]
) -> types.CompleteResult:
    completer = offer._completers.get(argument, ())
    if callable(completer):
        found = await _invoke(partial(completer, value, others), {})
    else:
        found = (choice for choice in completer if choice.casefold().startswith(value.casefold()))
    values = [sendable(choice) for choice in found if choice]
    completion = types.Completion(
        values=values[:100], total=len(values), has_more=len(values) > 100
    )
    return types.CompleteResult(completion=completion)


async def _invoke(function: Function, arguments: Mapping[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    result = await anyio.to_thread.run_sync(partial(function, **arguments), abandon_on_cancel=True)
    return await result if inspect.isawaitable(result) else result
