"""Does seeded random file operations in each directory given, and prints how each one went.

Usage: operations.py SEED COUNT plain|links DIRECTORY...

The same seed on the same tree does the same things, so two runs can be compared line by line.
"""

import ctypes
import errno
import hashlib
import os
import random
import stat
import sys
from collections.abc import Callable

NAMES = ["a", "b", "c", "d e", "\udcff\n"]
AT_FDCWD = -100
RENAME_EXCHANGE = 2


def entries(top: str) -> list[str]:
    found = []
    for name in sorted(os.listdir(top)):
        path = os.path.join(top, name)
        found.append(path)
        if stat.S_ISDIR(os.lstat(path).st_mode):
            found += entries(path)
    return found


def remove_tree(top: str) -> None:
    """In a fixed order, so that a refusal part-way leaves the same tree everywhere."""
    for path in reversed([top, *entries(top)]):
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)


def describe(path: str) -> str:
    mode = os.lstat(path).st_mode
    body = os.readlink(path) if stat.S_ISLNK(mode) else ""
    if stat.S_ISREG(mode):
        with open(path, "rb") as file:
            body = hashlib.sha1(file.read()).hexdigest()
    return f"{path!a} {mode:o} {body!r}"


class Operations:
    def __init__(self, top: str, seed: str, links: bool) -> None:
        self.top = top
        self.random = random.Random(seed + top)
        self.descriptors: list[int] = []
        self.choices: list[Callable[[], object]] = [
            *[self.write] * 5,
            *[lambda: os.mkdir(self.name())] * 3,
            *[lambda: os.rename(self.existing(), self.name())] * 3,
            lambda: os.rename(self.existing(), self.existing()),
            lambda: os.unlink(self.existing()),
            lambda: os.rmdir(self.existing(stat.S_ISDIR)),
            lambda: os.truncate(self.existing(stat.S_ISREG), self.random.randrange(30)),
            lambda: os.symlink(self.random.choice(["none", "../../t0", "/absent"]), self.name()),
            lambda: os.chmod(self.existing(stat.S_ISREG), self.mode(0o600, 0o755, 0o444)),
            lambda: os.chmod(self.existing(stat.S_ISDIR), self.mode(0o700, 0o755, 0o555)),
            lambda: os.utime(self.existing(stat.S_ISREG), (1, 1)),
            self.seldom(lambda: remove_tree(self.existing(stat.S_ISDIR))),
            self.seldom(lambda: os.mkfifo(self.name())),
            self.exchange,
            self.hold_open,
            self.write_held,
        ]
        if links:
            self.choices.append(lambda: os.link(self.existing(stat.S_ISREG), self.name()))

    def seldom(self, operation: Callable[[], object]) -> Callable[[], object]:
        return lambda: self.random.random() < 0.3 and operation()

    def mode(self, *modes: int) -> int:
        return self.random.choice(modes)

    def existing(self, kind: Callable[[int], bool] = bool) -> str:
        paths = [path for path in entries(self.top) if kind(os.lstat(path).st_mode)]
        return self.random.choice(paths or [os.path.join(self.top, "absent")])

    def name(self) -> str:
        nested = self.random.random() < 0.7
        parent = self.existing(stat.S_ISDIR) if nested else self.top
        return os.path.join(parent, self.random.choice(NAMES))

    def data(self) -> bytes:
        text = f"line {self.random.randrange(1000)}\n".encode()
        return self.random.choice([text, text * 3, text[:-1], b"\0" + text, b""])

    def open(self) -> int:
        path = self.random.choice([self.name(), self.existing(stat.S_ISREG)])
        if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, "not a file")
        how = self.random.choice([os.O_TRUNC, os.O_APPEND, 0])
        return os.open(path, os.O_WRONLY | os.O_CREAT | how, 0o666)

    def write(self) -> None:
        descriptor = self.open()
        os.write(descriptor, self.data())
        os.close(descriptor)

    def hold_open(self) -> None:
        self.descriptors.append(self.open())
        if len(self.descriptors) > 3:
            os.close(self.descriptors.pop(0))

    def write_held(self) -> None:
        if self.descriptors:
            os.write(self.random.choice(self.descriptors), self.data())

    def exchange(self) -> None:
        one, other = os.fsencode(self.existing()), os.fsencode(self.existing())
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE) != 0:
            raise OSError(ctypes.get_errno(), "exchange")

    def run(self, count: int) -> None:
        for _ in range(count):
            choice = self.random.randrange(len(self.choices))
            try:
                self.choices[choice]()
                print(self.top, choice, "done", flush=True)
            except OSError:
                print(self.top, choice, "failed", flush=True)
        for descriptor in self.descriptors:
            os.close(descriptor)
        for path in entries(self.top):
            print(describe(path))


def main() -> None:
    seed, count, kinds, *tops = sys.argv[1:]
    for top in tops:
        os.makedirs(top, exist_ok=True)
        Operations(top, seed, kinds == "links").run(int(count))


main()
