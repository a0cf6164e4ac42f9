"""Builds a copy of the crate with all its mutants, among which $MUTANTS picks at run time.

Each function starts with one copy of its body for each of its mutants. Where the compiler reports
an error in a copy, that mutant is unviable, and the next attempt leaves it out.
"""

import json
import re
import subprocess
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .harness import CHECKOUT, TARGET, TOOLS

WORK = TARGET / "mutants"
TREE = WORK / "tree"

RUNTIME = """
mod mutant {
    use std::{env, fs::File, io::Write};

    pub fn choose(function: &str) -> u32 {
        if let Ok(path) = env::var("MUTANTS_TRACE") {
            let trace = File::options().append(true).open(path);
            let _ = trace.and_then(|mut trace| trace.write(format!("{function}\\n").as_bytes()));
        }
        let chosen = env::var("MUTANTS").unwrap_or_default();
        let mut numbers = chosen.split(' ').filter_map(|it| it.strip_prefix(function)?.strip_prefix('='));
        numbers.next().map_or(0, |number| number.parse().unwrap())
    }

    // Gives the bodies of a function that returns `impl Iterator` one type.
    pub enum Either<A, B> { This(A), Next(B) }

    // Keeps a wrong item type from being blamed on the signature.
    pub fn of<T>(it: impl Iterator<Item = T>) -> impl Iterator<Item = T> { it }

    impl<A: Iterator, B: Iterator<Item = A::Item>> Iterator for Either<A, B> {
        type Item = A::Item;
        fn next(&mut self) -> Option<A::Item> {
            match self { Self::This(it) => it.next(), Self::Next(it) => it.next() }
        }
    }
}
"""
ITERATOR = re.compile(r"-> impl Iterator<Item ?=(.*?)> ?(\+.*)?")
PASS_VARIABLES = '.envs(std::env::vars().filter(|(name, _)| name.starts_with("MUTANTS")))'


@dataclass(frozen=True)
class Mutant:
    # Has no line number, so that it outlasts edits elsewhere in the file.
    name: str
    file: str
    line: int
    span: range
    replacement: str
    # The inside of the outermost function that holds it. A constant has none.
    body: range | None
    # The item type, if that function returns `impl Iterator`.
    item: str | None

    @property
    def number(self) -> int:
        return checksum([self.name])

    @property
    def function(self) -> str:
        return f"{self.file}@{self.body.start}" if self.body else ""

    def applied(self, source: str, part: range) -> str:
        before, after = source[part.start : self.span.start], source[self.span.stop : part.stop]
        return before + self.replacement + after


def checksum(texts: Sequence[str]) -> int:
    return zlib.crc32("".join(texts).encode(errors="surrogateescape"))


def read_sources() -> dict[str, str]:
    files = [CHECKOUT / name for name in ("Cargo.toml", "Cargo.lock", "README.md")]
    for directory in ("src", "policies", "packaging", "integration-tests"):
        files += (CHECKOUT / directory).rglob("*")
    return {
        str(file.relative_to(CHECKOUT)): file.read_bytes().decode(errors="surrogateescape")
        for file in sorted(files)
        if file.is_file() and file.suffix != ".pyc"
    }


def list_mutants(sources: dict[str, str], directories: tuple[str, ...]) -> Any:
    """What cargo-mutants lists, which takes it seconds."""
    code = [text for file, text in sources.items() if file.startswith(directories)]
    cached = WORK / f"listing-{checksum(code)}.json"
    if not cached.exists():
        command = [str(TOOLS / "bin/cargo-mutants"), "mutants", "--list", "--json"]
        command += [f"--file={directory}**" for directory in directories]
        WORK.mkdir(parents=True, exist_ok=True)
        cached.write_bytes(subprocess.check_output(command, cwd=CHECKOUT))
    return json.loads(cached.read_text())


def find_mutants(sources: dict[str, str], directories: tuple[str, ...]) -> list[Mutant]:
    listed = list_mutants(sources, directories)

    def offsets(file: str, span: dict[str, dict[str, int]]) -> range:
        lines = sources[file].split("\n")
        start, end = (
            sum(map(len, lines[: at["line"] - 1])) + at["line"] + at["column"] - 2
            for at in (span["start"], span["end"])
        )
        return range(start, end)

    functions: dict[str, dict[range, str]] = defaultdict(dict)
    for entry in listed:
        if function := entry["function"]:
            file, span = entry["file"], offsets(entry["file"], function["span"])
            # After rustfmt, the first line that ends in a brace is the signature's last.
            body = range(sources[file].index("{\n", span.start) + 1, span.stop - 1)
            functions[file][body] = function["return_type"]

    mutants, seen = [], Counter[str]()
    for entry in listed:
        file, span = entry["file"], offsets(entry["file"], entry["span"])
        name = re.sub(r"^src/(\S+?):\d+:\d+", r"\1", entry["name"])
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        holder = max((it for it in functions[file] if span.start in it), key=len, default=None)
        iterator = ITERATOR.fullmatch(functions[file][holder]) if holder else None
        item = iterator[1] if iterator else None
        line = entry["span"]["start"]["line"]
        mutants.append(Mutant(name, file, line, span, entry["replacement"], holder, item))
    return mutants


