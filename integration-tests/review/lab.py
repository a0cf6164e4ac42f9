"""The servers of a test's own network. Each notes what reaches it in the file named by argv[1]."""

import ipaddress
import socket
import socketserver
import ssl
import struct
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler

NAMES = {
    "inside.test": ["10.77.0.1"],
    "loop.test": ["127.0.0.1"],
    "link.test": ["169.254.77.1"],
    "inside6.test": ["fd77::1"],
    "mapped.test": ["::ffff:10.77.0.1"],
    "mixed.test": ["10.77.0.1", "203.0.113.1"],
    "upstream.test": ["10.77.0.1"],
    "unknown.test": [],
}
PUBLIC = ["203.0.113.1"]
MIB = 1 << 20

released = threading.Event()
notes = threading.Lock()
asked: set[str] = set()


def note(event: str) -> None:
    with notes, open(sys.argv[1], "a", encoding="utf-8") as file:
        print(event, file=file)


class Resolver(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        query, server = self.request
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode())
            end += 1 + length
        name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, end + 1)
        note(f"dns {name}")
        if name == "dropped.test":
            return
        texts = NAMES.get(name, PUBLIC)
        if name == "rebinding.test" and kind == 1:
            texts = ["10.77.0.1"] if name in asked else PUBLIC
            asked.add(name)
        packed = [ipaddress.ip_address(text).packed for text in texts]
        answers = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address)) + address
            for address in packed
            if len(address) == (4 if kind == 1 else 16)
        ]
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(answers), 0, 0)
        server.sendto(header + query[12 : end + 5] + b"".join(answers), self.client_address)


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        note(f"udp {self.request[0].decode().strip()}")


class Database(socketserver.StreamRequestHandler):
    """Not HTTP: it speaks first, and answers once the client has finished."""

    def handle(self) -> None:
        self.wfile.write(b"greeting\n")
        query = self.rfile.read()
        note(f"tcp {query.decode()}")
        self.wfile.write(query.upper())


class Web(BaseHTTPRequestHandler):
    """Takes further requests on a connection, whatever the first one said."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.read_body().decode().strip()
        note(f"{self.describe()} {body}".strip())
        self.send_response(200)
        if self.path == "/long-head":
            self.send_header("Padding", "x" * 65536)
        if self.path == "/gibibyte":
            self.send_header("Content-Length", str(1024 * MIB))
            self.end_headers()
            for _ in range(1024):
                self.wfile.write(bytes(MIB))
        elif self.path == "/events":
            self.stream_events()
        else:
            if self.path == "/release":
                released.set()
            self.send_header("Content-Length", "6")
            self.end_headers()
            self.wfile.write(b"hello\n")
            self.close_connection = False

    do_GET = do_POST

    def describe(self) -> str:
        address = self.connection.getsockname()[0].removeprefix("::ffff:")
        return f"web {address} {self.headers['Host']}{self.path}"

    def read_body(self) -> bytes:
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while length := int(self.rfile.readline(), 16):
            body += self.rfile.read(length + 2)[:length]
        self.rfile.readline()
        return body

    def stream_events(self) -> None:
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"data: first\n\n")
        released.wait()
        for _ in range(50_000):
            self.wfile.write(b"data: " + b"x" * 1000 + b"\n\n")
        self.wfile.write(b"data: last\n\n")

    def log_message(self, format: str, *args: object) -> None:
        pass


class Model(Web):
    """A provider. It notes the credentials, and repeats them at /echo."""

    def do_POST(self) -> None:
        if self.path == "/echo":
            self.answer(401, f"bad key {self.credentials()}")
        elif self.path == "/moved":
            self.answer(307, "", Location="http://other.test:8000/landed")
        elif self.path == "/thinking":
            note("thinking")
            self.rfile.read()
            note("interrupted")
        else:
            super().do_POST()
        self.close_connection = True

    do_GET = do_POST

    def answer(self, status: int, body: str, **fields: str) -> None:
        self.send_response(status)
        for name, value in (fields | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def credentials(self) -> str:
        names = ["x-api-key", "authorization", "x-goog-api-key"]
        return ",".join(f"{name}={self.headers[name]}" for name in names if name in self.headers)

    def describe(self) -> str:
        return f"model {self.headers['Host']}{self.path} {self.credentials()}"


class SecureModel(Model):
    """The test puts its certificate in place."""

    def setup(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("model.pem")
        try:
            self.request = context.wrap_socket(self.request, server_side=True)
        except OSError:
            note("handshake failed")
            raise SystemExit from None
        super().setup()


class Tunnel(Web):
    """An HTTP proxy that takes every tunnel to the provider."""

    def do_CONNECT(self) -> None:
        note(f"tunnel {self.path}")
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        SecureModel(self.request, self.client_address, self.server)


class Upstream(Web):
    """An HTTP proxy that plays every server itself."""

    def do_CONNECT(self) -> None:
        note(self.describe())
        self.send_response(407 if self.path.startswith("barred.") else 200)
        self.end_headers()

    def describe(self) -> str:
        return f"upstream {self.command} {self.path} {self.headers['Proxy-Authorization']}"


class Socks(Web):
    """A SOCKS 5 proxy that wants a password, and then plays the server itself."""

    def handle(self) -> None:
        def counted() -> bytes:
            return self.rfile.read(self.rfile.read(1)[0])

        self.rfile.read(1)
        counted()
        self.wfile.write(b"\5\2")
        self.rfile.read(1)
        user, password = counted().decode(), counted().decode()
        self.wfile.write(b"\1\0")
        self.rfile.read(4)
        host, port = counted().decode(), int.from_bytes(self.rfile.read(2), "big")
        note(f"socks {user}:{password} {host}:{port}")
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        super().handle()


class Streams(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
    request_queue_size = 1024
    daemon_threads = True


def main() -> None:
    handlers: dict[int, Callable[..., socketserver.BaseRequestHandler]] = {
        80: Web,
        8080: Web,
        8000: Model,
        8443: SecureModel,
        3129: Tunnel,
        5432: Database,
        3128: Upstream,
        1080: Socks,
    }
    servers: list[socketserver.BaseServer] = [
        socketserver.UDPServer(("203.0.113.53", 53), Resolver),
        socketserver.UDPServer(("", 9999), Datagrams),
        *(Streams(("::", port), handler) for port, handler in handlers.items()),
    ]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print("listening", flush=True)
    threading.Event().wait()


main()
