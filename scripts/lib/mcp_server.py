"""The demo's MCP server, for a real client, which also asks for methods that it lacks."""

import json
import sys

from .demo_agent import answer

for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] in ("initialize", "tools/list", "tools/call"):
        reply = {"result": answer(request["method"], request.get("params", {}))}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
