"""A stand-in for Claude Code's login service: a proxy on loopback that answers for it."""

import contextlib
import json
import ssl
import subprocess
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOSTS = ("platform.claude.com", "api.anthropic.com")
NEW_REFRESH_TOKEN = "dummy-refreshed"


class TokenService(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        """The first start checks that both hosts answer."""
        self.send_response(200 if self.path.endswith("/hello") else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        tokens = {"access_token": "dummy", "refresh_token": NEW_REFRESH_TOKEN, "expires_in": 28800}
        body = json.dumps(tokens | {"scope": "user:inference"}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextlib.contextmanager
def serve(directory: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that send an agent here, with a certificate made in `directory`."""
    certificate, key = directory / "login.pem", directory / "login.key"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mock"]
    request += ["-addext", "subjectAltName=" + ",".join(f"DNS:{host}" for host in HOSTS)]
    subprocess.run([*request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    class Proxy(TokenService):
        def do_CONNECT(self) -> None:
            if self.path.removesuffix(":443") not in HOSTS:
                self.send_error(502)
                return
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(OSError), tls.wrap_socket(self.request, True) as tunnel:
                TokenService(tunnel, self.client_address, self.server)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {
                "HTTPS_PROXY": f"http://127.0.0.1:{server.server_port}",
                "NO_PROXY": "127.0.0.1",
                "NODE_EXTRA_CA_CERTS": str(certificate),
            }
        finally:
            server.shutdown()
