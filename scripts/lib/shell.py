"""A shell that stays up behind a guard or a mount, and times commands where they run."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .harness import Arguments, Home

LOOP = """while IFS= read -r script; do
    start=$EPOCHREALTIME; eval "$script" </dev/null >/dev/null; echo "$? $start $EPOCHREALTIME"
done"""


class Shell:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def time(self, script: str) -> float:
        """Runs one line, and returns the seconds that it took. A failure ends the script."""
        assert self.process.stdin and self.process.stdout
        print(script, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().split()
        if answer[:1] != ["0"]:
            sys.exit(f"this failed: {script}")
        return float(answer[2]) - float(answer[1])


@contextlib.contextmanager
def start(home: Home, wrapper: Arguments, directory: Path | None = None) -> Iterator[Shell]:
    with subprocess.Popen(
        [*wrapper, "bash", "-c", LOOP],
        cwd=directory or home.repo,
        env=home.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        shell = Shell(process)
        shell.time("true")
        yield shell
