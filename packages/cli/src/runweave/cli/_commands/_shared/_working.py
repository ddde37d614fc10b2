"""What the commands that have a worker inside share."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from runweave.core import Failure, JsonObject, KeepErrors, Outcome, RunOptions, RunweaveError
from runweave.core.extend import redact
from runweave.ops import InvalidProgram, Program

from ..._terminal._errors import UsageError, explain
from ..._terminal._output import note
from ._instrumented import Execute


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    log = logging.getLogger("runweave.service")
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [_LogToStderr()], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = before


class _LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))


class Served:
    """Lets a worker run a program, with the error messages of `runweave run`."""

    def __init__(self, program: Program, execute: Execute) -> None:
        self.name = program.path.stem
        self._program, self._execute = program, execute

    async def run(self, input: JsonObject | None, /, **options: Unpack[RunOptions]) -> Outcome[Any]:
        program = self._program
        try:
            if not isinstance(input, dict | None):
                raise UsageError(f"{program.path.name} takes an object, of its arguments by name.")
            return await self._execute(program.decode(input or {}), **options)
        except Exception as error:
            ours = isinstance(error, RunweaveError | ExceptionGroup)
            if ours and not isinstance(error, InvalidProgram):
                raise
            if os.environ.get("RUNWEAVE_TRACEBACK"):
                logging.getLogger("runweave.service").exception("The program raised")
            keep = any(isinstance(each, KeepErrors) for each in options.get("policies", ()))
            if not (keep or isinstance(error, UsageError | InvalidProgram)):
                raise RunweaveError(str(Failure.of(error))) from error
            raise RunweaveError(redact(explain(error, program.path))) from error