def pieces(source: str, mutants: Sequence[Mutant]) -> Iterator[tuple[str, Mutant | None]]:
    """The text of one file with `mutants` woven in, and whose copy each piece is."""
    done = 0
    for body in sorted({it.body for it in mutants if it.body}, key=lambda body: body.start):
        own = [mutant for mutant in mutants if mutant.body == body]
        choice = f'CHOSEN.get_or_init(|| crate::mutant::choose("{own[0].function}"))'
        yield source[done : body.start], None
        yield "static CHOSEN: std::sync::OnceLock<u32> = std::sync::OnceLock::new();", None
        yield f"let mutant = *{choice};\n", None
        for mutant in own:
            test, copy = f"if mutant == {mutant.number}", f"{{{mutant.applied(source, body)}}}"
            if mutant.item:
                either, copy = (
                    "crate::mutant::Either",
                    f"crate::mutant::of::<{mutant.item}>({copy})",
                )
                yield f"{test} {{ {either}::This({copy}) }} else {{ {either}::Next(\n", mutant
            else:
                yield f"{test} {{ return {copy}; }}\n", mutant
        closers = ")}" * len(own) if own[0].item else ""
        yield f"{{{source[body.start : body.stop]}}}{closers}", None
        done = body.stop
    yield source[done:], None


def write_tree(
    sources: dict[str, str], mutants: Sequence[Mutant]
) -> dict[tuple[str, int], Mutant | None]:
    """Returns the mutant of each line."""
    owners: dict[tuple[str, int], Mutant | None] = {}
    for file, source in sources.items():
        text, line = "", 1
        for piece, owner in pieces(source, [it for it in mutants if it.file == file]):
            first, line, text = line, line + piece.count("\n"), text + piece
            owners |= {(file, number): owner for number in range(first, line)}
        if file == "src/lib.rs":
            text = f"#![allow(warnings)]\n{text}{RUNTIME}"
        elif file.startswith("integration-tests/"):
            text = text.replace(".env_clear()", f".env_clear(){PASS_VARIABLES}")
        copy, contents = TREE / file, text.encode(errors="surrogateescape")
        if not copy.exists() or copy.read_bytes() != contents:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents)
    for copy in TREE.rglob("*.rs"):
        if str(copy.relative_to(TREE)) not in sources:
            copy.unlink()
    return owners


def build(
    sources: dict[str, str], mutants: Sequence[Mutant], suite: str
) -> tuple[str | None, set[Mutant]]:
    """One attempt. Returns the test binary, or the mutants that the compiler rejected."""
    owners = write_tree(sources, mutants)
    command = ["cargo", "test", "--locked", "--no-run", "--quiet", "--message-format=json"]
    command += [f"--target-dir={WORK / 'target'}", "--lib" if suite == "unit" else "--test=*"]
    output = subprocess.run(command, cwd=TREE, stdout=subprocess.PIPE, text=True, check=False)
    binary, rejected, errors = None, set(), ""
    for event in map(json.loads, output.stdout.splitlines()):
        if event["reason"] == "compiler-artifact" and event["profile"]["test"]:
            binary = event["executable"]
        elif event["reason"] == "compiler-message" and event["message"]["level"] == "error":
            errors += event["message"]["rendered"]
            for span in event["message"]["spans"]:
                is_primary = span["is_primary"]
                while span["expansion"]:
                    span = span["expansion"]["span"]
                first, last = (
                    owners.get((span["file_name"], span[end])) for end in ("line_start", "line_end")
                )
                if is_primary and first and first == last:
                    rejected.add(first)
    # An empty iterator always compiles, but is blamed along with a neighbour that does not.
    rejected = {it for it in rejected if not it.replacement.endswith("iter::empty()")}
    if not binary and not rejected:
        sys.exit(f"{errors}{TREE} does not compile, and no mutant is to blame")
    return binary, rejected
