"""What every vendor's stand-in shares: sandboxes, expiry, paging, injected faults and a strict HTTP server.

    python NAME_server.py FOLDER              prints its variables, then answers a JSON line for each on stdin
    python NAME_server.py FOLDER COMMAND...   runs a client, such as the vendor's SDK, and checks what it did

Every vendor calls its operations `create`, `run`, `list`, `renew` and `network`, so that one test fits them
all. A box's record holds `policies`: each network policy that it has had, as sent. None is enforced.
"""

import ipaddress
import json
import os
import re
import secrets
import ssl
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from box import Box

KEY = "standin-secret-0123456789"
UNKNOWN_IMAGE = "no-such-image"
RETRY_AFTER = 1
# What both a vendor's SDK and our client must send for one allow list, and to lift it.
POLICIES = json.loads(Path(__file__).with_name("policies.json").read_text())


class Refusal(Exception):
    """An error reply. Its body is the vendor's to shape, in `StandIn.error_body`."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None):
        super().__init__(message)
        self.status, self.code, self.message, self.headers = status, code, message, headers or {}


class Violation(Refusal):
    """A request that the vendor's API does not allow. It also fails the test."""

    def __init__(self, message: str, status: int = 400):
        super().__init__(status, "bad_request", message)


class HangUp(Exception):
    """Drops the connection, with no reply or in the middle of one."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Violation(message)


def checked(value: object, /, **fields: object) -> dict:
    """`value`, if it is an object of only these fields and types. A type written `X | None` is optional."""
    require(isinstance(value, dict), "expected an object")
    require(set(value) <= set(fields), f"unknown fields {sorted(set(value) - set(fields))}")
    for name, kind in fields.items():
        require(isinstance(value.get(name), kind), f"{name} must be {kind}")
    return value


def require_targets(names: Iterable[str] = (), ranges: Iterable[str] = ()) -> None:
    """What every vendor's allow list takes."""
    for name in names:
        require(re.fullmatch(r"(\*\.)?([a-z0-9-]{1,63}\.)+[a-z0-9-]{1,63}", name), f"bad domain {name}")
    for text in ranges:
        try:
            ipaddress.IPv4Network(text)
        except ValueError:
            raise Violation(f"bad range {text}") from None


@dataclass
class Request:
    headers: object
    parameters: dict[str, str]
    body: bytes

    def json(self, /, **fields: object) -> dict:
        require("json" in self.headers.get("Content-Type", "json"), "the body must be JSON")
        return checked(json.loads(self.body or b"{}"), **fields)

    def query(self, *allowed: str) -> dict[str, str]:
        require(set(self.parameters) <= set(allowed), f"unknown parameters in {sorted(self.parameters)}")
        return self.parameters


@dataclass
class Reply:
    """`body` is JSON, bytes, or an iterator of bytes to stream."""

    body: object = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def route(method: str, pattern: str, operation: str):
    """Marks a handler. It gets the request, then what each `{}` of the pattern matched."""

    def mark(handler):
        expression = re.compile(re.escape(pattern).replace(r"\{\}", "([^/]+)"))
        handler.routes = [*getattr(handler, "routes", []), (method, expression, operation)]
        return handler

    return mark


