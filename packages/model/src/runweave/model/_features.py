"""What a model can do, and the check of a request against it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal, Self, get_args

from runweave.core import InvalidInput, JsonObject
from runweave.core.extend import frozen

from ._attachments import omit_media
from ._errors import UnsupportedFeature
from ._messages import Message, ModelWarning
from ._parts import Audio, Document, Image, ToolResult
from ._request import FeaturePolicy, Request

Support = Literal["native", "emulated", "unknown", "unsupported"]
"""How well a model supports a feature, strongest first."""
_STRONGEST_FIRST: tuple[Support, ...] = get_args(Support)
_ACCEPTED: dict[FeaturePolicy, tuple[Support, ...]] = {
    "strict": ("native",),
    "allow_emulation": ("native", "emulated"),
    "best_effort": ("native", "emulated", "unknown"),
}

_MEDIA: dict[type, str] = {Image: "image_input", Audio: "audio_input", Document: "document_input"}
_NAMES = (
    "streaming",
    "tools",
    "parallel_tools",
    "structured_output",
    "reasoning",
    *_MEDIA.values(),
)


@frozen(kw_only=True)
class Features:
    """How well a model supports each feature.

    `constraints` maps a feature to the limits on it, and `extensions` names what the model offers
    beyond these. Both are for applications to read; neither is enforced.
    """

    streaming: Support = "unknown"
    tools: Support = "unknown"
    parallel_tools: Support = "unknown"
    structured_output: Support = "unknown"
    reasoning: Support = "unknown"
    image_input: Support = "unknown"
    audio_input: Support = "unknown"
    document_input: Support = "unknown"
    context_tokens: int | None = None
    constraints: Mapping[str, JsonObject] = field(default_factory=dict)
    extensions: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name in _NAMES:
            if getattr(self, name) not in _STRONGEST_FIRST:
                raise InvalidInput(f"The feature {name} must be one of {_STRONGEST_FIRST}.")

    @classmethod
    def native(cls, **exceptions: Any) -> Self:
        """Declare every feature native, but for those given."""
        levels: dict[str, Any] = dict.fromkeys(_NAMES, "native")
        return cls(**levels | exceptions)


def weakest(offers: Sequence[Features]) -> Features:
    """Return the weakest support that any of these models has for each feature."""
    levels: dict[str, Any] = {}
    constraints = {}
    for name in _NAMES:
        supports: list[Support] = [getattr(offer, name) for offer in offers]
        first, *others = [offer.constraints.get(name) for offer in offers]
        if any(other != first for other in others):
            supports.append("unknown")
        elif first is not None:
            constraints[name] = first
        levels[name] = max(supports, key=_STRONGEST_FIRST.index)
    sizes = [offer.context_tokens for offer in offers if offer.context_tokens is not None]
    return Features(
        **levels,
        context_tokens=min(sizes, default=None),
        constraints=constraints,
        extensions=frozenset.intersection(*[frozenset(offer.extensions) for offer in offers]),
    )


def check_features(
    features: Features, request: Request, model: object
) -> tuple[Request, list[ModelWarning]]:
    """Return what to send and a warning for each non-native feature, or raise `UnsupportedFeature`.

    Media in the history that the policy does not accept becomes a note.
    """
    needed = []
    warnings: list[ModelWarning] = []
    if request.tools:
        needed.append("tools")
        if request.parallel_tools:
            needed.append("parallel_tools")
    if request.output != "text" and request.output_mode in (None, "native"):
        needed.append("structured_output")
    takes_all = features.image_input == features.audio_input == features.document_input == "native"
    if not takes_all and (media := _media_in(request.messages)):
        refused = {
            kind
            for kind, name in _MEDIA.items()
            if getattr(features, name) not in _ACCEPTED[request.policy]
        }
        request, warnings = omit_media(request, lambda media, _: type(media) in refused)
        needed += sorted(_media_in(request.messages) if warnings else media)
    for name in needed:
        if (support := getattr(features, name)) != "native":
            warnings += require_feature(name, support, request.policy, str(model))
    return request, warnings


def _media_in(holders: Iterable[Message | ToolResult]) -> set[str]:
    found, waiting = set(), list(holders)
    for holder in waiting:
        for part in holder.content:
            if type(part) is ToolResult:
                waiting.append(part)
            elif type(part) in _MEDIA:
                found.add(_MEDIA[type(part)])
    return found


def require_feature(
    feature: str, support: Support, policy: FeaturePolicy, model: str
) -> list[ModelWarning]:
    """Apply a policy to one feature: give its warning, if any, or raise `UnsupportedFeature`.

    Every call is checked against the model's `Features` already. This is for an adapter whose
    support depends on the request, such as on the shape of its schema.
    """
    if support == "native":
        return []
    fact = f"The feature {feature} is {support} for {model}."
    enough = {"emulated": "allow_emulation", "unknown": "best_effort"}.get(support)
    if support in _ACCEPTED[policy]:
        return [ModelWarning(f"feature.{support}", fact)]
    advice = f"pass policy={enough!r} to try anyway" if enough else "use another model"
    if feature in _NAMES:
        advice = (
            f"declare it with with_features(model, {feature}='native') if it works, or {advice}"
        )
    media = {"model.attachment_refused": True} if feature in _MEDIA.values() else {}
    raise UnsupportedFeature(
        f"{fact} To go on, {advice}.", metadata={"model.feature": feature, **media}
    )
