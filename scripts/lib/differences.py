"""Exact lists of known differences, kept in integration-tests/differences."""

import fnmatch
import sys
import tomllib
from collections.abc import Collection, Mapping

from .harness import CHECKOUT


def are_as_listed(suite: str, found: Mapping[str, str], compared: Collection[str]) -> bool:
    """Whether, of the cases compared, the listed ones differ and no others do.

    `found` has the detail of each case that differs.
    """
    file = CHECKOUT / "integration-tests/differences" / f"{suite}.toml"
    listed = set()
    for difference in tomllib.loads(file.read_text())["difference"]:
        cases = {name for glob in difference["cases"] for name in fnmatch.filter(compared, glob)}
        if cases:
            print(f"  {len(cases):3} {difference['reason']}")
        listed |= cases
    sys.stdout.flush()
    for name in sorted(found.keys() - listed):
        print(f"not listed in {file.name}: {name}\n{found[name]}", file=sys.stderr)
    for name in sorted(listed - found.keys()):
        print(f"listed in {file.name}, but no longer differs: {name}", file=sys.stderr)
    return listed == found.keys()
