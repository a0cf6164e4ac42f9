"""A program in a terminal of its own, which tmux provides."""

import contextlib
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 180
ENDED = "the command ended with status"


class Stuck(Exception):
    pass


@dataclass
class Terminal:
    socket: Path

    def tmux(self, *arguments: str) -> str:
        return subprocess.check_output(["tmux", "-u", "-S", self.socket, *arguments], text=True)

    def screen(self, history: bool = False) -> str:
        return self.tmux("capture-pane", "-p", "-J", *(["-S", "-"] if history else []))

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def comes_true(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def keep_trying(self, act: Callable[[], None], done: Callable[[], object], what: str) -> None:
        """A program that is still drawing a dialog may drop a key, so `act` is repeated."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            act()
            if self.comes_true(done, 5):
                return
            if time.monotonic() > deadline or (ENDED in self.screen() and not done()):
                raise Stuck(f"waited in vain for {what}:\n{self.screen(history=True)}")

    def wait_until(self, done: Callable[[], object], what: str) -> None:
        self.keep_trying(lambda: None, done, what)

    def shows(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.screen()))

    def wait_for(self, pattern: str) -> None:
        self.wait_until(lambda: self.shows(pattern), repr(pattern))

    def enter(self, line: str, taken: Callable[[], object]) -> None:
        """Types a line, and presses Enter until it is `taken`."""
        before = self.screen().count(line)
        self.press("-l", line)
        self.comes_true(lambda: self.screen().count(line) > before, 10)
        # Keys that follow each other at once count as pasted text.
        time.sleep(0.5)
        self.keep_trying(lambda: self.press("Enter"), taken, f"{line!r} to be taken")


@contextlib.contextmanager
def start(command: Sequence[str], directory: Path, env: dict[str, str]) -> Iterator[Terminal]:
    """Runs `command`, and then prints ENDED and its exit status."""
    script = f'{shlex.join(command)}; echo "{ENDED} $?"; exec sleep {PATIENCE_SECONDS}'
    with tempfile.TemporaryDirectory() as sockets:
        terminal = Terminal(Path(sockets, "tmux"))
        session = ["new-session", "-d", "-x", "200", "-y", "50", "sh", "-c", script]
        server: list[str | Path] = ["tmux", "-u", "-f", "/dev/null", "-S", terminal.socket]
        subprocess.run([*server, *session], cwd=directory, env=env, check=True)
        try:
            yield terminal
        finally:
            terminal.tmux("kill-server")
