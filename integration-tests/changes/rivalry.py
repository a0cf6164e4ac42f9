"""Checks that undo, redo and apply never take away what someone else wrote.

Usage: rivalry.py SEED ROUNDS CASES OPERATIONS

In each round a session does OPERATIONS random things in each of CASES directories. This process
picks them, and writes to the same directories itself: between two operations, straight after one,
and at the same moment. All that it writes is a numbered token, so a token that was in the tree
before a command and is not there afterwards is lost work. Some rounds go back in two halves, by
way of a checkpoint.
"""

import contextlib
import ctypes
import json
import os
import random
import re
import shutil
import stat
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE

NAMES = "abcd"
TOKEN = re.compile(rb"<\d{9}>")
AT_FDCWD, RENAME_EXCHANGE = -100, 2
Operation = tuple[str, str, str]


def serve() -> None:
    """The session's side."""
    held: list[int] = []
    libc = ctypes.CDLL(None)

    def opened(path: str, how: str) -> int:
        flags = {"truncate": os.O_TRUNC, "append": os.O_APPEND, "over": 0}[how]
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | flags, 0o644)

    def write(path: str, how: str) -> None:
        with os.fdopen(opened(path, how), "wb") as file:
            file.write(b"agent\n")

    def hold(path: str, how: str) -> None:
        held.append(opened(path, how))
        if len(held) > 3:
            os.close(held.pop(0))

    def exchange(one: str, other: str) -> None:
        libc.renameat2(AT_FDCWD, one.encode(), AT_FDCWD, other.encode(), RENAME_EXCHANGE)

    actions: dict[str, Callable[[str, str], object]] = {
        "write": write,
        "hold": hold,
        "write-held": lambda *_: [os.write(descriptor, b"more\n") for descriptor in held[-2:]],
        "rename": os.rename,
        "link": os.link,
        "exchange": exchange,
        "mkdir": lambda path, _: os.mkdir(path),
        "unlink": lambda path, _: os.unlink(path),
        "remove-tree": lambda path, _: shutil.rmtree(path),
        "chmod": lambda path, _: os.chmod(path, 0o700),
        "truncate": lambda path, _: os.truncate(path, 11),
    }
    for line in sys.stdin:
        name, one, other = json.loads(line)
        with contextlib.suppress(OSError):
            actions[name](one, other)
        print(flush=True)


def walk(top: str) -> tuple[list[str], list[str]]:
    """The files and the directories beneath `top`."""
    files, directories = [], []
    for parent, inner, names in os.walk(top):
        files += [f"{parent}/{name}" for name in names]
        directories += [f"{parent}/{name}" for name in inner]
    return sorted(files), sorted(directories)


def copies(top: str) -> Counter[bytes]:
    return Counter(it for path in walk(top)[0] for it in TOKEN.findall(Path(path).read_bytes()))


def tokens(top: str) -> set[bytes]:
    return set(copies(top))


def picture(top: str) -> dict[str, object]:
    files, directories = walk(top)
    modes = {path: stat.S_IMODE(os.stat(path).st_mode) for path in files + directories}
    return {path: (mode, path in files and Path(path).read_bytes()) for path, mode in modes.items()}


class Case:
    """One directory. Without `is_shared` the session has it to itself."""

    def __init__(self, top: str, seed: str, is_shared: bool) -> None:
        self.top, self.random, self.is_shared = top, random.Random(seed + top), is_shared
        self.story: list[object] = []
        self.written = 0
        os.mkdir(top)
        for _ in range(10):
            self.intrude(racing=False)
        self.start = picture(top)

    def paths(self) -> tuple[str, str, str, str]:
        """A file, a directory, either of the two, and a name that may be free."""
        files, directories = walk(self.top)
        pick, absent = self.random.choice, [f"{self.top}/absent"]
        name = f"{pick([self.top, *directories])}/{pick(NAMES)}"
        either = pick(files + directories or absent)
        return pick(files or absent), pick(directories or absent), either, name

    def operation(self) -> Operation:
        file, directory, either, name = self.paths()
        target = self.random.choice([file, name])
        how = self.random.choice(["truncate", "append", "append", "over"])
        return self.random.choice(
            [
                *[("write", target, how)] * 4,
                *[("hold", target, how), ("write-held", "", ""), ("mkdir", name, "")] * 2,
                *[("rename", file, target), ("rename", directory, name)] * 3,
                ("rename", file, self.paths()[0]),
                ("exchange", either, self.paths()[2]),
                ("link", file, name),
                ("unlink", file, ""),
                ("remove-tree", self.random.choice([directory, name]), ""),
                ("chmod", either, ""),
                ("truncate", file, ""),
            ]
        )

    def intrude(self, racing: bool, near: str = "") -> None:
        file, _, either, name = self.paths()
        path = near if near and self.random.random() < 0.6 else self.random.choice([file, name])
        kinds = ["append"] * 3 + ["save"] * 2 + ["mkdir", "mkdir", "rename", "unlink"]
        # One that leaves the size alone, inside the session's own system call, cannot be seen.
        kind = self.random.choice(kinds if racing else [*kinds, "overwrite"])
        self.written += 1
        token = b"<%09d>" % self.written
        self.story.append(("outside", kind, path, either, name, token, racing))
        with contextlib.suppress(OSError):
            if kind == "append":
                with open(path, "ab") as appended:
                    appended.write(token)
            elif kind == "save":
                Path(f"{self.top}.new").write_bytes(token)
                os.rename(f"{self.top}.new", path)
            elif kind == "overwrite":
                before = os.stat(path).st_mtime_ns
                # Before Linux 6.13 the time of a file moves only at each tick.
                while os.stat(path).st_mtime_ns == before:
                    with open(path, "r+b") as overwritten:
                        overwritten.write(token)
            elif kind == "mkdir":
                os.mkdir(name)
            elif kind == "rename":
                os.rename(either, name)
            else:
                os.unlink(path)

    def play(self, agent: "subprocess.Popen[str]") -> None:
        assert agent.stdin and agent.stdout
        operation = self.operation()
        chance = self.random.random() if self.is_shared else 1
        self.story.append(operation)
        print(json.dumps(operation), file=agent.stdin, flush=True)
        # A truncation gives the same size with or without a write inside it, which cannot be seen.
        if chance < 0.1 and operation[0] != "truncate":
            self.intrude(racing=True, near=operation[1])
        assert agent.stdout.readline(), "the session has ended"
        if 0.1 <= chance < 0.25:
            self.intrude(racing=False, near=operation[1])

    def require(self, holds: bool, what: str, output: str) -> None:
        if not holds:
            story = "\n".join(map(str, self.story))
            said = "\n".join(line for line in output.splitlines() if self.top in line)
            sys.exit(f"{story}\n{said}\n{self.top}: {what}")

    def intrude_again(self) -> set[bytes]:
        """Gives the tokens that it adds."""
        before = tokens(self.top)
        for _ in range(2 if self.is_shared and self.random.random() < 0.5 else 0):
            self.intrude(racing=False)
        return tokens(self.top) - before


