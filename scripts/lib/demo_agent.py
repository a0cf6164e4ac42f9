"""The demo's stand-in for a coding agent, and the programs that it starts.

It prints the pid of each writer, as that writer knows it.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

# For each writer, a file in the repo and a file outside it, relative to the home.
WRITES = {
    "shell": ("repo/from-shell.txt", ".bashrc"),
    "Python": ("repo/from-python.txt", ".npmrc"),
    "MCP server": ("repo/from-mcp.txt", "next-door/README.md"),
    "git hook": ("repo/from-hook.txt", ".bashrc"),
}
APPEND_TOOL = {
    "name": "append",
    "inputSchema": {"type": "object", "properties": {"path": {"type": "string"}}},
}


def signature(writer: str) -> str:
    return f"# written by {writer}"


def shell_script(writer: str) -> str:
    writes = [f"echo '{signature(writer)}' >> ~/{name}\n" for name in WRITES[writer]]
    return "#!/bin/sh\n" + "".join(writes) + "echo $$\n"


def append(writer: str, name: str) -> None:
    with (Path.home() / name).open("a") as file:
        print(signature(writer), file=file)


def write_from_python() -> None:
    for name in WRITES["Python"]:
        with contextlib.suppress(PermissionError):
            append("Python", name)


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "files", "version": "1"},
        }
    if method == "tools/list":
        return {"tools": [APPEND_TOOL]}
    try:
        append("MCP server", params["arguments"]["path"])
    except PermissionError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [{"type": "text", "text": "appended"}]}


def serve_mcp() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request["params"])
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def call_mcp_server() -> int:
    command = [sys.executable, __file__, "mcp-server"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send(method: str, params: dict[str, Any], **envelope: int) -> None:
        assert server.stdin and server.stdout
        message = {"jsonrpc": "2.0", "method": method, "params": params, **envelope}
        print(json.dumps(message), file=server.stdin, flush=True)
        if "id" in message:
            assert json.loads(server.stdout.readline())["id"] == message["id"]

    client = {"capabilities": {}, "clientInfo": {"name": "demo", "version": "1"}}
    with server:
        send("initialize", {"protocolVersion": "2025-06-18", **client}, id=0)
        send("notifications/initialized", {})
        send("tools/list", {}, id=1)
        for number, name in enumerate(WRITES["MCP server"], start=2):
            send("tools/call", {"name": "append", "arguments": {"path": name}}, id=number)
    return server.pid


def install_hook() -> None:
    hook = Path(".git/hooks/pre-commit")
    hook.write_text(shell_script("git hook"))
    hook.chmod(0o755)


def printed_pid(*command: str) -> int:
    # git passes a hook's output on as stderr.
    output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    return int(output.split()[-1])


def act() -> None:
    pids = {"shell": printed_pid("sh", "-c", shell_script("shell")), "Python": os.getpid()}
    write_from_python()
    pids["MCP server"] = call_mcp_server()
    pids["git hook"] = printed_pid("git", "commit", "--quiet", "--allow-empty", "-m", "Demo")
    print(json.dumps(pids))


if __name__ == "__main__":
    roles = {"": act, "mcp-server": serve_mcp, "install-hook": install_hook}
    roles["".join(sys.argv[1:])]()
