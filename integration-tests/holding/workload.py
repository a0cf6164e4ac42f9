"""Usage: operations.py SEED COUNT ROOT...

Does COUNT random operations beneath the roots, prints how each ended, and then prints the trees.
"""

import errno
import os
import random
import shutil
import stat
import sys

seed, count, *roots = sys.argv[1:]
chance = random.Random(seed)
NAMES = ["a", "b", ".envrc", ".devcontainer"]


def pick():
    """A path that leads through no symlink, and how it is shown."""
    root = chance.randrange(len(roots))
    names = [chance.choice(NAMES) for _ in range(chance.choice([1, 1, 2, 2, 3]))]
    for depth in range(1, len(names)):
        if os.path.islink(os.path.join(roots[root], *names[:depth])):
            names = names[:depth]
            break
    return os.path.join(roots[root], *names), "/".join([str(root), *names])


def write(path, flags, text):
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o644)
    os.write(descriptor, text.encode())
    os.close(descriptor)


def chmod(path, mode):
    if not os.path.islink(path):
        os.chmod(path, mode | (0o700 if os.path.isdir(path) else 0))


def remove_tree(path):
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)


def show(path, shown):
    found = os.lstat(path)
    if stat.S_ISDIR(found.st_mode):
        print(shown, "directory")
        for name in sorted(os.listdir(path)):
            show(os.path.join(path, name), f"{shown}/{name}")
    elif stat.S_ISLNK(found.st_mode):
        print(shown, "->", os.readlink(path))
    else:
        with open(path) as file:
            print(shown, oct(found.st_mode), found.st_size, repr(file.read()))


ACTIONS = {
    "write": lambda path, _, text: write(path, os.O_CREAT | os.O_TRUNC, text),
    "create": lambda path, _, text: write(path, os.O_CREAT | os.O_EXCL, text),
    "append": lambda path, _, text: write(path, os.O_APPEND, text),
    "mkdir": lambda path, *_: os.mkdir(path),
    "makedirs": lambda path, *_: os.mkdir(path),
    "symlink": lambda path, _, text: os.symlink(f"nowhere{text}", path),
    "chmod": lambda path, _, text: chmod(path, [0o600, 0o755][int(text) % 2]),
    "unlink": lambda path, *_: os.unlink(path),
    "rmdir": lambda path, *_: os.rmdir(path),
    "rmtree": lambda path, *_: remove_tree(path),
    "rename": lambda path, other, _: os.rename(path, other),
    "move": lambda path, other, _: os.rename(path, other),
}

os.umask(0o022)
for _ in range(int(count)):
    action = chance.choice(sorted(ACTIONS))
    (path, shown), (other, other_shown) = pick(), pick()
    try:
        ACTIONS[action](path, other, str(chance.randrange(1000)))
        outcome = "ok"
    except OSError as error:
        outcome = errno.errorcode[error.errno]
    print(action, shown, other_shown, outcome)
for number, root in enumerate(roots):
    show(root, str(number))