class StandIn:
    """A vendor subclasses this with its routes. One that is not HTTP overrides `listen` too."""

    home = "/root"
    # The injected faults that refuse a call, by kind. A vendor has its own `quota`, and may add kinds.
    refusals: ClassVar = {
        "throttle": Refusal(429, "RATE_LIMITED", "slow down", {"Retry-After": str(RETRY_AFTER)}),
        "bare_throttle": Refusal(429, "RATE_LIMITED", "slow down"),
        "overload": Refusal(503, "SERVICE_UNAVAILABLE", "no capacity"),
        "outage": Refusal(502, "bad_gateway", "the upstream server failed"),
        "quota": Refusal(402, "quota", "the quota is exhausted"),
    }

    def __init__(self, folder: Path):
        self.folder = folder
        self.url = ""
        self.boxes: dict[str, Box] = {}
        self.calls: list[dict] = []
        self.violations: list[str] = []
        self.faults: list[dict] = []
        self.page_size = 100
        self.proxied = 0
        self.tls: dict = {}
        self.enforces_deadlines = True
        self.lock = threading.RLock()

    def variables(self) -> dict[str, str]:
        """What points a client at this stand-in."""
        raise NotImplementedError

    def error_body(self, refusal: Refusal) -> object:
        return {"code": refusal.code, "message": refusal.message}

    def new_box(self, labels: dict[str, str], id: str | None = None, files: Path | None = None) -> Box:
        """A running box. `files` is a folder to start from, such as a snapshot."""
        box = Box(self.folder / (id or secrets.token_hex(8)), labels, self.home, files)
        box.start()
        self.boxes[box.id] = box
        return box

    def live_boxes(self, labels: dict[str, str] | None = None) -> list[Box]:
        boxes = [box for box in list(self.boxes.values()) if box.state != "gone"]
        return [box for box in boxes if (labels or {}).items() <= box.labels.items()]

    def page(self, items: list, cursor: str | None, limit: int = 100) -> tuple[list, str | None]:
        require(re.fullmatch(r"(at\+\d+=)?", cursor or ""), "the cursor is not one that was given out")
        start = int(cursor[3:-1]) if cursor else 0
        end = start + min(limit, self.page_size)
        return items[start:end], f"at+{end}=" if end < len(items) else None

    def take_fault(self, operation: str, *kinds: str) -> str | None:
        """Uses up one injected fault. Streams ask for `cut`, and hang up once they have sent some output."""
        with self.lock:
            for fault in self.faults:
                if fault["operation"] == operation and fault["kind"] in kinds and fault["times"] > 0:
                    fault["times"] -= 1
                    return fault["kind"]
        return None

    def enter(self, operation: str) -> None:
        """Counts a call, and refuses it if a fault says so."""
        self.calls.append({"operation": operation, "time": time.time()})
        if kind := self.take_fault(operation, *self.refusals):
            raise self.refusals[kind]

    def dispatch(self, method: str, path: str, request: Request) -> Reply:
        for name in dir(type(self)):
            for known_method, expression, operation in getattr(getattr(type(self), name), "routes", []):
                if known_method == method and (match := expression.fullmatch(path)):
                    self.enter(operation)
                    reply = getattr(self, name)(request, *map(unquote, match.groups()))
                    if self.take_fault(operation, "lose_reply"):
                        raise HangUp
                    if self.take_fault(operation, "late_outage"):
                        raise self.refusals["outage"]
                    return reply if isinstance(reply, Reply) else Reply(reply)
        raise Violation(f"no route for {method} {path}", 404)

    def listen(self) -> None:
        """Serves in the background, and sets `url`."""
        server = Server(("127.0.0.1", 0), Handler)
        server.standin = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def new_certificate(self) -> tuple[ssl.SSLContext, Path]:
        certificate, key = self.folder / "certificate.pem", self.folder / "key.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=standin"
        command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -config /dev/null"
        subprocess.run(
            [*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context, certificate

    def listen_with_tls(self) -> None:
        """Serves on a second port too, under a new certificate. `tls` names both."""
        context, certificate = self.new_certificate()
        server = Server(("127.0.0.1", 0), Handler)
        server.standin, server.socket = self, context.wrap_socket(server.socket, server_side=True)
        self.tls = {"url": f"https://127.0.0.1:{server.server_port}", "ca_file": certificate}
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def control(self, order: dict) -> dict:
        """Obeys a test, and tells it everything. Any other key sets an attribute, such as `page_size`."""
        self.faults += [order["fault"]] if "fault" in order else []
        for name, value in order.items():
            if name not in ("fault", "expire", "destroy", "seconds_left", "start_tls"):
                assert hasattr(self, name), f"there is no setting {name}"
                setattr(self, name, value)
        if order.get("start_tls"):
            self.listen_with_tls()
        for box in self.live_boxes():
            if order.get("expire"):
                box.expire()
            if order.get("destroy"):
                box.destroy()
            if "seconds_left" in order:
                box.live_for(order["seconds_left"])
        now = time.time()
        sandboxes = [
            {"id": box.id, "state": box.state, "labels": box.labels, "root": str(box.root)}
            | {"seconds_left": box.deadline and box.deadline - now, "record": box.record}
            for box in list(self.boxes.values())
        ]
        facts = {"calls": list(self.calls), "violations": self.violations, "proxied": self.proxied}
        unmet = [fault for fault in self.faults if fault["times"]]
        return {"sandboxes": sandboxes, "unmet": unmet, "tls": self.tls, **facts}

    def enforce_deadlines(self) -> None:
        while True:
            time.sleep(0.1)
            for box in self.live_boxes():
                if self.enforces_deadlines and (deadline := box.deadline) and deadline < time.time():
                    box.expire()

    def check_client(self, command: list[str]) -> None:
        subprocess.run(command, env=os.environ | self.variables(), check=True, cwd=self.folder)
        assert not self.violations, self.violations
        operations = {call["operation"] for call in self.calls}
        assert {"create", "run"} <= operations, f"the client only called {operations}"
        assert not self.live_boxes(), "the client left a sandbox behind"
        if expected := POLICIES.get(type(self).__name__.lower()):
            sent = [box.record["policies"][-2:] for box in self.boxes.values()]
            assert [expected["list"], expected["open"]] in sent, f"the client's network policies were {sent}"

    @classmethod
    def main(cls) -> None:
        standin = cls(Path(sys.argv[1]))
        standin.folder.mkdir(parents=True, exist_ok=True)
        standin.listen()
        threading.Thread(target=standin.enforce_deadlines, daemon=True).start()
        try:
            if command := sys.argv[2:]:
                return standin.check_client(command)
            print(json.dumps(standin.variables()), flush=True)
            for line in sys.stdin:
                print(json.dumps(standin.control(json.loads(line)), default=str), flush=True)
        finally:
            for box in standin.live_boxes():
                box.destroy()


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError | ssl.SSLError):
            self.standin.violations.append(traceback.format_exc())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def read_exactly(self, length: int) -> bytes:
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionResetError
        return data

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.read_exactly(int(self.headers.get("Content-Length", 0)))
        body = b""
        while length := int(self.rfile.readline(), 16):
            body += self.read_exactly(length + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self) -> None:
        standin, target = self.server.standin, urlsplit(self.path)
        standin.proxied += bool(target.netloc)
        request = Request(self.headers, dict(parse_qsl(target.query, True)), self.read_body())
        try:
            try:
                reply = standin.dispatch(self.command, target.path, request)
            except Refusal as refusal:
                if isinstance(refusal, Violation):
                    standin.violations.append(f"{self.command} {target.path}: {refusal.message}")
                reply = Reply(standin.error_body(refusal), refusal.status, refusal.headers)
            self.send(reply)
        except HangUp:
            self.close_connection = True

    def send(self, reply: Reply) -> None:
        body, headers = reply.body, {"Content-Type": "application/json"} | reply.headers
        if isinstance(body, Iterator):
            headers["Transfer-Encoding"] = "chunked"
        else:
            body = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
            headers["Content-Length"] = str(len(body))
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for data in filter(None, body):
            # Two chunks, so that no client can count on a chunk being a message.
            halves = filter(None, [data[: len(data) // 2], data[len(data) // 2 :]])
            self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(half), half) for half in halves))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer
