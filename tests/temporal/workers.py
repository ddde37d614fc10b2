"""`runweave worker` in processes of their own."""

import subprocess
import time

from tests.cli.driver import COMMAND, environment


class Workers:
    """Starts workers, each with a log in `folder`, and kills those that are left at the end."""

    def __init__(self, folder, *arguments):
        self.folder, self.arguments = folder, arguments
        self.logs = {}
        folder.mkdir(exist_ok=True)

    def start(self):
        log = self.folder / f"{len(self.logs)}.log"
        command = [*COMMAND, "worker", *map(str, self.arguments)]
        with log.open("w") as file:
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment(), stdout=file, stderr=file
            )
        self.logs[process] = log
        return process

    def wait_for(self, process, words="Serving"):
        while words not in (log := self.logs[process].read_text()):
            assert process.poll() is None, log
            time.sleep(0.05)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self.logs:
            process.kill()
            process.wait()
