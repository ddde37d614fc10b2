"""What Claude wants, whether it is reached through Anthropic, Vertex AI or Bedrock."""

from dataclasses import dataclass

from runweave.core import JsonObject
from runweave.model import OutputLimits, Reasoning, Request

from ._quirks import Quirks, claude_version
from ._schema import Dialect
from ._settings import THINKING_BUDGETS, THINKING_OUTPUT, at_path, is_thinking

CLAUDE_DIALECT = Dialect(
    value_rules={"format"},
    all_required=False,
    recursive=False,
    most_optional=24,
    most_unions=16,
    plain_only=True,
)
BINDING_BETA = "thinking-binding-controls-2026-08-01"

_LEAST_BUDGET = 1024
_ANSWER_TOKENS = 4096


@dataclass(frozen=True, slots=True)
class Claude:
    """One request to Claude. `options` are the user's, under the names of the Messages API.

    `max_tokens` is the user's limit for requests that have none. A model whose version is not known
    is given a budget to think in, which other vendors' servers for this API take too.
    """

    name: str
    request: Request
    quirks: Quirks
    options: JsonObject
    max_tokens: int | None = None

    @property
    def _version(self) -> tuple[int, int]:
        return claude_version(self.name) or (0, 0)

    @property
    def _wanted_budget(self) -> int:
        effort = self.request.reasoning
        return THINKING_BUDGETS[effort] if effort and self._version < (4, 6) else 0

    def limits(self) -> OutputLimits:
        """Return the output limits. Thinking counts as output, and its budget must be less."""
        given = at_path(self.options, ("thinking", "budget_tokens"))
        if type(given) is int:
            least, usual = given + 1, given + _ANSWER_TOKENS
        elif budget := self._wanted_budget:
            least, usual = 2 * _LEAST_BUDGET, budget + _ANSWER_TOKENS
        elif is_thinking(self.request, self.quirks, self.options):
            least, usual = 1, THINKING_OUTPUT
        else:
            least, usual = 1, _ANSWER_TOKENS
        usual = self.max_tokens or usual
        return OutputLimits(least=least, usual=usual, longest=usual)

    @property
    def limit(self) -> int:
        """The output limit to send."""
        return self.request.max_output_tokens or self.limits().usual

    def thinking(self) -> JsonObject | None:
        """Return the fields for the request's `reasoning`, or None if the limit leaves no room."""
        if (effort := self.request.reasoning) is None:
            return {}
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if self._version >= (4, 6):
            return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
        budget = min(self._wanted_budget, max(self.limit // 2, self.limit - _ANSWER_TOKENS))
        if budget < _LEAST_BUDGET:
            return None
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    @property
    def _binds(self) -> bool:
        """Whether the model refuses thinking once anything before it has changed."""
        return self._version >= (5, 1)

    @property
    def omits_thinking(self) -> bool:
        """Whether to send no earlier thinking, as the vendor cannot be asked to check it."""
        kind = at_path(self.options, ("thinking", "type"))
        off = self.request.reasoning == "none" or kind in ("disabled", "between_tools")
        return self._binds and off

    def binding(self) -> JsonObject:
        """Return default fields that have stale thinking dropped. They need `BINDING_BETA`."""
        if not self._binds or self.omits_thinking:
            return {}
        parts = (part for message in self.request.messages for part in message.content)
        if not any(type(part) is Reasoning for part in parts):
            return {}
        kind = {} if self.request.reasoning else {"type": "adaptive"}
        return {"thinking": kind | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}}
