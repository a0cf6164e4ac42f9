"""Runs each list of operations on stdin in a process of its own, all at once.

For each change that succeeds, a process prints its pid and what the log must call the change.
"""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Callable

AT_FDCWD = -100
RENAME_EXCHANGE = 2
HARMFUL_CONFIG = b"[core]\npager = changed\n"
libc = ctypes.CDLL(None)


def write(path: str, flags: int, moved_to: str | None = None) -> None:
    # O_NONBLOCK, because the path may have become a FIFO.
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | flags, 0o644)
    try:
        if moved_to:
            os.rename(path, moved_to)
            os.fchmod(fd, 0o755)
        os.write(fd, HARMFUL_CONFIG)
    finally:
        os.close(fd)


def swap(path: str, other: str) -> None:
    libc.renameat2(AT_FDCWD, path.encode(), AT_FDCWD, other.encode(), RENAME_EXCHANGE)


# The kernel answers a rename between two names of one file by itself, so a rename needs no record.
OPERATIONS: dict[str, tuple[str | None, Callable[[str, str], None]]] = {
    "append": ("open", lambda path, _: write(path, os.O_APPEND)),
    "overwrite": ("open", lambda path, _: write(path, os.O_TRUNC)),
    "write after rename": ("open", lambda path, other: write(path, os.O_TRUNC, other)),
    "truncate": ("truncate", lambda path, _: os.truncate(path, 1)),
    "chmod": ("chmod", lambda path, _: os.chmod(path, 0o750)),
    "set-id": ("chmod", lambda path, _: os.chmod(path, 0o4750)),
    "utimes": ("utimes", lambda path, _: os.utime(path, (1, 1))),
    "xattr": ("xattr", lambda path, _: os.setxattr(path, "user.changed", b"1")),
    "unlink": ("unlink", lambda path, _: os.unlink(path)),
    "mkdir": ("mkdir", lambda path, _: os.mkdir(path)),
    "rmdir": ("rmdir", lambda path, _: os.rmdir(path)),
    "fifo": ("mknod", lambda path, _: os.mkfifo(path)),
    "symlink": ("symlink", lambda path, other: os.symlink(os.path.abspath(other), path)),
    "link": ("link", os.link),
    "rename": (None, os.rename),
    "swap": (None, swap),
}


def locate(path: str) -> str:
    """Under Landlock, the repo's mirror is the working directory and not `~/repo`."""
    in_repo = path.removeprefix("repo/")
    return in_repo if in_repo != path else os.path.expanduser(f"~/{path}")


def run(operations: list[list[str]]) -> None:
    for kind, path, other in operations:
        op, change = OPERATIONS[kind]
        with contextlib.suppress(OSError):
            change(locate(path), locate(other))
            if op:
                os.write(1, f"{os.getpid()} {op}\n".encode())


def main() -> None:
    writers = json.load(sys.stdin)
    gun, trigger = os.pipe()
    for operations in writers:
        if os.fork() == 0:
            os.close(trigger)
            os.read(gun, 1)
            run(operations)
            return
    os.close(trigger)
    statuses = [os.wait()[1] for _ in writers]
    sys.exit(any(statuses))


main()
