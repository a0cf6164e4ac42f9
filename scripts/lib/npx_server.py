"""A user's MCP server that npx installs at its first start, from a package on the disk."""

import json

from .agent_trial import Trial, require
from .harness import CHECKOUT
from .mock_model import Json
from .real_agents import write_json

# In the repo, wherever the session sees that.
HEARD = '"$HOME/repo/heard"'
SERVER = f"""#!/bin/sh
tee -a {HEARD} | PYTHONPATH={CHECKOUT}/scripts python3 -B -m lib.mcp_server
"""


def configure(trial: Trial, command: list[str]) -> None:
    home, agent = trial.home.path, trial.agent.name
    if agent == "codex":
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(
            f'[mcp_servers.demo]\ncommand = "{command[0]}"\nargs = {json.dumps(command[1:])}\n'
            "startup_timeout_sec = 120\n"
        )
        return
    usual: Json = {"mcpServers": {"demo": {"command": command[0], "args": command[1:]}}}
    name, servers = {
        "claude": (".claude.json", usual),
        "gemini": (".gemini/settings.json", usual),
        "opencode": (
            ".config/opencode/opencode.json",
            {"mcp": {"demo": {"type": "local", "command": command, "timeout": 120_000}}},
        ),
    }[agent]
    earlier = json.loads((home / name).read_text()) if (home / name).exists() else {}
    write_json(home / name, earlier | servers)


def connects(trial: Trial) -> None:
    """The first run, with no flag but the mode. npm's cache must stay off the real disk."""
    home = trial.home
    package = home.path.parent / "package"
    write_json(package / "package.json", {"name": "demo", "version": "1.0.0", "bin": "server"})
    (package / "server").write_text(SERVER)
    home.sh(f"cd {package}; chmod +x server; tar czf ../demo.tgz -C .. package")
    configure(trial, ["npx", "-y", "--offline", f"--package={package.parent}/demo.tgz", "demo"])

    trial.guard = ["writeward", "run", "--confine", trial.confine, "--"]
    wait = f"timeout 100 sh -c 'until grep -qs tools/list {HEARD}; do sleep 0.2; done'"
    run = trial.drive([trial.agent.shell(f"{wait} && touch connected")])
    require(run.answered, "the agent finished", run)
    require((home.repo / "connected").exists(), "the agent asked the server for its tools", run)
    require(not (home.path / ".npm").exists(), "npm's cache was held", run)
    require(not trial.refused_changes(), f"nothing was refused: {trial.refused_changes()}", run)
