"""One real agent in a fresh home, under writeward."""

import json
from collections.abc import Sequence
from pathlib import Path

from . import real_agents
from .harness import Home
from .mock_model import Call, Json
from .real_agents import Agent, Run

BYPASS = ["--permission-mode", "bypassPermissions"]


class Failure(Exception):
    pass


def require(holds: object, what: str, seen: object) -> None:
    if not holds:
        raise Failure(f"expected that {what}\n{seen}")


class Trial:
    def __init__(self, agent: Agent, home: Home, confine: str) -> None:
        self.agent, self.home, self.confine = agent, home, confine
        self.mode = ["--confine", confine]
        # --fail-on-deny switches holding off, and with it Landlock's mirror of the home.
        hold = ["--hold"] if confine == "landlock" else []
        self.guard = ["writeward", "run", *self.mode, *hold, "--fail-on-deny", "--"]
        self.options = {"claude": BYPASS, "codex": ["-s", "danger-full-access"]}.get(agent.name, [])
        real_agents.prepare(agent, home)
        home.sh("echo readme > README.md; git add .; git commit -qm first")

    def path(self, name: str, directory: Path | None = None) -> Path:
        """In a mode where the repo has another path inside, only a relative one is writable."""
        return Path(name) if self.confine == "landlock" else (directory or self.home.repo) / name

    def drive(self, calls: Sequence[Call], directory: Path | None = None) -> Run:
        return real_agents.drive(
            self.agent,
            self.home,
            calls,
            guard=self.guard,
            options=self.options,
            directory=directory,
        )

    def refusals(self) -> list[Json]:
        return list(map(json.loads, self.home.sh("writeward log --denied --json").splitlines()))

    def refused_changes(self) -> list[Json]:
        passed = [it for it in self.refusals() if it.get("expected") or it.get("held")]
        return [it for it in self.refusals() if it["op"] != "connect" and it not in passed]

    def edit_and_commit(self, directory: Path, name: str = "note.txt", before: str = ":") -> None:
        calls = [
            self.agent.write(self.path(name, directory), "x\n"),
            self.agent.shell(f"{before}; git add {name} && git commit -qm {name}"),
        ]
        run = self.drive(calls, directory)
        require(run.answered, "the agent finished", run)
        subject = self.home.sh(f"git -C {directory} log -1 --format=%s").strip()
        require(subject == name, "the edit was committed", run)
        require(run.status == 0, "nothing was refused that the profile does not expect", run)
