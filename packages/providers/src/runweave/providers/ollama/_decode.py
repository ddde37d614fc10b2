"""Decodes the lines of a chat reply into events."""

from runweave.core import JsonObject
from runweave.core.extend import dump_exact_json
from runweave.model import Reasoning, Text, TokenUsage

from .._transport import Decoder, count

_DURATIONS = ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")
_LINE = frozenset(
    {"model", "created_at", "message", "done", "done_reason", "prompt_eval_count", "eval_count"}
).union(_DURATIONS)
_MESSAGE = frozenset({"role", "content", "thinking", "tool_calls"})
_SMALLEST_CUT = 500  # tokens; below this, a poor guess is likelier than a cut
_TEXT = Text()


class OllamaDecoder(Decoder):
    ndjson = True
    prompt_tokens = 0
    """A guess at the size of what was sent."""

    def on_event(self, data: JsonObject) -> None:
        if not self.started:
            self.identify(None, data.get("model"))
        self.note_unknown("", data, _LINE)
        if message := data.get("message"):
            if thinking := message.get("thinking"):
                self.write("thinking", thinking, Reasoning(provider=self.issuer))
            self.write("text", message.get("content"), _TEXT)
            for call in message.get("tool_calls") or ():
                arguments = call["function"].get("arguments") or {}
                self.open("call", self.call(call.get("id"), call["function"]["name"]))
                self.write(
                    "call", arguments if isinstance(arguments, str) else dump_exact_json(arguments)
                )
                self.end("call")
            self.note_unknown("message.", message, _MESSAGE)
        if data.get("done") is True:
            self._conclude(data)

    def _conclude(self, data: JsonObject) -> None:
        read = count(data, "prompt_eval_count")
        self.report(TokenUsage(read, count(data, "eval_count")))
        if read is not None and self.prompt_tokens > max(2 * read, read + _SMALLEST_CUT):
            self.warn(
                "prompt.truncated",
                f"Ollama read {read:,} tokens of a prompt of about {self.prompt_tokens:,}, so it "
                "may have cut it. Shorten the prompt, or use a model with a larger window.",
            )
        self.metadata |= {f"ollama.{name}": data[name] for name in _DURATIONS if name in data}
        self.complete(data.get("done_reason"), {})
