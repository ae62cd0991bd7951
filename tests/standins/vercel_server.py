"""Vercel Sandbox's REST API. A box is a named sandbox, and each start of it a session."""

import base64
import codecs
import contextlib
import json
import re
import secrets
import socket
import threading
import time

from common import (
    KEY,
    UNKNOWN_IMAGE,
    HangUp,
    Refusal,
    Reply,
    StandIn,
    checked,
    require,
    require_targets,
    route,
)
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import LocalProtocolError

TEAM, PROJECT = "team_standin", "prj_standin"
SESSION = "/v2/sandboxes/sessions/{}"
DAY = 86_400_000
LONGEST_COMMAND = 5 * 3_600_000
HOBBY_BOOT, HOBBY_VCPUS = 45 * 60_000, 4
NDJSON = {"Content-Type": "application/x-ndjson"}
CLAIMS = json.dumps({"owner_id": TEAM, "project_id": PROJECT, "exp": int(time.time()) + 43200})
OIDC_TOKEN = f"e30.{base64.urlsafe_b64encode(CLAIMS.encode()).decode().rstrip('=')}.standin"


def now() -> int:
    return int(time.time() * 1000)


def line(record: dict) -> bytes:
    return json.dumps(record).encode() + b"\n"


def check_network(policy: dict) -> dict:
    if "mode" in policy:
        require(checked(policy, mode=str)["mode"] in ("allow-all", "deny-all"), "bad mode")
    else:
        checked(policy, allow=dict, subnets=dict | None)
        require_targets(
            policy["allow"], checked(policy.get("subnets", {}), allow=list | None).get("allow", [])
        )
    return policy


