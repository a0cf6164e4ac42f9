"""Runs each list of operations on stdin in a process of its own, all at once.

Each process prints its pid and how many of its changes succeeded.
"""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Callable

AT_FDCWD = -100
RENAME_EXCHANGE = 2
libc = ctypes.CDLL(None)


def write(path: str, flags: int) -> None:
    # O_NONBLOCK, because the path may have become a FIFO.
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | flags, 0o644)
    try:
        os.write(fd, b"changed")
    finally:
        os.close(fd)


def swap(path: str, other: str) -> None:
    libc.renameat2(AT_FDCWD, path.encode(), AT_FDCWD, other.encode(), RENAME_EXCHANGE)


OPERATIONS: dict[str, Callable[[str, str], None]] = {
    "append": lambda path, _: write(path, os.O_APPEND),
    "overwrite": lambda path, _: write(path, os.O_TRUNC),
    "truncate": lambda path, _: os.truncate(path, 1),
    "chmod": lambda path, _: os.chmod(path, 0o750),
    "utimes": lambda path, _: os.utime(path, (1, 1)),
    "xattr": lambda path, _: os.setxattr(path, "user.changed", b"1"),
    "unlink": lambda path, _: os.unlink(path),
    "mkdir": lambda path, _: os.mkdir(path),
    "rmdir": lambda path, _: os.rmdir(path),
    "fifo": lambda path, _: os.mkfifo(path),
    "symlink": lambda path, other: os.symlink(os.path.abspath(other), path),
    "link": os.link,
    "rename": os.rename,
    "swap": swap,
}
# The kernel answers a rename between two names of one file by itself.
MAY_CHANGE_NOTHING = {"rename", "swap"}


def locate(path: str) -> str:
    """Under Landlock, the repo's mirror is the working directory and not `~/repo`."""
    in_repo = path.removeprefix("repo/")
    return in_repo if in_repo != path else os.path.expanduser(f"~/{path}")


def run(operations: list[list[str]]) -> int:
    changes = 0
    for kind, path, other in operations:
        with contextlib.suppress(OSError):
            OPERATIONS[kind](locate(path), locate(other))
            changes += kind not in MAY_CHANGE_NOTHING
    return changes


def main() -> None:
    writers = json.load(sys.stdin)
    gun, trigger = os.pipe()
    for operations in writers:
        if os.fork() == 0:
            os.close(trigger)
            os.read(gun, 1)
            os.write(1, f"{os.getpid()} {run(operations)}\n".encode())
            return
    os.close(trigger)
    statuses = [os.wait()[1] for _ in writers]
    sys.exit(any(statuses))


main()
