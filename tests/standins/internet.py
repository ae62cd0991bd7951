"""The rest of the world, in a network namespace of its own: name and web servers, a git host and a proxy.

Everything that reaches it is a line of JSON in FOLDER/arrived. FOLDER also has its certificate and key.
"""

import base64
import io
import json
import os
import resource
import select
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

FOLDER = Path(sys.argv[1])
ARRIVED = os.open(FOLDER / "arrived", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
PUBLIC = "203.0.113.10"
ADDRESSES = {"db.corp.test": "10.9.0.10", "loop.test": "127.0.0.1", "self.test": "203.0.113.2"}
# Only the proxy knows these.
UNRESOLVED = ("none.test", "beyond.test")
PROXY_LOGIN = "Basic " + base64.b64encode(b"ada:open-sesame").decode()
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(FOLDER / "server.pem", FOLDER / "server.key")


def note(kind, **fields):
    os.write(ARRIVED, json.dumps({"kind": kind, **fields}).encode() + b"\n")


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("tiny.py", "print('tiny is here')\n")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return packed.getvalue()


def join(one, other):
    while True:
        for end in select.select([one, other], [], [])[0]:
            if not (piece := end.recv(1 << 16)):
                return
            (other if end is one else one).sendall(piece)


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, reply_with = self.request
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, is_a = ".".join(labels), query[at + 1 : at + 3] == b"\0\1"
        note("dns", host=name)
        is_known = name not in UNRESOLVED
        answer = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(ADDRESSES.get(name, PUBLIC))
        head = struct.pack(">HHHHH", 0x8180 if is_known else 0x8183, 1, is_a and is_known, 0, 0)
        reply_with.sendto(
            query[:2] + head + query[12 : at + 5] + answer * (is_a and is_known), self.client_address
        )


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self):
        note("udp")


class Greeter(socketserver.StreamRequestHandler):
    """It speaks first, and then echoes."""

    def handle(self):
        self.wfile.write(b"hello\n")
        for line in self.rfile:
            note("line", text=line.decode().strip())
            self.wfile.write(line)


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send(self, status, body, headers=()):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while not pieces or pieces[-1]:
            pieces.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(pieces)

    def do_GET(self):
        body, url, login = self.body(), urlsplit(self.path), self.headers["Authorization"] or ""
        if login.startswith("Basic "):
            login = base64.b64decode(login[6:]).decode()
        fields = {
            "method": self.command,
            "path": self.path,
            "login": login,
            "agent": self.headers["User-Agent"],
        }
        note("http", host=self.headers["Host"], body=body[:200].decode(errors="replace"), **fields)
        if url.path.startswith("/simple/"):
            self.send(200, b'<a href="/tiny-1-py3-none-any.whl">tiny</a>', [("Content-Type", "text/html")])
        elif url.path.endswith(".whl"):
            self.send(200, wheel())
        elif url.path.startswith("/megabytes/"):
            self.send_megabytes(int(url.path.split("/")[2]))
        elif url.path.startswith("/repo.git/"):
            self.git(url, body) if login else self.send(401, b"", [("WWW-Authenticate", "Basic")])
        elif self.headers["Upgrade"]:
            self.wfile.write(
                b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
            )
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
        elif url.path == "/cut":
            self.wfile.write(b"a part")
            self.rfile.readline()
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        elif url.path == "/echo":
            self.send(200, str(self.headers).encode())
        else:
            self.send(200, b"reached\n")

    do_POST = do_GET

    def send_megabytes(self, count):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {count << 20}\r\n\r\n".encode())
        piece = bytes(range(256)) * 4096
        for _ in range(count):
            self.wfile.write(piece)

    def git(self, url, body):
        variables = {
            "GIT_PROJECT_ROOT": str(FOLDER),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        answer = subprocess.run(
            ["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True
        )
        head, _, content = answer.stdout.partition(b"\r\n\r\n")
        self.send(200, content, [line.split(": ", 1) for line in head.decode().split("\r\n")])


class SecureWeb(Web):
    def setup(self):
        self.request = TLS.wrap_socket(self.request, server_side=True)
        super().setup()


class Proxy(Web):
    """As Squid is set up: it wants a login, and opens tunnels only to port 443."""

    def do_CONNECT(self):
        note("proxy", host=self.path)
        if self.headers["Proxy-Authorization"] != PROXY_LOGIN:
            return self.send(407, b"")
        if not self.path.endswith(":443"):
            return self.send(403, b"")
        with socket.create_connection((PUBLIC, 443)) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            join(self.connection, server)
        self.close_connection = True

    def do_GET(self):
        note("proxy", host=self.path)
        super().do_GET() if self.headers["Proxy-Authorization"] == PROXY_LOGIN else self.send(407, b"")


class Streams(socketserver.ThreadingTCPServer):
    address_family, request_queue_size, daemon_threads = socket.AF_INET6, 4096, True

    def verify_request(self, request, _):
        note("tcp", port=request.getsockname()[1])
        return True

    def handle_error(self, *_):
        pass


resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
subprocess.run(["git", "init", "--quiet", "--bare", FOLDER / "repo.git"], check=True)
servers = [
    Streams(("::", port), it) for port, it in [(80, Web), (443, SecureWeb), (22, Greeter), (3128, Proxy)]
]
servers += [socketserver.UDPServer(("", 53), Names), socketserver.UDPServer(("", 9999), Datagrams)]
for server in servers:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