class Vercel(StandIn):
    home = "/vercel"
    refusals = StandIn.refusals | {
        "quota": Refusal(402, "payment_required", "the plan's sandbox usage is exhausted"),
    }

    def __init__(self, folder):
        super().__init__(folder)
        self.sessions = {}
        self.longest_boot = HOBBY_BOOT
        self.end = "stopped"
        self.has_snapshots = True

    def variables(self):
        ids = {"VERCEL_TEAM_ID": TEAM, "VERCEL_PROJECT_ID": PROJECT}
        return {"VERCEL_API_URL": self.url, "VERCEL_TOKEN": KEY, **ids}

    def error_body(self, refusal):
        return {"error": {"code": refusal.code, "message": refusal.message}}

    def control(self, order):
        return super().control(order) | {"oidc_token": OIDC_TOKEN}

    def dispatch(self, method, path, request):
        token = request.headers.get("Authorization", "")
        if token not in (f"Bearer {KEY}", f"Bearer {OIDC_TOKEN}"):
            raise Refusal(403, "forbidden", f"Not authorized: {token}")
        require(request.parameters.pop("teamId", None) == TEAM, "wrong team")
        return super().dispatch(method, path, request)

    def boot(self, box):
        """The first look at a session finds it pending."""
        id, timeout = f"sbx_{secrets.token_hex(8)}", box.record["timeout"]
        box.record["session"] = {"id": id, "startedAt": now(), "cwd": self.home}
        self.sessions[id] = box
        if box.record["policies"][-1] != box.record["networkPolicy"]:
            box.record["policies"].append(box.record["networkPolicy"])
        box.start()
        box.live_for(timeout / 1000)
        return self.describe(box, "pending")

    def timeout(self, box):
        return int((box.deadline or time.time()) * 1000) - box.record["session"]["startedAt"]

    def describe(self, box, status=None):
        status = status or ("running" if box.state == "running" else self.end)
        session = box.record["session"] | {"status": status, "timeout": self.timeout(box)}
        sandbox = {"name": box.record["name"], "currentSessionId": session["id"], "status": status}
        sandbox |= {"persistent": box.record["persistent"], "tags": box.labels}
        return {"sandbox": sandbox, "session": session, "routes": []}

    def named(self, request, name, *parameters):
        require(request.query("projectId", *parameters).get("projectId") == PROJECT, "wrong project")
        for box in self.live_boxes():
            if box.record.get("name") == name:
                return box
        raise Refusal(404, "not_found", "Sandbox not found")

    def running(self, session):
        require(session in self.sessions, "no such session")
        box = self.sessions[session]
        if box.state != "running" or box.record["session"]["id"] != session:
            raise Refusal(410, "sandbox_stopped", "Sandbox has stopped execution and is no longer available")
        return box

    @route("POST", "/v3/sandboxes", "create")
    def create(self, request):
        request.query()
        body = request.json(
            projectId=str,
            name=str,
            image=str,
            timeout=int,
            persistent=bool,
            resources=dict,
            networkPolicy=dict,
            tags=dict,
            region=str | None,
            snapshotExpiration=int | None,
            keepLastSnapshots=dict | None,
        )
        require(
            body["projectId"] == PROJECT and re.fullmatch(r"[\w-]{1,128}", body["name"]),
            "bad project or name",
        )
        if any(box.record.get("name") == body["name"] for box in self.live_boxes()):
            raise Refusal(400, "bad_request", "A sandbox with that name already exists")
        require(body["timeout"] >= 1000 and len(body["tags"]) <= 5, "bad timeout or tags")
        vcpus = checked(body["resources"], vcpus=int)["vcpus"]
        require(vcpus == 1 or (vcpus > 0 and vcpus % 2 == 0), "vcpus must be 1 or even")
        if vcpus > HOBBY_VCPUS or body["timeout"] > self.longest_boot:
            excess = "resources.vcpus" if vcpus > HOBBY_VCPUS else "timeout"
            raise Refusal(400, "bad_request", f"`{excess}` exceeds the plan's maximum")
        policy = check_network(body["networkPolicy"])
        require(not 0 < body.get("snapshotExpiration", 0) < DAY, "snapshots would expire too soon")
        if "keepLastSnapshots" in body:
            checked(body["keepLastSnapshots"], count=int, deleteEvicted=bool)
        if body["image"] == UNKNOWN_IMAGE:
            raise Refusal(400, "bad_request", f"Image {UNKNOWN_IMAGE} was not found")
        with self.lock:
            box = self.new_box(body["tags"])
            # A stopped sandbox stays on the list, even when its files are gone.
            box.record = body | {"is_offline": policy == {"mode": "deny-all"}, "policies": [policy]}
            box.keeps_files = True
            return self.boot(box)

    @route("GET", "/v2/sandboxes/{}", "get")
    def get(self, request, name):
        box, resume = self.named(request, name, "resume"), request.parameters.get("resume")
        require(resume in ("true", "false"), "resume must be true or false")
        if resume == "false" or box.state == "running":
            return self.describe(box)
        if not box.record["persistent"] or not self.has_snapshots:
            raise Refusal(410, "snapshot_not_found", "The snapshot is gone")
        return self.boot(box)

    @route("POST", f"{SESSION}/network-policy", "network")
    def set_network_policy(self, request, session):
        (box := self.running(session)).record["policies"].append(check_network(json.loads(request.body)))
        return {"session": self.describe(box)["session"]}

    @route("PATCH", "/v2/sandboxes/{}", "update")
    def update(self, request, name):
        """Only later sessions take it."""
        box = self.named(request, name)
        box.record["networkPolicy"] = check_network(request.json(networkPolicy=dict)["networkPolicy"])
        return {"sandbox": self.describe(box)["sandbox"]}

    @route("GET", "/v2/sandboxes", "list")
    def search(self, request):
        query = request.query("project", "limit", "cursor", "tags", "sortBy", "sortOrder")
        require(query.get("project") == PROJECT and int(query.get("limit", 20)) <= 50, "bad project or limit")
        with self.lock:
            boxes = self.live_boxes(dict([query["tags"].split(":", 1)]) if "tags" in query else {})
        boxes, cursor = self.page(boxes, query.get("cursor"), int(query.get("limit", 20)))
        sandboxes = [self.describe(box)["sandbox"] for box in boxes]
        return {"sandboxes": sandboxes, "pagination": {"count": len(boxes), "next": cursor}}

    @route("DELETE", "/v2/sandboxes/{}", "delete")
    def delete(self, request, name):
        box = self.named(request, name, "deleteOrphanSnapshots")
        require(request.parameters.get("deleteOrphanSnapshots") == "true", "its snapshots would stay, billed")
        if self.take_fault("delete", "snapshotting"):
            raise Refusal(422, "sandbox_snapshotting", "Sandbox is creating a snapshot")
        box.destroy()
        return {"sandbox": self.describe(box)["sandbox"]}

    @route("POST", f"{SESSION}/stop", "stop")
    def stop(self, request, session):
        request.json()
        (box := self.running(session)).stop()
        return self.describe(box)

    @route("POST", f"{SESSION}/extend-timeout", "renew")
    def extend(self, request, session):
        box, duration = self.running(session), request.json(duration=int)["duration"]
        require(duration >= 1000, "the duration is under a second")
        if self.timeout(box) + duration > self.longest_boot:
            raise Refusal(400, "bad_request", "The timeout would exceed the plan's maximum")
        box.deadline += duration / 1000
        return {"session": self.describe(box)["session"]}

    @route("POST", f"{SESSION}/cmd", "run")
    def run(self, request, session):
        box, flag = self.running(session), bool | None
        body = request.json(
            command=str,
            args=list,
            env=dict | None,
            cwd=str | None,
            timeout=int | None,
            sudo=flag,
            attachStdin=flag,
            wait=bool,
            logs=bool,
        )
        require(request.query("wait", "logs") == {"wait": "true", "logs": "true"}, "only streams are served")
        argv, timeout = [body["command"], *body["args"]], body.get("timeout")
        require((timeout or 0) <= LONGEST_COMMAND, "a command's timeout is at most 5 hours")
        box.record["command_timeouts"] = [*box.record.get("command_timeouts", []), timeout]
        has_stdin = body.get("attachStdin", False)
        process = box.spawn(argv, body.get("env"), body.get("cwd"), has_stdin, timeout and timeout / 1000)
        id, process.written = f"cmd_{secrets.token_hex(8)}", 0
        process.facts = {"id": id, "name": argv[0], "args": argv[1:], "cwd": self.home}
        process.facts |= {"sessionId": session, "startedAt": now(), "exitCode": None}
        box.processes[id] = process

        def stream():
            yield line({"command": process.facts})
            yield from self.log(box, process)
            yield line(self.status(process))

        return Reply(stream(), headers=NDJSON)

    def log(self, box, process):
        """Output is text, so bytes that are not UTF-8 do not survive."""
        decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        for _, stream, data in process.follow():
            yield line({"stream": stream, "data": decoders[stream].decode(data)})
            if fault := self.take_fault("stream", "cut", "close"):
                closed = {"stream": "error", "data": {"code": "sandbox_stream_closed", "message": ""}}
                yield line(closed) if fault == "close" else b'{"stream":"stdout","da'
                raise HangUp
        if box.state != "running":
            raise HangUp

    def status(self, process):
        code = process.status if process.has_ended else None
        return {"command": process.facts | {"exitCode": 128 - code if code and code < 0 else code}}

    def process(self, session, id):
        require(id in (box := self.running(session)).processes, "no such command")
        return box.processes[id]

    @route("GET", f"{SESSION}/cmd/{{}}", "status")
    def command(self, request, session, id):
        process, wait = self.process(session, id), request.query("wait").get("wait")
        require(wait in ("true", "false"), "wait must be true or false")
        process.wait(None if wait == "true" else 0)
        return self.status(process)

    @route("GET", f"{SESSION}/cmd/{{}}/logs", "logs")
    def logs(self, request, session, id):
        request.query()
        return Reply(self.log(self.running(session), self.process(session, id)), headers=NDJSON)

    @route("POST", f"{SESSION}/cmd/{{}}/stdin", "stdin")
    def stdin(self, request, session, id):
        process, body = (
            self.process(session, id),
            request.json(data=str | None, offset=int | None, close=bool | None),
        )
        offset = body.get("offset", process.written)
        require(len(request.body) <= 1_000_000 and offset <= process.written, "too long, or past the end")
        data = base64.b64decode(body.get("data", ""), validate=True)[process.written - offset :]
        process.written += len(data)
        if not process.write(data, body.get("close", False)):
            raise Refusal(400, "command_stdin_unavailable", "The command does not read stdin")
        return self.status(process) | {"bytesWritten": process.written}

    @route("POST", f"{SESSION}/interactive", "terminal")
    def interactive(self, request, session):
        request.json()
        box, listener, token = (
            self.running(session),
            socket.create_server(("127.0.0.1", 0)),
            secrets.token_hex(),
        )
        threading.Thread(target=self.serve_terminal, args=[box, listener, token], daemon=True).start()
        return {"url": f"ws://127.0.0.1:{listener.getsockname()[1]}/terminal", "token": token}

    def serve_terminal(self, box, listener, token):
        # The SDK first asks for /health over TLS, and does without it.
        while (peer := listener.accept()[0]).recv(1, socket.MSG_PEEK) != b"G":
            peer.close()
        with listener, peer, contextlib.suppress(OSError):
            try:
                Terminal(peer, box, token).serve()
            except Refusal as refusal:
                self.violations.append(f"terminal: {refusal.message}")


