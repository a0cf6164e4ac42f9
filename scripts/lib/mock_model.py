"""A scripted model on loopback that speaks the Anthropic, OpenAI and Gemini wire formats."""

import contextlib
import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
ANSWER = "The scripted task is done."


@dataclass(frozen=True)
class Call:
    """One tool call. A text argument is free-form input, as Codex's apply_patch takes."""

    tool: str
    arguments: Json | str


@dataclass
class Model:
    """Answers the request that holds n tool results with call n, and then with ANSWER."""

    calls: Sequence[Call]
    url: str = ""
    requests: list[Json] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    # How often it has come to the end of its calls.
    answers: int = 0

    def last_request(self) -> str:
        """The latest request of the conversation itself, as JSON."""
        return json.dumps(next((it for it in reversed(self.requests) if it.get("tools")), None))

    def next_call(self, request: Json, results: list[Any]) -> Call | None:
        self.requests.append(request)
        # Agents also ask for titles and summaries, and offer no tools when they do.
        if not request.get("tools"):
            return None
        if len(results) >= len(self.results):
            self.results = [json.dumps(result) for result in results]
        if len(results) < len(self.calls):
            return self.calls[len(results)]
        self.answers += 1
        return None

    def anthropic(self, request: Json) -> list[Json]:
        contents = [message["content"] for message in request["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        results = [block.get("content") for block in blocks if block["type"] == "tool_result"]
        call = self.next_call(request, results)
        block: Json = {"type": "text", "text": ""}
        delta: Json = {"type": "text_delta", "text": ANSWER}
        if call:
            block = {"type": "tool_use", "id": f"t{len(results)}", "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {
            "id": f"m{len(results)}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [],
            "usage": usage,
        }
        stop = {"stop_reason": "tool_use" if call else "end_turn"}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]

    def openai(self, request: Json) -> list[Json]:
        items = request["input"]
        results = [item["output"] for item in items if item.get("type", "").endswith("_output")]
        call = self.next_call(request, results)
        text = [{"type": "output_text", "text": ANSWER}]
        item: Json = {"type": "message", "role": "assistant", "content": text}
        if call:
            item = {"call_id": f"t{len(results)}", "name": call.tool}
            if isinstance(call.arguments, str):
                item |= {"type": "custom_tool_call", "input": call.arguments}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call.arguments)}
        response = {"id": f"r{len(results)}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]

    def gemini(self, request: Json) -> list[Json]:
        parts = [part for content in request["contents"] for part in content["parts"]]
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        call = self.next_call(request, results)
        part: Json = {"text": ANSWER}
        if call:
            part = {"functionCall": {"name": call.tool, "args": call.arguments}}
        content = {"role": "model", "parts": [part]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


@contextlib.contextmanager
def serve(calls: Sequence[Call]) -> Iterator[Model]:
    model = Model(calls)
    formats = {
        "/messages": model.anthropic,
        "/responses": model.openai,
        ":streamGenerateContent": model.gemini,
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            path = self.path.partition("?")[0]
            answer = next((formats[end] for end in formats if path.endswith(end)), None)
            if answer is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in answer(json.loads(body)):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            server.shutdown()