def keeps(command: str, cases: list[Case], wanted: list[set[bytes]]) -> str:
    done = subprocess.run(
        ["writeward", *command.split()], check=False, capture_output=True, text=True
    )
    output = done.stdout + done.stderr
    assert done.returncode in (0, 1), output
    for case, kept in zip(cases, wanted, strict=True):
        case.story.append(command)
        lost = kept - tokens(case.top)
        case.require(not lost, f"{command} lost {lost}", output)
    return output


def play_all(agent: "subprocess.Popen[str]", cases: list[Case], operations: int) -> None:
    for case in cases:
        for _ in range(operations):
            case.play(agent)


def play_round(seed: str, kind: str, count: int, operations: int) -> None:
    cases = [Case(f"t{number:03}", seed, number % 4 > 0) for number in range(count)]
    options = ["--stage"] if kind == "staged" else []
    command = ["writeward", "run", *options, "--", sys.executable, __file__]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True) as agent:
        play_all(agent, cases, operations // 2)
        halfway = [picture(case.top) for case in cases]
        if "halves" in kind:
            subprocess.run(["writeward", "checkpoint", "half"], check=True, stdout=DEVNULL)
            for case in cases:
                case.story.append("checkpoint half")
        play_all(agent, cases, operations - operations // 2)
        if "live" not in kind:
            agent.communicate()
        added = [case.intrude_again() for case in cases]
        left = [tokens(case.top) for case in cases]
        if "halves" in kind:
            if "forced" in kind:
                output = keeps("undo --to half --force", cases, [set() for _ in cases])
            else:
                output = keeps("undo --to half", cases, left)
            for case, then, kept in zip(cases, halfway, left, strict=True):
                case.require(case.is_shared or picture(case.top) == then, "half differs", output)
                kept |= case.intrude_again()
        before = [tokens(case.top) for case in cases]
        if kind == "staged":
            for case, new in zip(cases, added, strict=True):
                keeps(f"apply {case.top}", [case], [new])
            # A token that only the stage had goes back into the stage.
            before = [old & tokens(case.top) for case, old in zip(cases, before, strict=True)]
        worked = [picture(case.top) for case in cases]
        output = keeps("undo", cases, before)
        for case in (case for case in cases if not case.is_shared):
            case.require(picture(case.top) == case.start, "undo left something", output)
        # Redo deletes again what the session had deleted, so what undo brought back does not count.
        # If the outsider now destroys one copy of a token, the other may be such a one.
        wanted = []
        for case, old, kept in zip(cases, before, left, strict=True):
            undone, new = copies(case.top), case.intrude_again()
            wanted.append(new | (old & kept & tokens(case.top)) - set(undone - copies(case.top)))
        output = keeps("undo --redo", cases, wanted)
        for case, then in zip(cases, worked, strict=True):
            case.require(case.is_shared or picture(case.top) == then, "redo differs", output)
    subprocess.run("rm -rf t[0-9]* ~/.local/state/writeward/sessions/*", shell=True, check=True)


def main() -> None:
    first, rounds, cases, operations = map(int, sys.argv[1:])
    for seed in range(first, first + rounds):
        kind = ["ended", "live", "staged", "forced halves", "live halves"][seed % 5]
        play_round(str(seed), kind, cases, operations)
        print(f"seed {seed}: {(seed - first + 1) * cases * operations} operations", flush=True)


if sys.argv[1:]:
    main()
else:
    serve()
