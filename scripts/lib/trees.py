"""Real source trees of a chosen size, cut from one large one so that all have the same mix."""

import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

from .harness import TOOLS, vendor_dependencies

CACHE = TOOLS / "trees"
LINUX_PACKAGE = "linux-source-6.1"
# The rows on trees are about the cost of a file, so the few large ones are left out.
LARGEST_FILE = 128 * 1024


def archive_path(files: int, source: Path | None) -> Path:
    return CACHE / f"{source.name if source else 'linux'}-{files}.tar"


def make_archive(files: int, source: Path | None) -> None:
    """Packs whole directories, picked at random with a fixed seed, until it has enough files."""
    archive = archive_path(files, source)
    if archive.exists():
        return
    roots = [source] if source else [unpack_linux(), vendor_dependencies()]
    directories = [(root, names) for root in roots for names in files_by_directory(root)]
    random.Random(0).shuffle(directories)
    picked: list[tuple[Path, Path]] = []
    for root, paths in directories:
        picked += [(path, path.relative_to(root.parent)) for path in paths[: files - len(picked)]]
    if len(picked) < 0.8 * files:
        sys.exit(f"bench: the source has only {len(picked)} files, not about {files}")
    CACHE.mkdir(parents=True, exist_ok=True)
    partial = archive.with_suffix(".partial")
    with tarfile.open(partial, "w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
        for path, name in sorted(picked):
            tar.add(path, name)
    partial.rename(archive)


def files_by_directory(root: Path) -> list[list[Path]]:
    """Leaves out dot files: some would be protected, and `.gitignore` would hide work from git."""
    result = []
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths = [Path(directory, name) for name in sorted(names) if not name.startswith(".")]
        result.append([path for path in paths if is_small_file(path)])
    return result


def is_small_file(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and path.stat().st_size <= LARGEST_FILE


def unpack_linux() -> Path:
    linux = CACHE / LINUX_PACKAGE
    if not linux.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        script = f"""mkdir -p partial; cd partial; apt-get download {LINUX_PACKAGE}
            dpkg-deb --fsys-tarfile *.deb | tar -xO ./usr/src/{LINUX_PACKAGE}.tar.xz | tar -xJ
            mv {LINUX_PACKAGE} ..; cd ..; rm -r partial"""
        if subprocess.run(["sh", "-ec", script], cwd=CACHE, check=False).returncode != 0:
            sys.exit(f"bench: cannot fetch Debian's {LINUX_PACKAGE}; name a tree with --source")
    return linux