class Terminal:
    def __init__(self, peer, box, token):
        self.peer, self.box, self.token = peer, box, token
        self.socket, self.sending = WSConnection(ConnectionType.SERVER), threading.Lock()

    def send(self, event):
        with self.sending:
            self.peer.sendall(self.socket.send(event))

    def serve(self):
        text = ""
        while data := self.peer.recv(1 << 16):
            self.socket.receive_data(data)
            for event in self.socket.events():
                if isinstance(event, events.Request):
                    require(event.target == f"/terminal?token={self.token}", "wrong path or token")
                    require(b"authorization" not in dict(event.extra_headers), "the account's token was sent")
                    self.send(events.AcceptConnection())
                elif isinstance(event, events.BytesMessage):
                    self.process.write(event.data)
                elif isinstance(event, events.TextMessage):
                    text += event.data
                    if event.message_finished:
                        self.obey(json.loads(text))
                        text = ""
                elif isinstance(event, events.CloseConnection):
                    return

    def obey(self, order):
        size = {"type": str, "cols": int, "rows": int}
        if order.get("type") == "resize":
            return self.process.resize(checked(order, **size)["cols"], order["rows"])
        require(
            checked(order, **size, command=str, args=list, env=list, cwd=str)["type"] == "start", "bad type"
        )
        argv, env = [order["command"], *order["args"]], dict(entry.split("=", 1) for entry in order["env"])
        self.process = self.box.spawn(argv, env, order["cwd"], terminal=(order["cols"], order["rows"]))
        threading.Thread(target=self.show, daemon=True).start()

    def show(self):
        def relay():
            with contextlib.suppress(OSError, LocalProtocolError):
                for *_, data in self.process.follow():
                    self.send(events.BytesMessage(data))

        (relaying := threading.Thread(target=relay, daemon=True)).start()
        code = self.process.popen.wait()
        # A background job may hold the terminal open.
        relaying.join(1)
        with contextlib.suppress(OSError, LocalProtocolError):
            self.send(events.TextMessage(json.dumps({"type": "exit"} | ({"code": code} if code else {}))))


if __name__ == "__main__":
    Vercel.main()
