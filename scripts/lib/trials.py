"""Runs tests against mutants. Mutated code runs only here, which is only under scripts/isolate."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

from .harness import CHECKOUT, is_isolated

MEMORY_BYTES = 3 << 30


class Runner:
    def __init__(self) -> None:
        self.worker: subprocess.Popen[str] | None = None

    def run(self, binary: str, test: str, mutants: str, seconds: float) -> tuple[str, list[str]]:
        """Returns passed, failed or hung, and with no mutant the functions that the test reached."""
        self.worker = self.worker or subprocess.Popen(
            [CHECKOUT / "scripts/isolate", "user", "python3", "-Bm", __name__],
            cwd=CHECKOUT / "scripts",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.worker.stdin and self.worker.stdout
        print(binary, test, mutants, seconds, sep="\t", file=self.worker.stdin, flush=True)
        outcome, *reached = self.worker.stdout.readline().split()
        if outcome == "hung":
            # The namespace takes with it whatever the test left running.
            self.close()
        return outcome, reached

    def close(self) -> None:
        if self.worker:
            self.worker.communicate()
            self.worker = None


def serve() -> None:
    assert is_isolated()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["RUST_BACKTRACE"] = "0"
    directory = os.environ["WRITEWARD_TEST_DIR"]
    trace = Path(directory, "trace")
    for line in sys.stdin:
        binary, test, mutants, seconds = line.split("\t")
        trace.write_text("")
        variables = {"MUTANTS": mutants} if mutants else {"MUTANTS_TRACE": str(trace)}
        with subprocess.Popen(
            [binary, "--exact", test],
            cwd=directory,
            env={**os.environ, **variables, "HOME": directory, "TMPDIR": directory},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            deadline = time.monotonic() + float(seconds)
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.003)
            outcome = {None: "hung", 0: "passed"}.get(process.returncode, "failed")
            if outcome == "hung":
                os.killpg(process.pid, signal.SIGKILL)
        print(outcome, *set(trace.read_text().split()), flush=True)


if __name__ == "__main__":
    serve()
