"""What the protocols have in common whose messages are lists of blocks, with the system's apart."""

from collections.abc import Callable, Sequence

from runweave.core import JsonObject
from runweave.model import OutputSchema, Part

from ._answers import json_wish
from ._claude import CLAUDE_DIALECT
from ._encoder import Encoder
from ._ordering import OPENING

Blocks = list[JsonObject]
Turn = tuple[bool, Blocks]
"""Whether it is the assistant who speaks, and what is said."""


class BlockEncoder(Encoder):
    """The base of the encoders for Messages, Converse and `generateContent`."""

    def blocks(self, parts: Sequence[Part], role: str) -> Blocks:
        """Return the blocks for one message's parts, which may be none."""
        raise NotImplementedError

    def text_block(self, text: str) -> JsonObject:
        return {"text": text}

    def conversation(self) -> tuple[Blocks, list[Turn]]:
        """Return all the instructions, and turns that alternate, the user's first."""
        system: Blocks = []
        turns: list[Turn] = []
        for role, parts in self.sendable_messages():
            blocks, assistant = self.blocks(parts, role), role == "assistant"
            if role == "system":
                system += blocks
            elif turns and turns[-1][0] == assistant:
                turns[-1][1].extend(blocks)
            elif blocks:
                turns.append((assistant, blocks))
        if turns and turns[0][0]:
            turns.insert(0, (False, [self.text_block(OPENING)]))
        return system, turns

    def claude_schema(self, system: Blocks) -> JsonObject | None:
        """Return the output's schema as Claude takes it, or else ask for it in `system`."""
        output = self.request.output
        if not isinstance(output, OutputSchema):
            if output == "json":
                self.emulate("structured_output", "JSON output has no schema")
            return None
        schema = self.strict_output(output, CLAUDE_DIALECT)
        if schema is None and self.quirks.reads_schema:  # or it has been told already
            system.append(self.text_block(json_wish(output)))
        return schema


def results_and_rest(blocks: Blocks, is_result: Callable[[JsonObject], bool]) -> list[Blocks]:
    """Split a user's turn in two, since results must come first and may have to stand alone."""
    return [[b for b in blocks if is_result(b)], [b for b in blocks if not is_result(b)]]
