"""The command's entry point, which keeps Cyclopts out of `import runweave.eval`."""

import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None, *, prog: str = "runweave-eval") -> int:
    """Run the command on `argv`, or on this process's arguments, and give its exit code.

    That is 0 if every gate passed, 2 if one failed, 1 for bad usage, files or artifacts, and 130
    after an interruption.
    """
    from .app import dispatch

    return dispatch(sys.argv[1:] if argv is None else argv, prog)
