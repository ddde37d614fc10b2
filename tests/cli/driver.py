"""Runs the command in a process of its own, as a user does."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass

import pytest

from runweave.cli import main

COMMAND = [sys.executable, "-m", "runweave.cli"]


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def suggested(self, verb):
        """The arguments of each `runweave VERB ...` line that the command printed."""
        lines = (line.strip() for line in (self.out + self.err).splitlines())
        return [shlex.split(line)[1:] for line in lines if line.startswith(f"runweave {verb} ")]


def environment(**more):
    dropped = ("UV_RUN_RECURSION_DEPTH", "RUNWEAVE_TRACEBACK", "FORCE_COLOR", "NO_COLOR")
    return {name: value for name, value in os.environ.items() if name not in dropped} | more


def start(*arguments, cwd, env=None):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=environment(**env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(process):
    with process:
        try:
            out, err = process.communicate(timeout=170)
        finally:
            process.kill()
    return Finished(process.returncode, out, err)


def runweave(*arguments, cwd, env=None):
    return finish(start(*arguments, cwd=cwd, env=env))


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """The command in this process and a scratch folder, which is faster where that will do."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)

    def run(*arguments):
        code = main(list(map(str, arguments)))
        return Finished(code, *capfd.readouterr())

    return run
