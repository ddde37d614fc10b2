"""For writing a package that runs or reads effects, as the agent and eval packages do."""

from typing import TYPE_CHECKING

from runweave.core.extend import import_late

from ._basics.code import code_version, remember_source, settings_of
from ._basics.recovery import Recomputation
from ._basics.request import outside_any_run, repeating_run
from ._inbox.ask import answers_of
from ._ledger.listing import (
    CallRecord,
    linked_executions,
    list_calls,
    list_signals,
    open_executions,
)
from ._matching.children import callers_level, execute_call, is_found_by_content
from ._matching.failures import cause_of, is_safe_to_resume
from ._matching.invocation import retry_later
from ._matching.lookup import effect_finder, writes_below
from ._matching.unfinished import Unfinished, abandon_reads
from ._perform.approval import find_approval
from ._perform.lost import note_lost_output
from ._replay.recording import was_recorded

if TYPE_CHECKING:
    from ._inbox.edits import check_result
    from ._inbox.schema_words import schema_in_words

import_late(__name__, "._inbox.schema_words", "._inbox.edits")

__all__ = [
    "CallRecord",
    "Recomputation",
    "Unfinished",
    "abandon_reads",
    "answers_of",
    "callers_level",
    "cause_of",
    "check_result",
    "code_version",
    "effect_finder",
    "execute_call",
    "find_approval",
    "is_found_by_content",
    "is_safe_to_resume",
    "linked_executions",
    "list_calls",
    "list_signals",
    "note_lost_output",
    "open_executions",
    "outside_any_run",
    "remember_source",
    "repeating_run",
    "retry_later",
    "schema_in_words",
    "settings_of",
    "was_recorded",
    "writes_below",
]
