"""Usage: soak_writer.py TURNS WRITER. Each turn uses names that no earlier one did."""

import os
import sys
from pathlib import Path

OPERATIONS_A_TURN = 20
CHANGES_A_TURN = 14


def turn(directory: Path) -> None:
    first, second, link = directory / "first", directory / "second", directory / "link"
    directory.mkdir()
    first.write_text("one")
    with first.open("a") as file:
        file.write(" two")
    os.truncate(first, 3)
    first.chmod(0o600)
    os.utime(first, (1, 1))
    os.setxattr(first, "user.soak", b"1")
    os.link(first, second)
    first.unlink()
    second.rename(first)
    link.symlink_to("first")

    assert link.read_text() == "one"
    assert os.readlink(link) == "first"
    assert first.stat().st_mtime == 1
    assert not second.exists()
    assert sorted(os.listdir(directory)) == ["first", "link"]
    try:
        (Path.home() / directory.name).mkdir()
    except PermissionError:
        pass
    else:
        sys.exit("a write outside the repo was allowed")

    link.unlink()
    first.unlink()
    directory.rmdir()


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        turn(Path(f"writer-{sys.argv[2]}-{os.getpid()}-{number}"))
